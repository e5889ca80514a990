//go:build linux

package watchdog

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/nodefsm/nodefsm/runner/node"
)

// roleVariable is in the environment of a process that this package has started.
const roleVariable = "NODEFSM_ROLE"

// The descriptors that a runner gets from its watchdog.
const (
	timerFD = 3 + iota
	// lifelineFD is a pipe that ends with the watchdog.
	lifelineFD
	// lastWordsFD takes the trace of a crash.
	lastWordsFD
)

// beats is how often the timer is put off within one [Role.Patience].
const beats = 3

// Role is what a process was started as. The zero value is a first watchdog.
type Role struct {
	Runner bool
	// Heir is a watchdog that was a runner until its own watchdog died.
	Heir bool
	// Service is a runner whose watchdog is systemd.
	Service  bool
	Patience time.Duration
	// Deaths are those of the runners before.
	Deaths node.Deaths
}

// Assume returns this process's role, and keeps it from the programs that it starts.
func Assume() (role Role) {
	if service, ok := assumeService(); ok {
		return service
	}
	_ = json.Unmarshal([]byte(os.Getenv(roleVariable)), &role) // a first watchdog has none
	_ = os.Unsetenv(roleVariable)
	if role.Runner {
		for _, fd := range []int{timerFD, lifelineFD, lastWordsFD} {
			unix.CloseOnExec(fd)
		}
		lastWords := os.NewFile(lastWordsFD, "last words")
		defer lastWords.Close()
		_ = debug.SetCrashOutput(lastWords, debug.CrashOptions{}) // standard error gets the trace anyway
	}
	return role
}

func (r Role) environ() []string {
	text, _ := json.Marshal(r) // it is plain values
	return append(os.Environ(), fmt.Sprintf("%s=%s", roleVariable, text))
}

// Serve is a runner's side, until ctx ends. It gives signs of life for as long as
// busy, the time since the runner last was at leisure, stays short.
//
// If the watchdog dies, the process turns into one, with the given command line.
// To the node that is one more death of a runner.
func (r Role) Serve(ctx context.Context, busy func() time.Duration, watchdogArgs []string) {
	if r.Service {
		r.serveSystemd(ctx, busy)
		return
	}
	began, watchdog, orphaned := time.Now(), os.Getppid(), make(chan struct{})
	go func() {
		defer close(orphaned)
		_, _ = io.Copy(io.Discard, os.NewFile(lifelineFD, "lifeline"))
	}()
	for {
		if left := r.Patience - busy(); left > 0 {
			_ = putOff(timerFD, left) // failing that, the watchdog replaces us
		}
		if os.Getppid() == watchdog {
			_ = unix.Kill(watchdog, unix.SIGCONT) // a stopped one watches nothing
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(r.Patience / beats):
		case <-orphaned:
			heir := Role{Heir: true, Deaths: r.Deaths}
			if time.Since(began) >= node.RunnerStableAfter {
				heir.Deaths.InARow = 0
			}
			if ctx.Err() == nil {
				_ = syscall.Exec(program(), watchdogArgs, heir.environ())
				<-time.After(r.Patience / beats) // an unwatched runner is better than none
			}
		}
	}
}

func putOff(timer int, d time.Duration) error {
	return unix.TimerfdSettime(timer, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(d))}, nil)
}

// program returns this program's file: by its name, which the process then has,
// unless it has been deleted.
func program() string {
	if name, err := os.Executable(); err == nil && unix.Access(name, unix.X_OK) == nil {
		return name
	}
	return "/proc/self/exe"
}
