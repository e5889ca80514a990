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

	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/runner/node"
)

func TestWait_ForAnEmbeddersState(t *testing.T) {
	withRig(t, func(r *rig) {
		r.profiles = []profile{{bareEVE().With(node.AddOn{Name: "tunnel", Doc: "Make a tunnel."}).Kind()}}
		r.after(time.Second, r.launch)
		r.ok("noderunner wait --for add-tunnel --timeout 1m")
	})
}

func TestAProfileWithoutKubernetesHasEveryCommand(t *testing.T) {
	withRig(t, func(r *rig) {
		r.host.Kubernetes = nil
		r.profiles = []profile{{node.Profile[int, int]{
			About: node.About{Name: "bare"},
			Declare: func() *fsm.Builder[int] {
				b := fsm.New[int]("bare", "start")
				b.State("start").Doc("Start.").On(fsm.Changed).To(node.Running)
				b.State(node.Running).Doc("Rest.").Resumable().Resting()
				return b
			},
			Open: func(node.Env[int]) (node.Parts[int, int], error) {
				return node.Parts[int, int]{Describe: func(s *node.Status) { s.Node = "one" }}, nil
			},
		}.Kind()}}
		r.start()
		for _, command := range []string{"wait --for running", "status", "history", "plan", "doctor", "bundle -o -", "diagram", "config", "retry", "pause", "resume"} {
			r.ok("noderunner " + command)
		}
		for _, command := range []string{"k3s status", "backup --list"} {
			assert.Contains(t, r.run("noderunner "+command).errors, "bare", command)
		}
	})
}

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
