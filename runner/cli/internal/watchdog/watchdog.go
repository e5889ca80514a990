//go:build linux

// Package watchdog keeps a runner alive where nothing else would. The process that
// was started stays as the watchdog, and runs the program again as its child, the
// runner. It replaces a runner that dies or stalls, and a runner whose watchdog
// dies takes that one's place.
//
// The two share a timer, which the runner keeps putting off. So the watchdog
// sleeps for as long as all is well.
package watchdog

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime/debug"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/runner/cli/internal/footprint"
	"github.com/nodefsm/nodefsm/runner/node"
)

const (
	// DefaultPatience is how long a runner may give no sign of life.
	DefaultPatience = 15 * time.Second
	// RenewStatus is the exit status by which a runner asks for a successor.
	RenewStatus = 75

	// Each stall doubles the patience, up to this, since the disk may only be slow.
	// A runner that lives for calmAfter restores it.
	patienceMax, calmAfter = 5 * time.Minute, time.Hour
	// After a first death a runner is started at once, then after these pauses.
	pauseFirst, pauseMax = time.Second, time.Minute
	// tellLimit is how long a disk that hangs can delay the next runner.
	tellLimit = 2 * time.Second
	// lastWordsLimit is how much is kept of a crash's trace.
	lastWordsLimit = 4 << 10
)

// Watchdog runs one runner at a time.
type Watchdog struct {
	// Args is the runner's command line, with the name that it goes by.
	Args     []string
	Patience time.Duration
	// Tell hears of each death, with what the runner said as it crashed. If
	// NextStart is zero, the runner has been killed but does not end. Tell may be
	// left behind if it blocks.
	Tell func(deaths node.Deaths, lastWords string)

	deaths   node.Deaths
	children chan os.Signal
}

// ending is how a runner has ended.
type ending struct {
	// cause is empty for a runner that asks for a successor.
	cause, lastWords string
	renew, stalled   bool
}

// Run returns once ctx has ended, and the runner on the SIGTERM that it then gets.
// It reaps every child of the process, as PID 1 must. The role is [Assume]'s.
func (w *Watchdog) Run(ctx context.Context, role Role) {
	// By another name, it outlives a pkill that is meant for a stuck runner.
	_ = os.WriteFile("/proc/self/comm", []byte("nodefsm-watch"), 0)
	w.children, w.deaths = make(chan os.Signal, 1), role.Deaths
	signal.Notify(w.children, syscall.SIGCHLD)
	defer signal.Stop(w.children)
	if role.Heir {
		w.mourn(ctx, ending{cause: "its watchdog has died"})
	}
	for patience := w.Patience; ctx.Err() == nil; {
		began := time.Now()
		end := w.watch(ctx, patience)
		if time.Since(began) >= node.RunnerStableAfter {
			w.deaths.InARow = 0
		}
		if time.Since(began) >= calmAfter {
			patience = w.Patience
		}
		if end.stalled {
			patience = min(2*patience, patienceMax)
		}
		if !end.renew && ctx.Err() == nil {
			w.mourn(ctx, end)
		}
	}
}

// mourn tells of a death, and waits until the next runner is due.
func (w *Watchdog) mourn(ctx context.Context, end ending) {
	var pause time.Duration
	if w.deaths.InARow > 0 {
		pause = fsm.Backoff{First: pauseFirst, Max: pauseMax}.Delay(w.deaths.InARow)
	}
	now, due := time.Now(), time.After(pause)
	w.deaths = node.Deaths{Count: w.deaths.Count + 1, InARow: w.deaths.InARow + 1, Cause: end.cause, Last: now, NextStart: now.Add(pause)}
	w.tell(w.deaths, end.lastWords)
	for {
		select {
		case <-w.children:
			reap(0)
		case <-due:
			return
		case <-ctx.Done():
			return
		}
	}
}

func (w *Watchdog) tell(deaths node.Deaths, lastWords string) {
	told := make(chan struct{})
	go func() {
		defer close(told)
		w.Tell(deaths, lastWords)
	}()
	select {
	case <-told:
	case <-time.After(tellLimit):
	}
}

// watch starts a runner, and returns when it is gone, and its lock with it.
func (w *Watchdog) watch(ctx context.Context, patience time.Duration) (end ending) {
	c, err := start(w.Args, Role{Runner: true, Patience: patience, Deaths: w.deaths})
	if err != nil {
		return ending{cause: "it cannot be started: " + err.Error()}
	}
	defer c.close()
	debug.SetGCPercent(-1) // or the runtime would wake every two minutes to collect nothing
	footprint.Shrink()
	var lingers <-chan time.Time
	kill := func(cause string) {
		_ = unix.Kill(c.pid, unix.SIGKILL) // it is our child, and not reaped yet
		end.cause, lingers = cause, time.After(tellLimit)
	}
	for stop, expired := ctx.Done(), c.expiry(); ; {
		select {
		case <-stop:
			stop, _ = nil, unix.Kill(c.pid, unix.SIGTERM)
		case <-expired:
			expired, end.stalled = nil, true
			kill(fmt.Sprintf("it stalled for %v", patience))
		case <-lingers:
			w.tell(node.Deaths{Count: w.deaths.Count + 1, InARow: w.deaths.InARow + 1, Cause: end.cause, Last: time.Now()}, "")
		case <-w.children:
			switch status, changed := reap(c.pid); {
			case !changed:
			case status.Stopped():
				kill(fmt.Sprintf("it was stopped (%v)", status.StopSignal()))
			case end.cause != "":
				return end
			default:
				return c.ending(status)
			}
		}
	}
}

// reap collects all children that have ended or stopped, and says if one is pid.
func reap(pid int) (its unix.WaitStatus, changed bool) {
	for {
		var status unix.WaitStatus
		switch reaped, err := unix.Wait4(-1, &status, unix.WNOHANG|unix.WUNTRACED, nil); {
		case errors.Is(err, unix.EINTR):
		case reaped <= 0:
			return its, changed
		case reaped == pid:
			its, changed = status, true
		}
	}
}

// child is a runner, with the watchdog's ends of what the two share.
type child struct {
	pid                        int
	timer, lifeline, lastWords *os.File
}

func start(args []string, role Role) (*child, error) {
	var pipe [2]int
	if err := unix.Pipe2(pipe[:], unix.O_CLOEXEC|unix.O_NONBLOCK); err != nil {
		return nil, err
	}
	defer unix.Close(pipe[0])
	timer, timerErr := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_CLOEXEC|unix.TFD_NONBLOCK)
	lastWords, lastWordsErr := unix.MemfdCreate("last words", unix.MFD_CLOEXEC)
	c := &child{timer: os.NewFile(uintptr(timer), "timer"), lifeline: os.NewFile(uintptr(pipe[1]), "lifeline"), lastWords: os.NewFile(uintptr(lastWords), "last words")}
	err := errors.Join(timerErr, lastWordsErr, putOff(timer, role.Patience))
	if err == nil {
		c.pid, err = syscall.ForkExec(program(), args, &syscall.ProcAttr{
			Env:   role.environ(),
			Files: []uintptr{0, 1, 2, timerFD: uintptr(timer), lifelineFD: uintptr(pipe[0]), lastWordsFD: uintptr(lastWords)},
			Sys:   &syscall.SysProcAttr{Setsid: true}, // a signal to the watchdog's group is not for it
		})
	}
	if err != nil {
		c.close()
		return nil, err
	}
	return c, nil
}

func (c *child) close() { _ = errors.Join(c.timer.Close(), c.lifeline.Close(), c.lastWords.Close()) }

// expiry returns a channel that is closed if the runner lets the timer run out.
func (c *child) expiry() <-chan struct{} {
	expired := make(chan struct{})
	go func() {
		if _, err := c.timer.Read(make([]byte, 8)); err == nil {
			close(expired)
		}
	}()
	return expired
}

func (c *child) ending(status unix.WaitStatus) ending {
	words, _ := io.ReadAll(io.NewSectionReader(c.lastWords, 0, 1<<20)) // it is in memory
	end := ending{lastWords: wholeLines(string(words), lastWordsLimit), renew: status.ExitStatus() == RenewStatus}
	switch {
	case status.Signaled():
		end.cause = fmt.Sprintf("it was ended by a signal (%v)", status.Signal())
	case status.ExitStatus() == 0:
		end.cause = "it was asked to stop, and its watchdog was not"
	case !end.renew:
		end.cause = fmt.Sprintf("it crashed (exit status %d)", status.ExitStatus())
	}
	return end
}

// wholeLines cuts text between lines, since half a secret would not be recognised.
func wholeLines(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return text[:strings.LastIndexByte(text[:limit], '\n')+1]
}
