//go:build linux

package cli

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/runner/node"
)

func TestAnEmbeddersOwnLogGetsNoToken(t *testing.T) {
	withRig(t, func(r *rig) {
		r.wantCluster(`"the-clusters-password"`)
		r.failure = errors.New("refused the-clusters-password")
		var log strings.Builder
		n, err := node.EVE().New(r.host, node.Options{Log: newLog(func(text string) string { return text }, &log)})
		require.NoError(t, err)
		ctx, stop := context.WithCancel(r.ctx)
		defer stop()
		r.clock.Go(func() { n.Run(ctx) })
		r.pass(time.Second)
		assert.Contains(t, log.String(), "refused [redacted]")
		assert.NotContains(t, log.String(), "the-clusters-password")
	})
}
