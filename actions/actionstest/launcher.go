package actionstest

import (
	"context"
	"errors"
	"fmt"
	"os/exec"

	"github.com/nodefsm/nodefsm/actions"
)

// Launcher is an [actions.Launcher] that starts no process. A daemon runs until it is
// signalled, and does nothing. The zero value is ready to use.
type Launcher struct {
	// Program stands for each program that is run to its end. Without it, none is found.
	Program func(context.Context, actions.Command) ([]byte, error)
	// Changes, if set, is notified when a daemon starts or ends.
	Changes *actions.Signal

	daemons map[string]*daemon
	lastPID int
}

// Run implements [actions.Launcher].
func (l *Launcher) Run(ctx context.Context, c actions.Command) ([]byte, error) {
	if l.Program == nil {
		return nil, fmt.Errorf("%s: %w", c.Path, exec.ErrNotFound)
	}
	return l.Program(ctx, c)
}

// Daemon implements [actions.Launcher].
func (l *Launcher) Daemon(name string) actions.Daemon {
	if l.daemons == nil {
		l.daemons = map[string]*daemon{}
	}
	if l.daemons[name] == nil {
		l.daemons[name] = &daemon{launcher: l}
	}
	return l.daemons[name]
}

// Alive implements [actions.Launcher].
func (l *Launcher) Alive(pid int) bool {
	for _, d := range l.daemons {
		if d.process.Remains && d.process.PID == pid {
			return true
		}
	}
	return false
}

type daemon struct {
	launcher *Launcher
	process  actions.Process
}

func (d *daemon) Start(actions.Command) error {
	if d.process.Remains {
		return errors.New("the daemon is still running")
	}
	d.launcher.lastPID++
	d.become(actions.Process{PID: d.launcher.lastPID, Remains: true})
	return nil
}

func (d *daemon) Process() actions.Process { return d.process }
func (d *daemon) Terminate() error         { return d.end("signal: terminated") }
func (d *daemon) Kill() error              { return d.end("signal: killed") }

func (d *daemon) end(how string) error {
	if d.process.Remains {
		d.become(actions.Process{Exit: how})
	}
	return nil
}

func (d *daemon) become(p actions.Process) {
	if d.process = p; d.launcher.Changes != nil {
		d.launcher.Changes.Notify()
	}
}
