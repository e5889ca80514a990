package actionstest_test

import (
	"context"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/actionstest"
)

func TestLauncher_ADaemonRunsUntilItIsSignalled(t *testing.T) {
	for exit, signal := range map[string]func(actions.Daemon) error{"signal: terminated": actions.Daemon.Terminate, "signal: killed": actions.Daemon.Kill} {
		l := actionstest.Launcher{Changes: new(actions.Signal)}
		require.NoError(t, l.Daemon("d").Start(actions.Command{}))
		require.Error(t, l.Daemon("d").Start(actions.Command{}))
		pid, changed := l.Daemon("d").Process().PID, l.Changes.Next()
		assert.True(t, l.Alive(pid))

		require.NoError(t, signal(l.Daemon("d")))
		assert.Equal(t, actions.Process{Exit: exit}, l.Daemon("d").Process())
		assert.False(t, l.Alive(pid))
		assert.NotEqual(t, changed, l.Changes.Next())
	}
}

func TestLauncher_HasOnlyTheProgramsThatItIsGiven(t *testing.T) {
	var l actionstest.Launcher
	_, err := l.Run(t.Context(), actions.Command{Path: "date"})
	require.ErrorIs(t, err, exec.ErrNotFound)

	l.Program = func(_ context.Context, c actions.Command) ([]byte, error) { return []byte(c.Path), nil }
	out, err := l.Run(t.Context(), actions.Command{Path: "date"})
	require.NoError(t, err)
	assert.Equal(t, "date", string(out))
}
