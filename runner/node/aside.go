package node

import (
	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/fsm"
)

// ListOnly returns the [Tools.Aside] of a node that lists what it has set aside, and
// answers each request for a restore with the refusal.
func ListOnly(list func() ([]actions.ListedAside, error), refusal error) func() (AsideControl, error) {
	return func() (AsideControl, error) { return listOnly{list, refusal}, nil }
}

type listOnly struct {
	list    func() ([]actions.ListedAside, error)
	refusal error
}

func (l listOnly) SetAside() ([]actions.ListedAside, error) { return l.list() }
func (l listOnly) AskRestore(string) error                  { return l.refusal }
func (listOnly) Restoring() string                          { return "" }
func (listOnly) WithdrawRestore() error                     { return nil }

func (l listOnly) CheckRestore(fsm.State, string) (actions.Aside, error) {
	return actions.Aside{}, l.refusal
}
