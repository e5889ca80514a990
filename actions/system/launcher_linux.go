package system

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/nodefsm/nodefsm/actions"
)

const (
	// maxStdout is the most that a program that is Run may print.
	maxStdout = 4 << 20
	// maxStderr is how much is kept of the end of its error output.
	maxStderr = 2 << 10
)

type launcher struct {
	runDir  string
	env     []string
	changes *actions.Signal

	mu      sync.Mutex
	daemons map[string]*daemon
}

func newLauncher(cfg Config, changes *actions.Signal) *launcher {
	l := &launcher{runDir: cfg.RunDir, changes: changes, daemons: map[string]*daemon{}}
	if cfg.Kubeconfig != "" {
		l.env = []string{"KUBECONFIG=" + cfg.Kubeconfig}
	}
	return l
}

// environ lets no child speak to systemd, which is to hear only from the runner.
func (l *launcher) environ(c actions.Command) []string {
	inherited := slices.DeleteFunc(os.Environ(), func(variable string) bool {
		return strings.HasPrefix(variable, "NOTIFY_SOCKET=") || strings.HasPrefix(variable, "WATCHDOG_")
	})
	return slices.Concat(inherited, l.env, c.Env)
}

func (l *launcher) Daemon(name string) actions.Daemon {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.daemons[name] == nil {
		l.daemons[name] = &daemon{launcher: l, name: name, file: filepath.Join(l.runDir, name+".daemon")}
	}
	return l.daemons[name]
}

func (l *launcher) Alive(pid int) bool {
	p, err := readProc(pid)
	return err == nil && p.live
}

func (l *launcher) Run(ctx context.Context, c actions.Command) ([]byte, error) {
	stdout, err := newCapture(maxStdout)
	if err != nil {
		return nil, fmt.Errorf("run %s: %w", c.Path, err)
	}
	stderr, err := newCapture(maxStderr)
	if err != nil {
		stdout.finish()
		return nil, fmt.Errorf("run %s: %w", c.Path, err)
	}
	cmd := exec.CommandContext(ctx, c.Path, c.Args...)
	cmd.Env = l.environ(c)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = c.Stdin, stdout.input, stderr.input
	if log, err := openLog(c); err == nil {
		defer log.Close()
		cmd.Stdout, cmd.Stderr = log, log
	}
	err = runTied(cmd)
	stdout.finish()
	stderr.finish()

	var exit *exec.ExitError
	switch {
	case err != nil && ctx.Err() != nil:
		return nil, fmt.Errorf("run %s: %w", c.Path, context.Cause(ctx))
	case errors.As(err, &exit):
		return stdout.bytes(), &actions.ExitError{Path: c.Path, Code: exit.ExitCode(), Status: exit.String(), Stderr: stderr.lastLine()}
	case err != nil:
		return nil, fmt.Errorf("run %s: %w", c.Path, err)
	case stdout.total > maxStdout:
		return nil, fmt.Errorf("run %s: it printed more than %d MiB", c.Path, maxStdout>>20)
	}
	return stdout.bytes(), nil
}

func openLog(c actions.Command) (*os.File, error) {
	return os.OpenFile(c.Log, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o640)
}

// runTied runs cmd so that it dies with the runner, and its whole process
// group with its context.
func runTied(cmd *exec.Cmd) error {
	// The kernel sends Pdeathsig when the thread that forked ends.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: unix.SIGKILL}
	cmd.Cancel = func() error { return kill(-cmd.Process.Pid, unix.SIGKILL) }
	cmd.WaitDelay = time.Second // for input that a descendant holds open, unread
	if err := cmd.Run(); !errors.Is(err, exec.ErrWaitDelay) {
		return err
	}
	return nil
}
