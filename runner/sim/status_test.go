package sim_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/runner/cli/report"
	"github.com/nodefsm/nodefsm/runner/sim"
	"github.com/nodefsm/nodefsm/runner/sim/model/eve"
	"github.com/nodefsm/nodefsm/runner/sim/model/k3s"
	"github.com/nodefsm/nodefsm/runner/sim/model/machine"
	"github.com/nodefsm/nodefsm/states/k3sflow"
	"github.com/nodefsm/nodefsm/states/lifecycle"
)

// trouble is something that keeps the last node of a world from going on.
type trouble struct {
	// cause is that of the one remedy which status must give.
	cause, when string
	from        sim.Origin
	// headline is a pattern for the first line of status.
	headline string
	// begin starts the world and the trouble. It returns what the remedy says to do.
	begin func(w *sim.World, n *sim.Node) (cure func())
}

// flagged is a trouble that is there from power-on for as long as a flag is set.
func flagged(flag func(*sim.World, *sim.Node) *bool) func(*sim.World, *sim.Node) func() {
	return func(w *sim.World, n *sim.Node) func() {
		*flag(w, n) = true
		w.PowerOn()
		return func() { *flag(w, n) = false; n.Follow() }
	}
}

func bootTroubles() []trouble {
	const breakpoint = "/persist/k3s/wait_kubevirt"
	return []trouble{
		{"Vault sealed", "at boot", sim.Standalone(1), `^vault-wait: waiting for the vault to be unsealed$`,
			flagged(func(_ *sim.World, n *sim.Node) *bool { return &n.Sealed })},
		{"No device name", "at first boot", sim.Blank(1), `^identity: waiting for the controller to name the device, in /persist/.*/EdgeNodeInfo/`,
			flagged(func(_ *sim.World, n *sim.Node) *bool { return &n.Nameless })},
		{"Release server down", "at first boot", sim.Blank(1), `^k3s-install: .*cannot download: .*https://github.com/k3s-io/.*i/o timeout`,
			flagged(func(w *sim.World, _ *sim.Node) *bool { return &w.Releases.Down })},
		{"Image missing", "at first boot", sim.Blank(1), `^[a-z-]+: waiting for .*Pod \S+ cannot pull the image registry.example/|^running: .*degraded`,
			flagged(func(w *sim.World, _ *sim.Node) *bool { return &w.Fleet.PullsFail })},
		{"Breakpoint set", "at first boot", sim.Blank(1), `^kubevirt: waiting for the breakpoint ` + breakpoint + ` to be removed$`,
			func(w *sim.World, n *sim.Node) func() {
				machine.Must(n.Offline().Write(breakpoint, "", 0o644))
				w.PowerOn()
				return func() { machine.Must(n.Remove(breakpoint)) }
			}},
		{"Clock wrong", "at boot", sim.Standalone(1), `^running: waiting for k3s, which waits for the clock to be set: it says 1970-01-01`,
			func(w *sim.World, n *sim.Node) func() {
				w.PowerOn()
				n.SetNow(time.Unix(0, 0))
				return func() { n.SetNow(w.Site.Now()) }
			}},
		{"Crash loop", "at boot", sim.Standalone(1), `^running: waiting for k3s, which is in a crash loop after \d+ failed starts: \w+`,
			func(w *sim.World, n *sim.Node) func() {
				w.Fleet.Defects[eve.K3sVersion] = k3s.Crashes
				w.PowerOn()
				return func() { clear(w.Fleet.Defects); machine.Must(n.Runner().Retry()) }
			}},
	}
}

func laterTroubles() []trouble {
	const stranger = "c1c1c1c1-0000-4000-8000-000000000001"
	fillIn := func(reach func(*sim.World, *sim.Node)) func(*sim.World, *sim.Node) func() {
		return func(w *sim.World, n *sim.Node) func() {
			reach(w, n)
			n.SetFree(0)
			return func() { n.SetFree(1 << 40); machine.Must(n.Runner().Retry()) }
		}
	}
	return []trouble{
		{"Disk full", "at first boot", sim.Blank(1), `no space left|disk is full`,
			fillIn(func(w *sim.World, n *sim.Node) { w.PowerOn(); w.Reach(n, k3sflow.NodeReady) })},
		{"Disk full", "before a conversion", sim.Standalone(1), `^accept-wish: waiting for the store to become writable`,
			fillIn(func(w *sim.World, n *sim.Node) {
				w.Start()
				w.CreateCluster(eve.Replicated)
				w.Await("the config", func() bool { return n.Config != nil })
			})},
		{"Founder unreachable", "before a join", sim.Standalone(2), `^await-peer: waiting for node \S+ to serve cluster \S+: it is unreachable on port 12346$`,
			func(w *sim.World, n *sim.Node) func() {
				w.Start()
				n.Unplugged = true
				w.CreateCluster(eve.Replicated)
				return func() { n.Unplugged = false }
			}},
		{"Wrong cluster ID", "before a join", sim.Standalone(2), `^await-peer: waiting for node \S+ to serve cluster \S+2: cluster ID differs, it serves ` + stranger,
			func(w *sim.World, n *sim.Node) func() {
				w.Start()
				right := w.CreateCluster(eve.Replicated)
				n.Want(w.Controller.NewCluster(eve.Replicated, w.Nodes[0].Device))
				return func() { n.Want(right) }
			}},
	}
}

func statusOf(t *testing.T, n *sim.Node) string {
	t.Helper()
	var out strings.Builder
	require.NoError(t, report.Screen{Now: n.Now().UTC()}.Status(&out, n.Report(), lifecycle.Machine().Table))
	return out.String()
}

func TestStatusAloneTellsTheCause(t *testing.T) {
	for _, trouble := range append(bootTroubles(), laterTroubles()...) {
		t.Run(trouble.cause+" "+trouble.when, func(t *testing.T) {
			w := world(t, trouble.from)
			n := w.Nodes[len(w.Nodes)-1]
			cure := trouble.begin(w, n)

			// The cause must show whenever one looks: early, and after a deadline has passed.
			for _, d := range []time.Duration{3 * time.Minute, 7 * time.Second, 20 * time.Minute} {
				w.Pass(d)
				status := statusOf(t, n)
				headline, _, _ := strings.Cut(status, "\n")
				_, advice, _ := strings.Cut(status, "\nWhat to do\n")
				require.Regexp(t, trouble.headline, headline, status)
				require.Regexp(t, `^  `+trouble.cause+`: .*\n$`, advice, status)
				assert.LessOrEqual(t, strings.Count(status, "\n"), 36, "it must fit a screen:\n%s", status)
			}

			cure()
			w.Settle()
			require.NoError(t, w.Err())
			w.Pass(3 * time.Minute)
			assert.NotContains(t, statusOf(t, n), "What to do")
		})
	}
}

func TestStatus_AClusterThatHasFormedShowsNoFailingChore(t *testing.T) {
	w := started(t, sim.Standalone(2))
	w.CreateCluster(eve.Replicated)
	settle(t, w)
	pass(t, w, 5*time.Minute)
	for _, n := range w.Nodes {
		for name, chore := range n.Report().Chores {
			assert.Empty(t, chore.LastError, "%s: %s", n.Name, name)
		}
	}
}
