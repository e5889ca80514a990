package control_test

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/runner/control"
)

func TestSocket_IsPrivateAndCarriesRepliesAndErrors(t *testing.T) {
	t.Chdir(t.TempDir()) // a socket's path is short
	socket := filepath.Join("run", "control.sock")
	_, err := control.Call[string](t.Context(), socket, "ping")
	require.ErrorIs(t, err, control.ErrNotRunning)

	require.NoError(t, errors.Join(os.Mkdir("run", 0o755), os.WriteFile(socket, []byte("stale"), 0o666)))
	require.NoError(t, os.Chmod("run", 0o755)) // as /run is, and must stay
	listener, err := control.Listen(socket)
	require.NoError(t, err)
	ctx, stop := context.WithCancel(t.Context())
	served := make(chan error)
	go func() {
		served <- control.Serve(ctx, listener, func(c control.Command) (string, error) {
			if c != "ping" {
				return "", errors.New("no such command")
			}
			return "pong", nil
		})
	}()

	for name, want := range map[string]fs.FileMode{"run": 0o755, socket: 0o600} {
		info, err := os.Stat(name)
		require.NoError(t, err)
		assert.Equal(t, want, info.Mode().Perm(), name)
	}
	reply, err := control.Call[string](t.Context(), socket, "ping")
	require.NoError(t, err)
	assert.Equal(t, "pong", reply)
	_, err = control.Call[string](t.Context(), socket, "dance")
	require.EqualError(t, err, "dance: no such command")

	stop()
	require.NoError(t, <-served)
	_, err = control.Call[string](t.Context(), socket, "ping")
	assert.ErrorIs(t, err, control.ErrNotRunning)
}
