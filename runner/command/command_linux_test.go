package command_test

import (
	"context"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/runner"
	"github.com/nodefsm/nodefsm/runner/command"
)

// doorbell answers once /bell exists, and fails at that until /key does.
func doorbell() runner.Program[actions.FS, struct{}] {
	const rung fsm.Flag = "rung"
	b := fsm.New[actions.FS]("doorbell", "wait")
	b.State("wait").Doc("Wait for the bell.").Resting().On(fsm.Changed).If(rung.Yes()).To("open")
	b.State("open").Doc("Open the door.").Resumable().Retry(time.Hour, time.Hour).On(fsm.Done).To("opened").
		Do(func(disk actions.FS, _ context.Context) error {
			if !files.Present(disk, "/key") {
				return actions.Remedy("Locked out: bring a key.").Errorf("no key\x1b[2J")
			}
			return nil
		})
	b.State("opened").Doc("Rest.").Resumable().Resting()
	return runner.Program[actions.FS, struct{}]{
		Machine: b.MustBuild(), Inputs: []string{"/bell"},
		Open:    func(host actions.Host, _ *runner.Store[struct{}]) actions.FS { return host.FS },
		Observe: func(disk actions.FS, facts fsm.Facts) { fsm.SetFlag(facts, rung, files.Present(disk, "/bell")) },
	}
}

func TestRun_GivesAProgramItsLockStoreJournalAndSocket(t *testing.T) {
	t.Chdir(t.TempDir()) // a socket's path is short
	call := func(ctx context.Context, args ...string) (int, string) {
		var out strings.Builder
		status := command.Run(ctx, doorbell(), append(args, "--root", "."), &out, &out)
		return status, out.String()
	}
	await := func(want string) {
		require.EventuallyWithT(t, func(c *assert.CollectT) {
			_, text := call(t.Context(), "status")
			assert.Contains(c, text, want)
		}, 5*time.Minute, 10*time.Millisecond)
	}
	ctx, stop := context.WithCancel(t.Context())
	ended := make(chan int)
	go func() {
		status, _ := call(ctx, "run")
		ended <- status
	}()
	await("wait: Wait for the bell.")
	status, text := call(t.Context(), "run")
	assert.Equal(t, 1, status)
	assert.Contains(t, text, "is locked")

	require.NoError(t, os.WriteFile("bell", nil, 0o644))
	await(`last error "no key\x1b[2J"`)
	await("what to do: Locked out: bring a key.")
	require.NoError(t, os.WriteFile("key", nil, 0o644))
	status, _ = call(t.Context(), "retry")
	require.Zero(t, status)
	await("opened: ")
	stop()
	require.Zero(t, <-ended)

	status, text = call(t.Context(), "status")
	assert.Equal(t, 1, status)
	assert.Contains(t, text, "it will resume in opened")
	_, text = call(t.Context(), "history")
	assert.Contains(t, text, "open > opened, on done")
	status, text = call(t.Context(), "dance")
	assert.Equal(t, 2, status)
	assert.Contains(t, text, "Usage: doorbell")
}
