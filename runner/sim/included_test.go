package sim_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/runner/node"
	"github.com/nodefsm/nodefsm/runner/sim"
	"github.com/nodefsm/nodefsm/runner/sim/model/eve"
	"github.com/nodefsm/nodefsm/runner/sim/model/machine"
	"github.com/nodefsm/nodefsm/states/lifecycle"
)

const tunnelProgram, tunnelOff = "/usr/bin/tunnel", "/persist/no-tunnel"

func tunnelRef() actions.Ref {
	return actions.Ref{Kind: "v1/ConfigMap", Namespace: "default", Name: "tunnel"}
}

func tunnel() node.AddOn {
	return node.AddOn{
		Name: "tunnel", Doc: "Make a tunnel.",
		Apply: func(ctx context.Context, host actions.Host) error {
			return host.Kubernetes.Apply(ctx, tunnelRef(), []byte(`{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "tunnel"}}`))
		},
		Missing: func(ctx context.Context, host actions.Host) string {
			if _, err := host.Kubernetes.Get(ctx, tunnelRef()); err != nil {
				return "the tunnel's settings"
			}
			return ""
		},
		Remove: func(ctx context.Context, host actions.Host) error {
			if err := host.Kubernetes.Delete(ctx, tunnelRef()); !errors.Is(err, actions.ErrNotFound) {
				return err
			}
			return nil
		},
		Wanted: func(host actions.Host) bool { return !files.Present(host.FS, tunnelOff) }, Inputs: []string{tunnelOff},
		Daemon: func(actions.Host) actions.Program {
			return actions.Program{Prepare: func(context.Context) (actions.Command, error) { return actions.Command{Path: tunnelProgram}, nil }}
		},
	}
}

func tunnelRuns(n *sim.Node) bool { return len(n.Processes(tunnelProgram)) > 0 }

func hasTunnel(wanted bool) sim.Check {
	return func(n *sim.Node) error {
		if n.Serves(tunnelRef()) != wanted || tunnelRuns(n) != wanted {
			return errors.New("its tunnel is not as it should be")
		}
		return nil
	}
}

// including makes a world whose nodes run with these add-ons.
func including(t *testing.T, from sim.Origin, addOns ...node.Extender[actions.EVE]) (*sim.World, *sim.Node) {
	t.Helper()
	w, kind := world(t, from), node.EVE().With(addOns...).Kind()
	w.Tamper = func(n *sim.Node, a *sim.Assembly) {
		a.Profile = kind
		n.Site.Programs[tunnelProgram] = func(*machine.Process) {}
		machine.Must(n.Write(tunnelProgram, machine.Executable(tunnelProgram, ""), 0o755))
	}
	return w, w.Nodes[len(w.Nodes)-1]
}

func TestAddOn_OutlastsACutInItsStates(t *testing.T) {
	for scenario, state := range map[string]fsm.State{"first-boot": "tunnel", "component-update": "add-tunnel", "base-mode": "remove-tunnel"} {
		t.Run(scenario, func(t *testing.T) {
			passed := false
			sim.Sweep(t, scenario, node.EVE().With(tunnel()), sim.Daemon(tunnelProgram), hasTunnel(scenario != "base-mode"), sim.Effort{
				Only: func(p sim.Point) bool {
					passed = passed || p.State == state
					return p.State == state
				},
			})
			assert.True(t, passed)
		})
	}
}

func TestAddOn_NeedsNoMissingToReachAnInstalledNodeAndAJoiner(t *testing.T) {
	blind := tunnel()
	blind.Missing = nil
	w, n := including(t, sim.Standalone(2), blind)
	settle(t, w)
	pass(t, w, time.Minute)
	require.NoError(t, hasTunnel(true)(n))
	daemon := n.Processes(tunnelProgram)[0]

	w.CreateCluster(eve.Replicated)
	settle(t, w)
	pass(t, w, time.Minute)
	require.NoError(t, hasTunnel(true)(n))
	assert.Equal(t, 2, n.Entered("add-tunnel"))
	assert.True(t, daemon.Alive())
}

func TestAddOn_ComesBackAndIsOtherwiseLeftAlone(t *testing.T) {
	w, n := including(t, sim.Blank(1), tunnel())
	settle(t, w)
	pass(t, w, 5*time.Minute)
	assert.Zero(t, n.Entered("add-tunnel"), "first boot has done that")
	assert.Empty(t, w.Effects(func() { pass(t, w, 65*time.Minute) }))

	require.NoError(t, apiOf(n).Delete(tunnelRef()))
	pass(t, w, 2*time.Minute)
	require.NoError(t, hasTunnel(true)(n))
	assert.Empty(t, degradation(n))
}

func TestAddOn_FollowsItsFact(t *testing.T) {
	w, n := including(t, sim.Blank(1), tunnel())
	require.NoError(t, n.Offline().Publish(tunnelOff, ""))
	settle(t, w)
	require.NoError(t, hasTunnel(false)(n))

	require.NoError(t, files.Remove(n.Files, tunnelOff))
	pass(t, w, 10*time.Second)
	require.NoError(t, hasTunnel(true)(n))

	require.NoError(t, n.Publish(tunnelOff, ""))
	pass(t, w, 10*time.Second)
	assert.False(t, tunnelRuns(n))
}

func TestAddOn_ThatFailsHoldsNoNodePastItsDeadline(t *testing.T) {
	for name, from := range map[string]sim.Origin{"blank": sim.Blank(1), "installed": sim.Standalone(1)} {
		t.Run(name, func(t *testing.T) {
			broken, failure := tunnel(), errors.New("no licence")
			broken.Apply = func(context.Context, actions.Host) error { return failure }
			broken.Remove = broken.Apply
			w, n := including(t, from, broken)
			w.PowerOn()
			pass(t, w, 40*time.Minute)
			require.Equal(t, lifecycle.Running, n.State())
			assert.Equal(t, "The add-on tunnel does not work.", degradation(n))
			assert.Contains(t, statusOf(t, n), "no licence")
			assert.False(t, tunnelRuns(n))

			n.Shutdown()
			w.PowerOn()
			pass(t, w, 5*time.Minute)
			assert.Equal(t, lifecycle.Running, n.State(), "a reboot does not begin the wait again")

			w.CreateCluster(eve.Base)
			settle(t, w)
			assert.Empty(t, degradation(n))
		})
	}
}

func TestAddOn_TheLastToComeIsTheFirstToGo(t *testing.T) {
	var order []string
	noting := func(name string) node.AddOn {
		note := func(what string) func(context.Context, actions.Host) error {
			return func(context.Context, actions.Host) error { order = append(order, what+name); return nil }
		}
		return node.AddOn{Name: name, Doc: "Take a note.", Apply: note("+"), Remove: note("-")}
	}
	w, _ := including(t, sim.Blank(1), noting("a"), noting("b"))
	w.CreateCluster(eve.Base)
	settle(t, w)
	assert.Equal(t, []string{"+a", "+b", "-b", "-a"}, order)
}
