package node

import (
	"cmp"
	"context"
	"fmt"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/k3s"
	"github.com/nodefsm/nodefsm/fsm"
)

// ListOnly returns the [Tools.Aside] of a node that lists what it has set aside, and
// answers each request for a backup or a restore with the refusal.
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

func (l listOnly) AskBackup(context.Context, func() error) (string, error) { return "", l.refusal }

func (l listOnly) CheckRestore(context.Context, fsm.State, string) (actions.Aside, error) {
	return actions.Aside{}, l.refusal
}

// k3sAside is the [AsideControl] of a node with k3s.
type k3sAside struct {
	*k3s.Steps
	// refusal says why a runner in this state would not grant the wish, or "".
	refusal func(fsm.State, actions.RestoreWish) string
}

func (a k3sAside) SetAside() ([]actions.ListedAside, error) { return a.Aside.Listed() }

func (a k3sAside) CheckRestore(ctx context.Context, state fsm.State, name string) (actions.Aside, error) {
	wish, err := a.RestoreWish(name)
	if err != nil {
		return actions.Aside{}, err
	}
	if wish.Entry.IsSnapshot() {
		if err := cmp.Or(a.Load(), a.CheckSnapshot(ctx, wish.Entry)); err != nil {
			return actions.Aside{}, fmt.Errorf("will not restore %s: %w", name, err)
		}
		return wish.Entry, nil
	}
	if refusal := a.refusal(state, wish); refusal != "" {
		return actions.Aside{}, fmt.Errorf("will not restore %s: %s", name, refusal)
	}
	if wish.Entry.Kind == actions.AsideBackup {
		if err := a.Aside.Verify(ctx, wish.Entry); err != nil {
			return actions.Aside{}, fmt.Errorf("will not restore %w", err)
		}
	}
	return wish.Entry, nil
}

func (a k3sAside) Restoring() string {
	_ = a.Load() // what cannot be read has not begun
	return a.Memory().Restoring
}
