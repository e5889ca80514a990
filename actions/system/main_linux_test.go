package system

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/nodefsm/nodefsm/actions"
)

const (
	patience = 20 * time.Second
	tick     = 2 * time.Millisecond
	// silence is how long a test listens for something that must not happen.
	silence = 150 * time.Millisecond

	roleVariable     = "SYSTEM_TEST_ROLE"
	isolatedVariable = "SYSTEM_TEST_ISOLATED"
)

// TestMain lets the test binary play the programs that the tests run.
func TestMain(m *testing.M) {
	name := os.Getenv(roleVariable)
	if name == "" {
		os.Exit(m.Run())
	}
	if err := play(name, os.Args[1]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func play(name, dir string) error {
	host := New(Config{RunDir: dir})
	switch name {
	case "k3s-init": // like k3s with a log file, it runs itself again and forwards no signal
		child := roleCmd("k3s-server", dir)
		child.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: unix.SIGTERM}
		return child.Run()
	case "k3s-server": // it notes each SIGTERM, and stops only when told by a file
		terms := make(chan os.Signal, 8)
		signal.Notify(terms, unix.SIGTERM)
		note(dir, "server", os.Getpid())
		for n := 0; !exists(filepath.Join(dir, "finish")); {
			select {
			case <-terms:
				n++
				note(dir, "terms", n)
			case <-time.After(tick):
			}
		}
		return nil
	case "runner":
		return host.Launcher.Daemon("k3s").Start(role("k3s-init", dir))
	case "runner-killed-at-gate":
		cmd, _, err := host.Launcher.Daemon("k3s").(*daemon).startGated(script(`echo > "$0/ran"`, dir))
		if err != nil {
			return err
		}
		note(dir, "gated", cmd.Process.Pid)
		return unix.Kill(os.Getpid(), unix.SIGKILL)
	case "runner-in-run":
		_, err := host.Launcher.Run(context.Background(), script(`echo $$ > "$0/child"; exec sleep 60`, dir))
		return err
	}
	return fmt.Errorf("no role %q", name)
}

func role(name, dir string) actions.Command {
	self, _ := os.Executable()
	return actions.Command{Path: self, Args: []string{dir}, Env: []string{roleVariable + "=" + name}}
}

func roleCmd(name, dir string) *exec.Cmd {
	c := role(name, dir)
	cmd := exec.Command(c.Path, c.Args...)
	cmd.Env = append(os.Environ(), c.Env...)
	return cmd
}

// script is a shell script that finds dir in $0.
func script(text, dir string) actions.Command {
	return actions.Command{Path: "sh", Args: []string{"-c", text, dir}}
}

func note(dir, name string, n int) {
	_ = os.WriteFile(filepath.Join(dir, name), fmt.Appendln(nil, n), 0o600)
}

// noted waits for a number that another process writes to a file.
func noted(t *testing.T, dir, name string) (n int) {
	t.Helper()
	require.Eventually(t, func() bool {
		text, _ := os.ReadFile(filepath.Join(dir, name))
		n, _ = strconv.Atoi(strings.TrimSpace(string(text)))
		return n != 0
	}, patience, tick, "no number in %s", name)
	return n
}

func exists(name string) bool {
	_, err := os.Lstat(name)
	return err == nil
}

func alive(pid int) bool { return new(launcher).Alive(pid) }

func requireEnds(t *testing.T, pid int) {
	t.Helper()
	require.Eventually(t, func() bool { return !alive(pid) }, patience, tick, "process %d lives", pid)
}

// isolated reports whether the test runs in user, mount and network namespaces
// of its own. If not, it runs the test again in such, and the caller returns.
func isolated(t *testing.T) bool {
	t.Helper()
	if os.Getenv(isolatedVariable) == t.Name() {
		return true
	}
	self, err := os.Executable()
	require.NoError(t, err)
	cmd := exec.Command(self, "-test.v", "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), isolatedVariable+"="+t.Name())
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWNET,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
	}
	out, err := cmd.CombinedOutput()
	if cmd.ProcessState == nil || strings.Contains(string(out), "--- SKIP") {
		t.Skipf("user namespaces are restricted here: %v\n%s", err, out)
	}
	require.NoError(t, err, "%s", out)
	require.Contains(t, string(out), "--- PASS")
	return false
}

// requirePermitted skips the test if the kernel refuses its set-up.
func requirePermitted(t *testing.T, err error) {
	t.Helper()
	if os.IsPermission(err) || errors.Is(err, unix.EOPNOTSUPP) {
		t.Skip(err)
	}
	require.NoError(t, err)
}
