package system

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/nodefsm/nodefsm/actions"
)

// supervised is a daemon as one runner sees it.
type supervised struct {
	actions.Daemon
	t    *testing.T
	host actions.Host
}

func supervise(t *testing.T, dir string) supervised {
	host := New(Config{RunDir: dir, Kubeconfig: "/etc/k3s.yaml"})
	s := supervised{host.Launcher.Daemon("k3s"), t, host}
	t.Cleanup(func() {
		assert.NoError(t, s.Kill())
		s.awaitGone()
	})
	return s
}

// await looks only when Changes is notified.
func (s supervised) await(ok func(actions.Process) bool) actions.Process {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	require.NoError(s.t, actions.Await(ctx, s.host.Clock, s.host.Changes, actions.Forever, func() string {
		if ok(s.Process()) {
			return ""
		}
		return "a change"
	}))
	return s.Process()
}

func (s supervised) awaitGone() actions.Process {
	s.t.Helper()
	return s.await(func(p actions.Process) bool { return !p.Remains })
}

func TestNew_TouchesNothing(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "run")
	assert.Zero(t, supervise(t, dir).Process())
	assert.NoDirExists(t, dir)
}

func TestDaemon_RunsLogsAndReportsItsExit(t *testing.T) {
	dir := t.TempDir()
	d := supervise(t, filepath.Join(dir, "run"))
	c := script(`echo "$KUBECONFIG $EXTRA $1"; echo oops >&2; exit 3`, dir)
	c.Args = append(c.Args, `$(id) "x" *`)
	c.Env, c.Log = []string{"EXTRA=1"}, filepath.Join(dir, "log")
	require.NoError(t, os.WriteFile(c.Log, []byte("earlier\n"), 0o600))

	require.NoError(t, d.Start(c))
	assert.Equal(t, actions.Process{Exit: "exit status 3"}, d.awaitGone())
	log, err := os.ReadFile(c.Log)
	require.NoError(t, err)
	assert.Equal(t, "earlier\n/etc/k3s.yaml 1 $(id) \"x\" *\noops\n", string(log))
	assert.NoFileExists(t, filepath.Join(dir, "run", "k3s.daemon"))
}

func TestDaemon_HasItsSessionAndPriorityFromTheStart(t *testing.T) {
	dir := t.TempDir()
	d := supervise(t, dir)
	c := script(`sleep 60 & echo $! > "$0/child"; wait`, dir)
	c.UrgentIO, c.Log = true, filepath.Join(dir, "missing", "log")
	require.NoError(t, d.Start(c))

	child := noted(t, dir, "child")
	session, err := unix.Getsid(child)
	require.NoError(t, err)
	assert.Equal(t, d.Process().PID, session)
	priority, _, errno := unix.Syscall(unix.SYS_IOPRIO_GET, 1, uintptr(child), 0)
	require.Zero(t, errno)
	assert.EqualValues(t, 2<<13, priority)

	require.NoError(t, d.Terminate())
	p := d.await(func(p actions.Process) bool { return p.PID == 0 })
	assert.Equal(t, actions.Process{Remains: true, Exit: "signal: terminated"}, p, "another program is not the worker")
}

func TestDaemon_MissingExecutable(t *testing.T) {
	dir := t.TempDir()
	d := supervise(t, dir)
	err := d.Start(actions.Command{Path: filepath.Join(dir, "k3s")})
	require.ErrorIs(t, err, os.ErrNotExist)
	assert.ErrorContains(t, err, filepath.Join(dir, "k3s"))
	assert.Zero(t, d.Process())
}

func TestDaemon_DoesNotRunUnrecorded(t *testing.T) {
	t.Run("the identity cannot be written", func(t *testing.T) {
		dir := t.TempDir()
		d := supervise(t, dir)
		require.Zero(t, d.Process())
		require.NoError(t, os.Mkdir(filepath.Join(dir, "k3s.daemon"), 0o700))
		require.ErrorContains(t, d.Start(script(`echo > "$0/ran"`, dir)), "k3s.daemon")
		assert.NoFileExists(t, filepath.Join(dir, "ran"))
	})
	t.Run("the runner is killed first", func(t *testing.T) {
		dir := t.TempDir()
		require.EqualError(t, roleCmd("runner-killed-at-gate", dir).Run(), "signal: killed")
		requireEnds(t, noted(t, dir, "gated"))
		assert.NoFileExists(t, filepath.Join(dir, "ran"))
	})
}

func TestDaemon_OneSIGTERMToTheWorker(t *testing.T) {
	dir := t.TempDir()
	d := supervise(t, dir)
	require.NoError(t, d.Start(role("k3s-init", dir)))
	server := noted(t, dir, "server")

	require.NoError(t, d.Terminate())
	noted(t, dir, "terms")
	require.NoError(t, d.Terminate())
	assert.Never(t, func() bool { return d.Process().PID == 0 }, silence, tick, "the parent was signalled")
	assert.Equal(t, 1, noted(t, dir, "terms"))

	note(dir, "finish", 1)
	assert.Equal(t, actions.Process{Exit: "exit status 0"}, d.awaitGone())
	assert.False(t, alive(server))
}

func TestDaemon_NoStartWhileASurvivorRemains(t *testing.T) {
	dir := t.TempDir()
	d := supervise(t, dir)
	require.NoError(t, d.Start(role("k3s-init", dir)))
	server := noted(t, dir, "server")
	require.ErrorContains(t, d.Start(script("", dir)), "remains")

	require.NoError(t, unix.Kill(d.Process().PID, unix.SIGKILL))
	p := d.await(func(p actions.Process) bool { return p.PID == 0 })
	assert.Equal(t, actions.Process{Remains: true, Exit: "signal: killed"}, p)
	require.ErrorContains(t, d.Start(script("", dir)), "remains")
	assert.Equal(t, actions.Process{Remains: true}, supervise(t, dir).Process(), "a new runner sees the survivor")

	require.NoError(t, d.Kill())
	d.awaitGone()
	assert.False(t, alive(server))
	require.NoError(t, d.Start(script("", dir)))
}

func TestDaemon_AdoptedAfterARunnerRestart(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, roleCmd("runner", dir).Run())
	d := supervise(t, dir)
	server, err := readProc(noted(t, dir, "server"))
	require.NoError(t, err)

	assert.Equal(t, actions.Process{PID: server.parent, Remains: true}, d.Process())
	require.ErrorContains(t, d.Start(script("", dir)), "remains")
	require.NoError(t, d.Terminate())
	assert.Equal(t, 1, noted(t, dir, "terms"))
	note(dir, "finish", 1)
	assert.Zero(t, d.awaitGone())
}

func TestDaemon_MemberThatLeavesTheGroup(t *testing.T) {
	if _, err := exec.LookPath("setsid"); err != nil {
		t.Skip(err)
	}
	dir := t.TempDir()
	d := supervise(t, dir)
	require.NoError(t, d.Start(script(`(until [ -e "$0/go" ]; do sleep 0.01; done; exec setsid sleep 60) & echo $! > "$0/child"`, dir)))
	child := noted(t, dir, "child")
	defer func() { assert.NoError(t, unix.Kill(child, unix.SIGKILL)) }()
	require.True(t, d.await(func(p actions.Process) bool { return p.PID == 0 }).Remains)
	note(dir, "go", 1)
	d.awaitGone()
	assert.True(t, alive(child))
}

func TestDaemon_StaleIdentity(t *testing.T) {
	spoil := map[string]func(id *identity){
		"reused PID":   func(id *identity) { id.Started-- },
		"earlier boot": func(id *identity) { id.Boot = "other" },
		"no PID":       func(id *identity) { id.PID = 0 },
	}
	for name, spoil := range spoil {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			bystander, id := startSession(t)
			spoil(&id)
			require.NoError(t, id.save(filepath.Join(dir, "k3s.daemon")))

			d := supervise(t, dir)
			require.Zero(t, d.Process())
			require.NoError(t, d.Terminate())
			require.NoError(t, d.Kill())
			assert.Never(t, func() bool { return !alive(bystander.Pid) }, silence, tick)
			require.NoError(t, d.Start(script("", dir)))
		})
	}
	t.Run("torn file", func(t *testing.T) {
		dir := t.TempDir()
		require.NoError(t, os.WriteFile(filepath.Join(dir, "k3s.daemon"), []byte(`{"pi`), 0o600))
		require.NoError(t, supervise(t, dir).Start(script("", dir)))
	})
}

func TestDaemon_ZombieIsGone(t *testing.T) {
	dir := t.TempDir()
	unreaped, id := startSession(t)
	require.NoError(t, id.save(filepath.Join(dir, "k3s.daemon")))
	d := supervise(t, dir)
	require.Equal(t, unreaped.Pid, d.Process().PID)

	require.NoError(t, d.Terminate())
	assert.Zero(t, d.awaitGone())
	require.NoError(t, unix.Kill(unreaped.Pid, 0), "the zombie is still there")
	assert.False(t, d.host.Launcher.Alive(unreaped.Pid))
	require.NoError(t, id.save(filepath.Join(dir, "k3s.daemon")))
	assert.Zero(t, supervise(t, dir).Process())
}

// startSession starts a session leader that is reaped only when the test ends.
func startSession(t *testing.T) (*os.Process, identity) {
	cmd := exec.Command("sleep", "60")
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	id, err := identify(cmd.Process.Pid)
	require.NoError(t, err)
	return cmd.Process, id
}
