package runner

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/nodefsm/nodefsm/fsm"
)

// errNotDurable is no outcome of the action, and so fires no rule. The action is
// run again, since a sync that fails may have dropped what it was to write.
var errNotDurable = errors.New("cannot make the work durable")

// durably returns the state's action, followed by a sync of what it may have
// written. The next state is stored as soon as this one is left, and from then on
// nothing would do the work again.
func (r *Runner[E]) durably(state fsm.Spec, action fsm.Action[E]) fsm.Action[E] {
	// The states before a machine's own rule to the stored one run at every start.
	if r.cfg.Keeper == nil || r.cfg.FS == nil || !state.Resumable && r.cfg.Machine.ResumesItself() {
		return action
	}
	return func(env E, ctx context.Context) error {
		if err := action(env, ctx); err != nil {
			return err
		}
		if err := r.sync(); err != nil {
			return fmt.Errorf("%w: %w", errNotDurable, err)
		}
		return nil
	}
}

func (r *Runner[E]) sync() (err error) {
	dirs := r.cfg.Data
	if dirs == nil {
		if dirs, err = r.cfg.FS.MountPoints(); err != nil {
			return err
		}
		if !slices.Contains(dirs, "/") { // as below a directory that stands for a root
			dirs = append(dirs, "/")
		}
	}
	for _, dir := range dirs {
		// What is not there, or is closed to this process, it has not written to.
		if err := r.cfg.FS.SyncAll(dir); err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrPermission) {
			return err
		}
	}
	return nil
}
