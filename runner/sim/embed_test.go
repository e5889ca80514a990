package sim_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/runner/node"
	"github.com/nodefsm/nodefsm/runner/sim"
	"github.com/nodefsm/nodefsm/states/lifecycle"
)

func plantRef() actions.Ref { return actions.Ref{Kind: "v1/Namespace", Name: "plant"} }

// planting is an EVE node with a state of an embedder's, which syncs nothing.
func planting() node.Profile[actions.EVE, actions.Memory] {
	return node.EVE().With(node.Extension[actions.EVE]{Extend: func(b *fsm.Builder[actions.EVE]) {
		b.Redirect(lifecycle.AddOnsReady, "plant")
		b.State("plant").In(lifecycle.AddOns).Doc("Make a namespace.").On(fsm.Done).To(lifecycle.AddOnsReady).
			Do(func(e actions.EVE, ctx context.Context) error {
				return e.Host.Kubernetes.Apply(ctx, plantRef(), []byte(`{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "plant"}}`))
			})
	}})
}

func isPlanted(n *sim.Node) error {
	if !n.Serves(plantRef()) {
		return errors.New("it has no plant")
	}
	return nil
}

func TestExtension_ItsWorkOutlastsACutInTheNextState(t *testing.T) {
	sim.Sweep(t, "first-boot", planting(), sim.Check(isPlanted), sim.Effort{
		Only: func(p sim.Point) bool {
			return p.State == "plant" || p.State == lifecycle.AddOnsReady && strings.Contains(p.What, "state.json")
		},
	})
}

// complaints collects what a sweep reports.
type complaints struct {
	*testing.T
	texts []string
}

func (c *complaints) Errorf(format string, args ...any) {
	c.texts = append(c.texts, fmt.Sprintf(format, args...))
}

func TestPlay_ACheckCanFail(t *testing.T) {
	c := &complaints{T: t}
	sim.Play(c, "first-boot", node.EVE(), sim.Check(isPlanted))
	require.Len(t, c.texts, 1)
	assert.Contains(t, c.texts[0], "node1 fails a check: it has no plant")
}

// ownBooter mounts /var/lib as the stock one does, and knows nothing else of it.
type ownBooter struct {
	actions.Booter
	host actions.Host
}

func (b ownBooter) MountVarLib(ctx context.Context) error {
	if err := b.host.FS.MkdirAll("/persist/vault/kube", 0o755); err != nil {
		return err
	}
	_, err := b.host.Launcher.Run(ctx, actions.Command{Path: "mount", Args: []string{"--bind", "/persist/vault/kube", "/var/lib"}})
	return err
}

func TestExtension_CanReplaceTheBooter(t *testing.T) {
	sim.Play(t, "first-boot", node.EVE().With(node.Extension[actions.EVE]{Replace: func(steps *actions.EVE) {
		steps.Booter = ownBooter{steps.Booter, steps.Host}
	}}))
}
