package node

import (
	"cmp"
	"path"

	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/fsm"
)

const (
	// PauseFile keeps a pause across reboots. It is in a node's store.
	PauseFile = "paused"
	// everyStep names the breakpoint that is a pause.
	everyStep = "wait"
)

// Pause holds the main machine before its next state, also across reboots.
// Services and chores go on, and a start still gets as far as the stored state.
func (n *Node) Pause() error {
	defer n.host.Changes.Notify()
	if err := files.Update(n.host.FS, path.Join(n.journal.Dir, PauseFile), nil, 0o644); err != nil {
		return err
	}
	n.note("an operator pauses the machine")
	return nil
}

// Resume undoes [Node.Pause].
func (n *Node) Resume() error {
	defer n.host.Changes.Notify()
	if err := files.Remove(n.host.FS, path.Join(n.journal.Dir, PauseFile)); err != nil {
		return err
	}
	n.note("an operator resumes the machine")
	return nil
}

// Paused implements [View].
func (n *Node) Paused() bool { return files.Present(n.host.FS, path.Join(n.journal.Dir, PauseFile)) }

// operator implements [runner.Operator].
type operator struct{ *Node }

func (o operator) Holding(state fsm.Spec) error {
	if what := cmp.Or(o.breakpointIn(state), o.services.holding(state.Needs)); what != nil || o.heldUnconfigured == nil || !o.heldUnconfigured(state) {
		return what
	}
	return o.opts.BadConfig.awaited()
}

// breakpointIn looks for one under the state's name, its parents' and the one that it declares.
func (o operator) breakpointIn(state fsm.Spec) error {
	for _, name := range append([]fsm.State{state.Name, fsm.State(state.Breakpoint)}, state.In...) {
		if name == "" {
			continue
		}
		if what := o.stoppedAt(string(name)); what != nil {
			return what
		}
	}
	return nil
}

func (o operator) Pausing(state fsm.Spec) error {
	if state.Action == "" { // with no action to hold back, a breakpoint keeps the machine here
		if what := o.breakpointIn(state); what != nil {
			return what
		}
	}
	switch {
	case !state.Resumable:
		return nil
	case o.pausedUnconfigured != nil && o.pausedUnconfigured(state):
		return o.opts.BadConfig.awaited()
	case o.Paused():
		return paused.Errorf(`an operator to run "noderunner resume"`)
	}
	return o.stoppedAt(everyStep)
}

func (o operator) stoppedAt(breakpoint string) error {
	if o.breakpoint == nil {
		return nil
	}
	return o.breakpoint(breakpoint)
}
