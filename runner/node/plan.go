package node

import (
	"errors"
	"path"
	"strings"

	"go.uber.org/zap"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/eve"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/runner"
	"github.com/nodefsm/nodefsm/states/lifecycle"
)

// Plan is what a runner would do on a node if every action succeeded.
type Plan struct {
	// State is the stored one if the markers agree with it, else the one that
	// the node would be adopted into.
	State fsm.State `json:"state"`
	Facts fsm.Facts `json:"facts"`
	// Path lists the states to pass, and last the one to rest in. It is empty for
	// a node at rest.
	Path []PlannedState `json:"path"`
	// K3s is the wanted release. A plan runs no program, so it knows the installed
	// one only if a runner has noted it. An update is on the path once it is staged.
	K3s string `json:"k3s"`
	// WishWaitsFor completes "waiting for" while the cluster wish is unknown.
	WishWaitsFor string            `json:"wishWaitsFor,omitempty"`
	Problems     []actions.Problem `json:"problems"`
}

// PlannedState is one state on a [Plan]'s path.
type PlannedState struct {
	State       fsm.State   `json:"state"`
	In          []fsm.State `json:"in"`
	Doc         string      `json:"doc"`
	Destructive bool        `json:"destructive"`
}

// PlanEVE plans for the EVE node that the host is. It changes nothing and runs
// no program, and takes the wish as settled and k3s as healthy.
func PlanEVE(host actions.Host, opts Options) (Plan, error) {
	if err := eve.Check(host.FS); err != nil {
		return Plan{}, err
	}
	return plan(host.FS, opts, func(r actions.Recall) actions.Observation {
		return eve.New(host, opts.settings(), r, zap.NewNop()).Steps.Observe()
	})
}

// PlanEVECopy is [PlanEVE] for a host whose file system holds a copy of a node's
// files. It also takes the boot chain as passed.
func PlanEVECopy(host actions.Host, opts Options) (Plan, error) {
	return plan(host.FS, opts, func(r actions.Recall) actions.Observation { return eve.ObserveCopy(host, opts.settings(), r) })
}

func plan(fsys actions.FS, opts Options, observe func(actions.Recall) actions.Observation) (Plan, error) {
	machine, err := opts.lifecycle()
	if err != nil {
		return Plan{}, err
	}
	record, recordErr := runner.ReadRecord[actions.Memory](fsys, EVEStoreDir)
	s := lifecycle.Situation{Observation: observe(readOnly{record.Payload}), Memory: record.Payload}
	s.Stored, _ = machine.Spec(record.State)
	if !s.Disk.Known {
		return Plan{}, errors.New("cannot plan: /var/lib is not mounted yet, or cannot be read")
	}
	forecast, err := lifecycle.Plan(machine.Table, s)

	p := Plan{
		State: forecast.Start.Name, Facts: forecast.Facts, Path: []PlannedState{}, K3s: s.WantedK3s,
		WishWaitsFor: s.Wish.Why, Problems: append([]actions.Problem{}, s.Problems...),
	}
	if files.IgnoreMissing(recordErr) != nil {
		file := path.Join(EVEStoreDir, runner.StateFile)
		p.Problems = append(p.Problems, actions.Problem{Path: file, Message: strings.TrimPrefix(recordErr.Error(), file+": ")})
	}
	for _, state := range forecast.Path {
		p.Path = append(p.Path, PlannedState{State: state.Name, In: append([]fsm.State{}, state.In...), Doc: state.Doc, Destructive: state.Destructive})
	}
	return p, err
}

// readOnly is the [actions.Recall] of a plan.
type readOnly struct{ memory actions.Memory }

func (readOnly) Load() error                                     { return nil }
func (r readOnly) Memory() actions.Memory                        { return r.memory }
func (readOnly) Amend(func(actions.Memory) actions.Memory) error { return errors.ErrUnsupported }
