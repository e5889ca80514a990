package sim_test

import (
	"cmp"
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
	"github.com/nodefsm/nodefsm/states/k3sflow"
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

// releases boots an installed node with one revision of the tunnel after another.
type releases struct {
	t *testing.T
	w *sim.World
	n *sim.Node
	// applied has the revision of each Apply that has succeeded.
	applied []int
	// failure is what Apply returns, and lacks what Missing does.
	failure error
	lacks   string
}

func withFirstRelease(t *testing.T) *releases {
	t.Helper()
	r := &releases{t: t}
	r.w, r.n = including(t, sim.Standalone(1), r.tunnel(0))
	settle(t, r.w)
	pass(t, r.w, time.Minute)
	require.Equal(t, []int{0}, r.applied)
	return r
}

func (r *releases) tunnel(revision int) node.AddOn {
	a, plain := tunnel(), tunnel()
	a.Revision = revision
	a.Apply = func(ctx context.Context, host actions.Host) error {
		err := cmp.Or(r.failure, plain.Apply(ctx, host))
		if err == nil {
			r.applied = append(r.applied, revision)
		}
		return err
	}
	a.Missing = func(ctx context.Context, host actions.Host) string { return cmp.Or(r.lacks, plain.Missing(ctx, host)) }
	return a
}

func (r *releases) boot(revision int) {
	r.n.Shutdown()
	first, kind := r.w.Tamper, node.EVE().With(r.tunnel(revision)).Kind()
	r.w.Tamper = func(n *sim.Node, a *sim.Assembly) { first(n, a); a.Profile = kind }
	r.w.PowerOn()
	pass(r.t, r.w, 5*time.Minute)
}

func TestAddOn_ARaisedRevisionIsAppliedOnceAndALowerOneOnlyIfItIsMissing(t *testing.T) {
	r := withFirstRelease(t)
	for _, revision := range []int{0, 2, 2, 1, 2, 1} {
		r.boot(revision)
	}
	assert.Equal(t, []int{0, 2}, r.applied)
	assert.Equal(t, 2, r.n.Entered("add-tunnel"))

	require.NoError(t, apiOf(r.n).Delete(tunnelRef()))
	pass(t, r.w, 2*time.Minute)
	r.boot(2)
	assert.Equal(t, []int{0, 2, 1, 2}, r.applied)
	assert.NoError(t, hasTunnel(true)(r.n))
}

func TestAddOn_AnOverrideAndAK3sUpdateWaitForANewRevision(t *testing.T) {
	r := withFirstRelease(t)
	r.lacks = "the new tunnel"
	r.boot(1)
	require.NoError(t, r.n.SetOverride(sim.GoodOverride))
	require.NoError(t, r.n.SetK3sVersion("v1.34.3+k3s1"))
	pass(t, r.w, 5*time.Minute)
	require.EqualValues(t, "add-tunnel", r.n.State())
	assert.Contains(t, r.n.Report().WaitingFor, "the new tunnel")
	assert.True(t, tunnelRuns(r.n))

	r.boot(1)
	require.EqualValues(t, "add-tunnel", r.n.State(), "also after a reboot")

	r.lacks = ""
	r.w.Reach(r.n, k3sflow.VerifyOverride)
	settle(t, r.w)
	assert.Equal(t, "v1.34.3+k3s1", r.n.Server().Build)
}

func TestAddOn_ARevisionThatFailsIsLeftToTheChore(t *testing.T) {
	r := withFirstRelease(t)
	r.failure = errors.New("no licence")
	r.boot(1)
	pass(t, r.w, 20*time.Minute)
	require.Equal(t, lifecycle.Running, r.n.State())
	assert.Equal(t, "The add-on tunnel does not work.", degradation(r.n))

	r.failure = nil
	pass(t, r.w, 5*time.Minute)
	assert.Equal(t, []int{0, 1}, r.applied)
	assert.Empty(t, degradation(r.n))
}
