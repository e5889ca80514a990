package actions

import (
	"context"
	"fmt"
	"io"
	"path"
	"time"
)

// Launcher runs programs.
type Launcher interface {
	// Run runs a program to its end and returns its standard output. A program
	// that fails gives an [*ExitError]. When ctx or the runner ends, the program is killed.
	Run(ctx context.Context, c Command) ([]byte, error)
	// Daemon returns the one daemon with this name, running or not.
	Daemon(name string) Daemon
	// Alive reports whether any process has this ID.
	Alive(pid int) bool
}

// Command is a program and its arguments. No shell interprets them.
type Command struct {
	// Path is absolute, or a name to look up on PATH.
	Path string
	Args []string
	// Env holds NAME=value pairs that are added to the runner's environment.
	Env []string
	// Stdin is the input of a program that is Run. Nil means none.
	Stdin io.Reader
	// Log is the file that all output is appended to. If it is empty or cannot be opened,
	// the program starts anyway: a daemon's output is then dropped, and any other's returned.
	Log string
	// UrgentIO gives a daemon the highest best-effort I/O priority.
	UrgentIO bool
}

// ExitError says that a program ran and failed. It leaves out the arguments,
// which may hold a secret.
type ExitError struct {
	Path string
	// Code is the exit status, or -1 after a signal.
	Code int
	// Status is like "exit status 1" or "signal: killed".
	Status string
	// Stderr is the last line that the program wrote there.
	Stderr string
}

// Error says how the program ended.
func (e *ExitError) Error() string {
	if e.Stderr == "" {
		return fmt.Sprintf("%s: %s", path.Base(e.Path), e.Status)
	}
	return fmt.Sprintf("%s: %s: %s", path.Base(e.Path), e.Status, e.Stderr)
}

// Daemon is a long-running program together with the rest of its process
// group. It is known by identity, never by name, and outlives the runner: a
// restarted runner finds it again. [Host.Changes] is notified when its
// [Process] changes.
type Daemon interface {
	// Start launches the program. It fails if any of an earlier one remains.
	Start(c Command) error
	// Process is cheap enough to call at every wake-up.
	Process() Process
	// Terminate sends one SIGTERM to the process that does the work: the child,
	// if the program has executed itself again as one.
	Terminate() error
	// Kill sends SIGKILL to all that remains.
	Kill() error
}

// Process is what is left of a daemon's last start.
type Process struct {
	// PID is the process that was started, or 0 once it has exited.
	PID int
	// Remains is true until the whole process group is gone.
	Remains bool
	// Exit says how the started process ended, if it has and that is known.
	Exit string
}

// Meter is a [Daemon] that can tell how much its processes have done. A start that
// keeps them at work is left to finish.
type Meter interface {
	// Work adds up that of those which are alive. It is asked only while a start takes long.
	Work() Work
}

// Work is the processor time that processes have used, and the bytes that they have read
// from disks or written to them.
type Work struct {
	CPU   time.Duration
	Bytes uint64
}
