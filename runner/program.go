package runner

import (
	"context"
	"path"
	"slices"
	"strings"

	"go.uber.org/zap"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/fsm"
)

// Program is a machine with all that it takes to run it. Package command makes
// an executable of one, and package runnertest cuts its power. Its actions run on
// an E, and an M is stored with its state.
type Program[E, M any] struct {
	Machine *fsm.Machine[E]
	// Open returns what the actions run on. It is called at every start, and
	// touches nothing.
	Open func(actions.Host, *Store[M]) E
	// Observe sets every fact that the machine reads. It is quick and changes nothing.
	Observe func(E, fsm.Facts)
	// Inputs are the files whose changes are noticed at once. Others take up to a minute.
	Inputs []string
	// Dir holds the stored state and the journal. It defaults to /var/lib/NAME, by
	// the machine's name.
	Dir string
	// Data is as in [Config].
	Data []string
}

// StoreDir returns [Program.Dir] or its default.
func (p Program[E, M]) StoreDir() string {
	if p.Dir != "" {
		return p.Dir
	}
	return path.Join("/var/lib", p.Machine.Name())
}

// New returns the program's runner on a host, with its store and journal. The
// inputs are watched until ctx ends. The observer and the log may be nil.
func (p Program[E, M]) New(ctx context.Context, host actions.Host, log *zap.Logger, observer func(Entry)) *Runner[E] {
	if log == nil {
		log = zap.NewNop()
	}
	if host.Changes == nil {
		host.Changes = new(actions.Signal)
	}
	store, journal := NewStore[M](host.FS, p.StoreDir(), nil), &Journal{FS: host.FS, Dir: p.StoreDir()}
	Watch(ctx, host, p.Machine.Table, p.Inputs, log)
	return New(Config[E]{
		Machine: p.Machine, Env: p.Open(host, store), Clock: host.Clock, Changes: host.Changes, FS: host.FS, Data: p.Data, Log: log, Keeper: store,
		Observe: func(env E) fsm.Facts {
			facts := fsm.Facts{}
			if p.Observe != nil {
				p.Observe(env, facts)
			}
			return facts
		},
		Observer: func(e Entry) {
			e.Boot = BootID(host.FS)
			if err := journal.Append(e, false); err != nil {
				log.Warn("cannot write the journal", zap.Error(err))
			}
			if observer != nil {
				observer(e)
			}
		},
	})
}

// Watch has the host wake its runners, until ctx ends, when an input or a file of
// one of the machine's chores changes.
func Watch(ctx context.Context, host actions.Host, machine *fsm.Table, inputs []string, log *zap.Logger) {
	inputs = slices.Clone(inputs)
	for _, chore := range machine.Chores() {
		inputs = append(inputs, chore.Files...)
	}
	if err := host.Watcher.Watch(ctx, inputs, host.Changes); err != nil {
		log.Warn("cannot watch the inputs; changes are noticed within a minute", zap.Error(err))
	}
}

// BootID tells one boot from another. It is empty if it cannot be read.
func BootID(fsys actions.FS) string {
	id, _ := files.Read(fsys, actions.BootIDFile, 64)
	return strings.TrimSpace(string(id))
}
