package system

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
)

func TestWork_CountsAChildThatComputes(t *testing.T) {
	d := New(Config{RunDir: t.TempDir()}).Launcher.Daemon("busy")
	meter := d.(actions.Meter)
	require.Zero(t, meter.Work())
	require.NoError(t, d.Start(actions.Command{Path: "sh", Args: []string{"-c", "while :; do :; done & wait"}}))
	defer func() { require.NoError(t, d.Kill()) }()
	require.Eventually(t, func() bool { return meter.Work().CPU >= 30*time.Millisecond }, time.Minute, 10*time.Millisecond)
}
