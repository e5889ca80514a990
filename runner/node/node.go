// Package node assembles a profile's machines, steps and runners over a host.
// It is what noderunner, the simulator and an embedding program call:
//
//	n, err := node.NewEVE(host, node.Options{Log: log})
//	if err != nil {
//		return err
//	}
//	n.Run(ctx)
package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/runner"
)

const (
	// PauseFile keeps a pause across reboots. It is in a node's store.
	PauseFile = "paused"
	// everyStep names the breakpoint that is a pause.
	everyStep = "wait"
)

// Options adapt a node. The zero value is EVE's own behaviour, with no log.
type Options struct {
	// Settings default to [actions.DefaultSettings].
	Settings *actions.Settings
	// Deadlines replace those of the named states, which must have one.
	Deadlines map[fsm.State]time.Duration
	// BadConfig, if it is set, takes the place of Settings.
	BadConfig *BadConfig
	// Deaths are those of the earlier runners, for the status to show.
	Deaths Deaths
	// Log gets its messages, texts and errors through [Node.Redact].
	Log *zap.Logger
	// Observer hears of every entry in the journal. It must be quick, and may be
	// called from several goroutines.
	Observer func(runner.Entry)
	// Extend adds states and chores to the EVE lifecycle. A cloud node takes
	// this and Replace from its [CloudOptions].
	Extend func(*fsm.Builder[actions.EVE])
	// Replace swaps some of the EVE steps for others.
	Replace func(*actions.EVE)
}

// Node is a running profile: one main machine, and one for each service. Its
// methods may be called concurrently.
type Node struct {
	host     actions.Host
	opts     Options
	began    time.Duration // uptime
	log      *zap.Logger
	observer func(runner.Entry)
	journal  *runner.Journal
	services *supervisor
	profile
}

// profile is what differs between kinds of node.
type profile struct {
	table *fsm.Table
	main  interface {
		Run(context.Context)
		Retry()
		Busy() time.Duration
		State() fsm.State
		Status() runner.Status
	}
	// inputs are watched, beside the files that wake chores.
	inputs []string
	// breakpoint says what a state waits for while the named one is set, or "".
	breakpoint func(name string) string
	// needsConfig says which states wait while there is a [BadConfig].
	needsConfig func(fsm.Spec) bool
	redact      func(string) string
	// describe adds what the profile knows to a status.
	describe func(*Status)
	// forgive lets changes that were rolled back be tried again.
	forgive func() error
}

func newNode(host actions.Host, storeDir string, opts Options) *Node {
	n := &Node{host: host, opts: opts, began: host.Clock.Uptime(), log: opts.Log, observer: opts.Observer, journal: &runner.Journal{FS: host.FS, Dir: storeDir}}
	if n.log == nil {
		n.log = zap.NewNop()
	}
	n.log = n.redacted(n.log)
	return n
}

// Run runs the node until ctx ends. It leaves the daemons running, for the next
// runner to adopt. Call it once.
func (n *Node) Run(ctx context.Context) {
	inputs := n.inputs
	for _, chore := range n.table.Chores() {
		inputs = append(inputs, chore.Files...)
	}
	if err := n.host.Watcher.Watch(ctx, inputs, n.host.Changes); err != nil {
		n.log.Warn("cannot watch the inputs; changes are noticed within a minute", zap.Error(err))
	}
	n.note("the runner starts")
	stopped := n.services.start(ctx)
	n.main.Run(ctx)
	for _, done := range stopped {
		n.host.Clock.Wait(context.Background(), actions.Forever, done)
	}
}

// Retry ends every back-off, and lets what was rolled back be tried again.
func (n *Node) Retry() error {
	n.note("an operator asks for a retry")
	err := n.forgive()
	n.services.retry()
	n.main.Retry()
	return err
}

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

func (n *Node) paused() bool { return files.Present(n.host.FS, path.Join(n.journal.Dir, PauseFile)) }

// operator implements [runner.Operator].
type operator struct{ *Node }

func (o operator) Holding(state fsm.Spec) string {
	if what := cmp.Or(o.breakpointIn(state), o.services.holding(state.Needs)); what != "" || o.opts.BadConfig == nil || !o.needsConfig(state) {
		return what
	}
	return o.opts.BadConfig.awaited()
}

// breakpointIn looks for one under the state's name, its parents' and the one that it declares.
func (o operator) breakpointIn(state fsm.Spec) string {
	for _, name := range append([]fsm.State{state.Name, fsm.State(state.Breakpoint)}, state.In...) {
		if name == "" {
			continue
		}
		if what := o.breakpoint(string(name)); what != "" {
			return what
		}
	}
	return ""
}

func (o operator) Pausing(state fsm.Spec) string {
	if state.Action == "" { // with no action to hold back, a breakpoint keeps the machine here
		if what := o.breakpointIn(state); what != "" {
			return what
		}
	}
	switch {
	case !state.Resumable:
		return ""
	case o.opts.BadConfig != nil && pausesEVE(state):
		return o.opts.BadConfig.awaited()
	case o.paused():
		return `an operator to run "noderunner resume"`
	}
	return o.breakpoint(everyStep)
}

func (n *Node) note(text string) {
	n.log.Info(text)
	n.record(runner.Entry{Time: n.host.Clock.Now(), Machine: n.table.Name(), Note: text})
}

// record journals an entry. Nothing depends on that, so a failure is only logged.
func (n *Node) record(e runner.Entry) {
	id, _ := files.Read(n.host.FS, actions.BootIDFile, 64)
	e.Boot, e.Error, e.Note = strings.TrimSpace(string(id)), n.redact(e.Error), n.redact(e.Note)
	to, _ := n.table.Spec(e.To)
	if err := n.journal.Append(e, e.Machine == n.table.Name() && (to.Resumable || to.Resting || e.Note != "")); err != nil {
		n.log.Warn("cannot write the journal", zap.Error(err))
	}
	if n.observer != nil {
		n.observer(e)
	}
}

// build checks a declaration after giving it other deadlines.
func build[E any](b *fsm.Builder[E], deadlines map[fsm.State]time.Duration) (*fsm.Machine[E], error) {
	m, err := b.Build()
	if err != nil || len(deadlines) == 0 {
		return m, err
	}
	for state, d := range deadlines {
		if spec, _ := m.Spec(state); spec.Deadline == 0 || d <= 0 {
			err = errors.Join(err, fmt.Errorf("cannot give %q the deadline %v: it must be a state that has one, and be given a positive one", state, d))
			continue
		}
		b.State(state).Deadline(d)
	}
	if err != nil {
		return nil, err
	}
	return b.Build()
}
