// Package node runs a kind of node, which a [Profile] describes. [EVE], [Linux] and
// [Cloud] are three, and an [Extension] adds to any. Package cli makes a program of a profile,
// with every command, and package sim cuts its power. To run one inside a program
// of your own:
//
//	n, err := node.EVE().New(system.New(node.EVESystem()), node.Options{Log: log})
//	if err != nil {
//		return err
//	}
//	n.Run(ctx)
package node

import (
	"context"
	"time"

	"go.uber.org/zap"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/redact"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/runner"
)

// Options adapt a node. The zero value is the profile's own behaviour, with no log.
type Options struct {
	// Settings default to the [About.Defaults].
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
	// Files are the paths of the profile's [About.Files], by their names.
	Files map[string]string
	// Copy says that the host's files are a copy of a node's, such as an unpacked bundle.
	Copy bool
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
	table    *fsm.Table
	main     interface {
		Run(context.Context)
		Retry()
		Busy() time.Duration
		State() fsm.State
		Status() runner.Status
	}
	redact func(string) string

	// These are from the profile's [Parts], and may be nil.
	inputs     []string
	breakpoint func(name string) error
	describe   func(*Status)
	forgive    func() error
	// These are nil unless there is a [BadConfig].
	heldUnconfigured, pausedUnconfigured func(fsm.Spec) bool
}

func newNode(host actions.Host, storeDir string, table *fsm.Table, opts Options) *Node {
	n := &Node{
		host: host, opts: opts, began: host.Clock.Uptime(), log: opts.Log, observer: opts.Observer,
		journal: &runner.Journal{FS: host.FS, Dir: storeDir}, table: table, redact: redact.Keys,
	}
	n.log = n.redacted(n.log)
	return n
}

// State implements [View].
func (n *Node) State() fsm.State { return n.main.State() }

// Service implements [View]. One that the profile lacks is down.
func (n *Node) Service(name fsm.Service) ServiceView {
	s := n.services.find(name)
	if s == nil {
		return ServiceView{}
	}
	return ServiceView{Alive: s.daemon.Process().PID != 0, Healthy: s.healthy(), Failures: s.daemon.Status().Failures}
}

// Run runs the node until ctx ends. It leaves the daemons running, for the next
// runner to adopt. Call it once.
func (n *Node) Run(ctx context.Context) {
	runner.Watch(ctx, n.host, n.table, n.inputs, n.log)
	n.note("the runner starts")
	stopped := n.services.start(ctx)
	n.main.Run(ctx)
	for _, done := range stopped {
		n.host.Clock.Wait(context.Background(), actions.Forever, done)
	}
}

// Retry ends every back-off, and lets what was rolled back be tried again.
func (n *Node) Retry() (err error) {
	if n.note("an operator asks for a retry"); n.forgive != nil {
		err = n.forgive()
	}
	n.services.retry()
	n.main.Retry()
	return err
}

func (n *Node) note(text string) {
	n.log.Info(text)
	n.record(runner.Entry{Time: n.host.Clock.Now(), Machine: n.table.Name(), Note: text})
}

// record journals an entry. Nothing depends on that, so a failure is only logged.
func (n *Node) record(e runner.Entry) {
	e.Boot, e.Error, e.Note = runner.BootID(n.host.FS), n.redact(e.Error), n.redact(e.Note)
	to, _ := n.table.Spec(e.To)
	if err := n.journal.Append(e, e.Machine == n.table.Name() && (to.Resumable || to.Resting || e.Note != "")); err != nil {
		n.log.Warn("cannot write the journal", zap.Error(err))
	}
	if n.observer != nil {
		n.observer(e)
	}
}
