package k3s

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"

	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/standin/kube"
)

const (
	// shutdownTime is how long an orderly stop takes.
	shutdownTime = time.Second
	// briefly is the pause in a wait that holds up the start.
	briefly = 100 * time.Millisecond
)

// server is one run of "k3s server", or of "k3s agent". The steps of its start set its fields;
// what runs beside them reads only those that were set before it began.
type server struct {
	release Release
	config  config
	agent   bool
	node    string
	ip      netip.Addr
	// token is what this run was started with. It accepts no other.
	token token
	// member is its name in etcd and store its client, both unset if it is standalone.
	member  string
	store   *etcd
	api     *kube.Client
	serving *serving

	children []*child
	// end stops the server, for a reason.
	end context.CancelCauseFunc

	bootstrapped, ready atomic.Bool
	rotation            sync.Mutex
}

// step is one part of the server's start.
type step func(context.Context) error

func runSteps(ctx context.Context, steps ...step) error {
	for _, step := range steps {
		if err := step(ctx); err != nil || ctx.Err() != nil {
			return err
		}
	}
	return nil
}

// orderly is a reason to stop after which k3s exits with 0, even if it is a failure.
type orderly struct{ error }

// errSignalled is the one reason that k3s does not log.
var errSignalled = orderly{errors.New("signal received")}

func runServer(agent bool) error {
	release, settings, err := takeOver()
	if err != nil {
		return err
	}
	ctx, end := context.WithCancelCause(context.Background())
	defer end(nil)
	s := &server{release: release, config: settings, agent: agent, end: end}
	s.handleSignals()
	title, steps := "k3s", []step{s.identify, s.startContainerd, s.openDatastore, s.startKubernetes, notifySystemd}
	if agent {
		title, steps = "k3s agent", append(s.agentSteps(), notifySystemd)
	} else if settings.isSet("cluster-reset") {
		steps = []step{s.identify, s.reset}
	}
	logf("info", "Starting %s %s", title, release)
	if err := runSteps(ctx, steps...); err != nil {
		end(err)
	}
	<-ctx.Done()
	reason, ok := errors.AsType[orderly](context.Cause(ctx))
	if !ok {
		s.stopChildren()
		return context.Cause(ctx)
	}
	if !errors.Is(reason, errSignalled) {
		logf("error", "Shutdown request received: %q", reason)
	}
	pause := time.After(shutdownTime)
	s.stopChildren()
	<-pause
	return nil
}

func notifySystemd(context.Context) error {
	_, err := daemon.SdNotify(false, daemon.SdNotifyReady)
	return err
}

func (s *server) handleSignals() {
	// The log's pipe breaks when the first process is killed.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGINT)
	go func() {
		<-signals
		s.end(errSignalled)
		<-signals
		os.Exit(1)
	}()
}

// identify settles the node's name, address and token.
func (s *server) identify(context.Context) (err error) {
	if now := time.Now(); now.Year() < 1980 {
		return fmt.Errorf("server time isn't set properly: %v", now)
	}
	for _, key := range s.config.unknown() {
		logf("warning", "Unknown flag --%s found in config.yaml, skipping", key)
	}
	hostname, err := os.Hostname()
	if err != nil {
		return err
	}
	s.node = strings.ToLower(cmp.Or(s.config.get("node-name"), hostname))
	if s.ip, err = s.config.nodeAddress(); err != nil {
		return err
	}
	s.token, err = startingToken(s.config.get("token"))
	return err
}

// child is a program that real k3s has built in. It dies with the server, and
// the server with it.
type child struct {
	process *os.Process
	// grace is how long it gets between SIGTERM and SIGKILL.
	grace    time.Duration
	released atomic.Bool
	done     chan struct{}
}

func (s *server) spawn(path string, output io.Writer, args []string) (*child, error) {
	cmd := exec.Command(path, args...)
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = output, output, briefly
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	// A lab is shorter of processors than of memory.
	cmd.Env = append(os.Environ(), "GOGC=300")
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	c := &child{process: cmd.Process, done: make(chan struct{})}
	s.children = append(s.children, c)
	go func() {
		defer close(c.done)
		_ = cmd.Wait() // the state says it all
		if !c.released.Load() {
			s.end(fmt.Errorf("%s exited: %v", filepath.Base(path), cmd.ProcessState))
		}
	}()
	return c, nil
}

// run starts an upstream program, with the user's arguments from the named settings.
func (s *server) run(tool string, own flags, settings ...string) error {
	logf("info", "Running %s", tool)
	_, err := s.spawn(ToolsDir+"/"+tool, os.Stderr, own.with(s.config, settings...))
	return err
}

func (c *child) stop() {
	c.released.Store(true)
	if c.grace > 0 && c.process.Signal(syscall.SIGTERM) == nil {
		select {
		case <-c.done:
		case <-time.After(c.grace):
		}
	}
	_ = c.process.Kill() // it may have ended
	<-c.done
}

func (s *server) stopChildren() {
	for _, c := range slices.Backward(s.children) {
		c.stop()
	}
}
