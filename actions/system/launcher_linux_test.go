package system

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/nodefsm/nodefsm/actions"
)

func run(ctx context.Context, c actions.Command) (string, error) {
	out, err := New(Config{Kubeconfig: "/etc/k3s.yaml"}).Launcher.Run(ctx, c)
	return string(out), err
}

func TestRun_InputOutputAndEnvironment(t *testing.T) {
	input := strings.Repeat("0123456789", 100_000)
	c := script(`echo "$KUBECONFIG $EXTRA"; echo noise >&2; cat`, "")
	c.Env, c.Stdin = []string{"EXTRA=1"}, strings.NewReader(input)
	out, err := run(t.Context(), c)
	require.NoError(t, err)
	assert.True(t, out == "/etc/k3s.yaml 1\n"+input, "got %d bytes", len(out))
}

func TestRun_FailureHasTheLastLineAndNoArguments(t *testing.T) {
	_, err := run(t.Context(), script(`head -c 300000 /dev/zero >&2; printf '\nfirst\r\nlast\r\n\n' >&2; exit 2`, "secret"))
	assert.Equal(t, &actions.ExitError{Path: "sh", Code: 2, Status: "exit status 2", Stderr: "last"}, err)
}

func TestRun_AppendsToItsLog(t *testing.T) {
	c := script(`echo out; echo err >&2`, "")
	c.Log = filepath.Join(t.TempDir(), "log")
	for range 2 {
		out, err := run(t.Context(), c)
		require.NoError(t, err)
		assert.Empty(t, out)
	}
	log, err := os.ReadFile(c.Log)
	require.NoError(t, err)
	assert.Equal(t, "out\nerr\nout\nerr\n", string(log))
}

func TestRun_MissingProgram(t *testing.T) {
	_, err := run(t.Context(), actions.Command{Path: "no-such-program"})
	require.ErrorIs(t, err, exec.ErrNotFound)
	assert.ErrorContains(t, err, "no-such-program")
}

func TestRun_OutputIsBounded(t *testing.T) {
	out, err := run(t.Context(), script(fmt.Sprintf("head -c %d /dev/zero", maxStdout), ""))
	require.NoError(t, err)
	assert.Equal(t, maxStdout, len(out))
	_, err = run(t.Context(), script(fmt.Sprintf("head -c %d /dev/zero", maxStdout+1), ""))
	assert.ErrorContains(t, err, "more than 4 MiB")
}

func TestRun_CancellationKillsTheGroup(t *testing.T) {
	dir := t.TempDir()
	ctx, cancel := context.WithCancelCause(t.Context())
	result := make(chan error)
	go func() {
		_, err := run(ctx, script(`sleep 60 & echo $! > "$0/child"; wait`, dir))
		result <- err
	}()
	child, cause := noted(t, dir, "child"), errors.New("wish withdrawn")
	cancel(cause)
	require.ErrorIs(t, <-result, cause)
	requireEnds(t, child)
}

func TestRun_ProgramDiesWithTheRunner(t *testing.T) {
	dir := t.TempDir()
	runner := roleCmd("runner-in-run", dir)
	require.NoError(t, runner.Start())
	child := noted(t, dir, "child")
	require.NoError(t, runner.Process.Kill())
	require.Error(t, runner.Wait())
	requireEnds(t, child)
}

func TestRun_DaemonisedChildKeepsThePipesAndSurvives(t *testing.T) {
	dir := t.TempDir()
	ctx, cancel := context.WithCancel(t.Context())
	out, err := run(ctx, script(`
		(until [ -e "$0/go" ]; do sleep 0.01; done; head -c 300000 /dev/zero && echo 1 > "$0/wrote") &
		echo $! > "$0/child"; echo started`, dir))
	cancel()
	child := noted(t, dir, "child")
	defer func() {
		if t.Failed() {
			_ = unix.Kill(child, unix.SIGKILL)
		}
	}()
	require.NoError(t, err)
	assert.Equal(t, "started\n", out)
	note(dir, "go", 1)
	noted(t, dir, "wrote")
}

func TestAlive(t *testing.T) {
	assert.True(t, alive(os.Getpid()))
	assert.False(t, alive(0))
	assert.False(t, alive(-1))
}

func TestLock_NamesItsHolderAndIsNotInherited(t *testing.T) {
	dir := t.TempDir()
	name := filepath.Join(dir, "store", "lock")
	held, err := Lock(name)
	require.NoError(t, err)
	_, err = Lock(name)
	require.EqualError(t, err, fmt.Sprintf("%s is locked by process %d", name, os.Getpid()))

	require.NoError(t, supervise(t, dir).Start(script(`echo $$ > "$0/child"; exec sleep 60`, dir)))
	noted(t, dir, "child")
	require.NoError(t, held.(lock).file.Close(), "as when the runner dies")
	held, err = Lock(name)
	require.NoError(t, err)

	require.NoError(t, held.Close())
	held, err = Lock(name)
	require.NoError(t, err)
	require.NoError(t, held.Close())
}
