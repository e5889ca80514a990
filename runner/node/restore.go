package node

import (
	"fmt"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/runner"
	"github.com/nodefsm/nodefsm/states/lifecycle"
)

// CheckRestore returns the entry of this name if an EVE node in the given state
// would bring it back, and else an error that says why not. It changes nothing.
func CheckRestore(host actions.Host, opts Options, state fsm.State, name string) (actions.Aside, error) {
	seen, err := SupportEVE(host, opts).ObserveRestore(name)
	if err != nil {
		return actions.Aside{}, err
	}
	record, _ := runner.ReadRecord[actions.Memory](host.FS, EVEStoreDir) // a runner would also start from nothing
	s := lifecycle.Situation{Observation: seen, Memory: record.Payload, State: fsm.Spec{Name: state}}
	if refusal := s.RestoreRefusal(); refusal != "" {
		return actions.Aside{}, fmt.Errorf("will not restore %s: %s", name, refusal)
	}
	return seen.Restore.Entry, nil
}
