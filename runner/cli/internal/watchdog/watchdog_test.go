//go:build linux

package watchdog_test

import (
	"bufio"
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"os/signal"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/runner/cli/internal/watchdog"
	"github.com/nodefsm/nodefsm/runner/node"
)

// patienceVariable makes the test binary a program with a watchdog.
const patienceVariable = "WATCHDOG_TEST_PATIENCE"

// The signals by which a test tells a runner what to do.
const (
	hang  = syscall.SIGUSR1
	crash = syscall.SIGUSR2
	renew = syscall.SIGHUP
)

// event is a runner's start, or with no PID a death.
type event struct {
	PID, Parent int
	Role        watchdog.Role
	Deaths      node.Deaths
	LastWords   string
}

func TestMain(m *testing.M) {
	patience, err := time.ParseDuration(os.Getenv(patienceVariable))
	if err != nil {
		os.Exit(m.Run())
	}
	role, out := watchdog.Assume(), json.NewEncoder(os.Stdout)
	ctx, _ := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	if !role.Runner {
		w := watchdog.Watchdog{Args: os.Args, Patience: patience, Tell: func(d node.Deaths, words string) { _ = out.Encode(event{Deaths: d, LastWords: words}) }}
		w.Run(ctx, role)
		return
	}
	var busy atomic.Int64
	orders := make(chan os.Signal, 1)
	signal.Notify(orders, hang, crash, renew)
	go role.Serve(ctx, func() time.Duration { return time.Duration(busy.Load()) }, os.Args)
	_ = out.Encode(event{PID: os.Getpid(), Parent: os.Getppid(), Role: role})
	for {
		select {
		case <-ctx.Done():
			return
		case order := <-orders:
			switch order {
			case hang:
				busy.Store(int64(time.Hour))
			case crash:
				panic("planted")
			case renew:
				os.Exit(watchdog.RenewStatus)
			}
		}
	}
}

type program struct {
	t      *testing.T
	cmd    *exec.Cmd
	events *bufio.Scanner
	// runner is the last that has started.
	runner event
}

func start(t *testing.T, patience time.Duration) *program {
	output, input, err := os.Pipe()
	require.NoError(t, err)
	require.NoError(t, output.SetReadDeadline(time.Now().Add(2*time.Minute)))
	p := &program{t: t, cmd: exec.Command(os.Args[0]), events: bufio.NewScanner(output)}
	p.cmd.Env, p.cmd.Stdout = append(os.Environ(), patienceVariable+"="+patience.String()), input
	require.NoError(t, p.cmd.Start())
	require.NoError(t, input.Close())
	p.started()
	t.Cleanup(func() {
		assert.NoError(t, syscall.Kill(p.runner.Parent, syscall.SIGTERM))
		assert.False(t, p.events.Scan(), "after SIGTERM: %s", p.events.Text())
		assert.NoError(t, p.events.Err(), "both processes end")
		if err := p.cmd.Wait(); p.runner.Parent == p.cmd.Process.Pid {
			assert.NoError(t, err)
		}
	})
	return p
}

func (p *program) next() (e event) {
	require.True(p.t, p.events.Scan(), p.events.Err())
	require.NoError(p.t, json.Unmarshal(p.events.Bytes(), &e))
	return e
}

func (p *program) started() event {
	p.runner = p.next()
	require.NotZero(p.t, p.runner.PID, "%+v", p.runner)
	return p.runner
}

// end signals the runner, and returns its death once the next has started.
func (p *program) end(signal syscall.Signal) event {
	require.NoError(p.t, syscall.Kill(p.runner.PID, signal))
	death := p.next()
	p.started()
	return death
}

func TestARunnerThatDiesOrIsStoppedIsReplacedAtOnce(t *testing.T) {
	for signal, cause := range map[syscall.Signal]string{
		syscall.SIGKILL: "it was ended by a signal (killed)", syscall.SIGSTOP: "it was stopped (stopped (signal))", crash: "it crashed (exit status 2)",
		syscall.SIGTERM: "it was asked to stop, and its watchdog was not",
	} {
		t.Run(cause, func(t *testing.T) {
			p := start(t, time.Hour)
			first := p.runner.PID
			death := p.end(signal)
			assert.Equal(t, cause, death.Deaths.Cause)
			assert.Equal(t, death.Deaths.Last, death.Deaths.NextStart)
			assert.Equal(t, death.Deaths, p.runner.Role.Deaths)
			assert.ErrorIs(t, syscall.Kill(first, 0), syscall.ESRCH, "it is reaped")
			if signal == crash {
				assert.Contains(t, death.LastWords, "panic: planted")
			}
		})
	}
}

func TestARunnerThatStallsIsReplacedByOneWithMoreTime(t *testing.T) {
	p := start(t, 3*time.Second)
	assert.Equal(t, "it stalled for 3s", p.end(hang).Deaths.Cause)
	assert.Equal(t, 6*time.Second, p.runner.Role.Patience)
}

func TestARunnerThatKeepsDyingIsPaced(t *testing.T) {
	p := start(t, time.Hour)
	for n, pause := range []time.Duration{0, time.Second, 2 * time.Second} {
		deaths := p.end(crash).Deaths
		assert.Equal(t, pause, deaths.NextStart.Sub(deaths.Last))
		assert.False(t, time.Now().Before(deaths.NextStart))
		assert.Equal(t, n > 0, deaths.CrashLoop())
	}
}

func TestARunnerThatAsksForASuccessorHasNotDied(t *testing.T) {
	p := start(t, time.Hour)
	require.NoError(t, syscall.Kill(p.runner.PID, renew))
	assert.Zero(t, p.started().Role.Deaths)
}

func TestARunnerWhoseWatchdogIsKilledTakesItsPlace(t *testing.T) {
	p := start(t, time.Hour)
	heir := p.runner.PID
	require.NoError(t, p.cmd.Process.Kill())
	assert.Equal(t, "its watchdog has died", p.next().Deaths.Cause)
	assert.Equal(t, heir, p.started().Parent)
	assert.Equal(t, 2, p.end(syscall.SIGKILL).Deaths.Count)
}

func TestAWatchdogThatIsStoppedIsWoken(t *testing.T) {
	p := start(t, 3*time.Second)
	require.NoError(t, p.cmd.Process.Signal(syscall.SIGSTOP))
	assert.Contains(t, p.end(hang).Deaths.Cause, "stalled")
}
