package node_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/runner/node"
	"github.com/nodefsm/nodefsm/runner/runnertest"
	"github.com/nodefsm/nodefsm/runner/sim"
)

const stocked, dusty fsm.Flag = "stocked", "dusty"

// shop is a profile that has nothing but what it must.
func shop() node.Profile[actions.FS, int] {
	return node.Profile[actions.FS, int]{
		About: node.About{Name: "shop"},
		Declare: func() *fsm.Builder[actions.FS] {
			b := fsm.New[actions.FS]("shop", "stock")
			b.State("stock").Doc("Fill the shelves.").Resumable().Retry(time.Second, time.Minute).Expects(stocked.Yes()).
				Do(func(disk actions.FS, _ context.Context) error { return files.Append(disk, "/shelf", "tin\n") }).
				On(fsm.Done).To(node.Running)
			b.State(node.Running).Doc("Sell.").Resumable().Resting().On(fsm.Changed).If(stocked.No()).To("stock")
			return b
		},
		Open: func(env node.Env[int]) (node.Parts[actions.FS, int], error) {
			return node.Parts[actions.FS, int]{Steps: env.FS, Observe: func(disk actions.FS, facts fsm.Facts) {
				fsm.SetFlag(facts, stocked, files.Present(disk, "/shelf"))
			}}, nil
		},
	}
}

func dusting() node.Extension[actions.FS] {
	return node.Extension[actions.FS]{
		Extend: func(b *fsm.Builder[actions.FS]) {
			b.State("dust").Doc("Dust.").Resumable().Retry(time.Second, time.Minute).Expects(dusty.No()).
				Do(func(disk actions.FS, _ context.Context) error { return files.Remove(disk, "/dust") }).
				On(fsm.Done).To(node.Running)
			b.State(node.Running).On(fsm.Changed).If(dusty.Yes()).Otherwise().To("dust")
		},
		Observe: func(host actions.Host, facts fsm.Facts) { fsm.SetFlag(facts, dusty, files.Present(host.FS, "/dust")) },
		Inputs:  []string{"/dust"},
		Examine: func(actions.Host) []actions.Finding { return []actions.Finding{actions.Check("dust").Pass("none")} },
	}
}

func inShop(t *testing.T, test func(host actions.Host, run func(node.AnyProfile) node.Status)) {
	actionstest.Run(t, func(ctx context.Context, clock *actionstest.Clock) {
		disk := actionstest.NewFS(clock, actionstest.NewDisk())
		host := actions.Host{FS: disk, Clock: clock, Watcher: disk}
		test(host, func(p node.AnyProfile) node.Status {
			n, err := p.Kind().New(host, node.Options{})
			require.NoError(t, err)
			ctx, stop := context.WithCancel(ctx)
			defer stop()
			clock.Go(func() { n.Run(ctx) })
			clock.Wait(ctx, time.Minute, nil)
			return n.Status()
		})
	})
}

func TestProfile_OfOnesOwnRunsResumesAndIsPlanned(t *testing.T) {
	inShop(t, func(host actions.Host, run func(node.AnyProfile) node.Status) {
		require.NoError(t, files.Write(host.FS, "/dust", nil, 0o644))
		tools := shop().With(dusting()).Kind().Offline(host, node.Options{})
		plan, err := tools.Plan()
		require.NoError(t, err)
		var path []fsm.State
		for _, step := range plan.Path {
			path = append(path, step.State)
		}
		assert.Equal(t, []fsm.State{"stock", "running", "dust", "running"}, path)
		assert.Contains(t, tools.Examine(), actions.Check("dust").Pass("none"))

		for range 2 {
			status := run(shop().With(dusting()))
			assert.True(t, status.State == node.Running && status.Ready, "%+v", status)
		}
		shelf, err := files.Read(host.FS, "/shelf", 100)
		require.NoError(t, err)
		assert.Equal(t, "tin\n", string(shelf), "the second runner resumes")
		assert.False(t, files.Present(host.FS, "/dust"))
	})
}

func TestProfile_OfOnesOwnIsSwept(t *testing.T) {
	sim.SweepBare(t, shop().With(dusting()), runnertest.Scenario{
		Setup: func(disk actions.FS) error { return files.Write(disk, "/dust", nil, 0o644) },
		Check: func(disk actions.FS, _ fsm.State) error {
			if files.Present(disk, "/dust") || !files.Present(disk, "/shelf") {
				return errors.New("the shop is not fit to open")
			}
			return nil
		},
	})
}

func TestProfile_ThatRedactsForItsRunnerDoesSoForItsCommands(t *testing.T) {
	inShop(t, func(host actions.Host, _ func(node.AnyProfile) node.Status) {
		discreet := shop()
		discreet.Open = func(env node.Env[int]) (node.Parts[actions.FS, int], error) {
			parts, err := shop().Open(env)
			parts.Redact = func(_ actions.FS, text string) string { return strings.ReplaceAll(text, "4711", "[redacted]") }
			return parts, err
		}
		assert.Equal(t, "the safe opens to [redacted]", discreet.Kind().Offline(host, node.Options{}).Redact("the safe opens to 4711"))
	})
}

func TestExtension_WhoseFactNobodyObservesSaysSo(t *testing.T) {
	inShop(t, func(_ actions.Host, run func(node.AnyProfile) node.Status) {
		assert.Equal(t, "nothing observes the fact dusty", run(shop().With(node.Extension[actions.FS]{Extend: dusting().Extend})).LastError)
	})
}

func TestExtension_ThatWouldResumeACloudNodeIsRefused(t *testing.T) {
	_, err := node.Cloud(node.CloudOptions{}).With(node.Extension[actions.Cloud]{Extend: func(b *fsm.Builder[actions.Cloud]) {
		b.State(node.Running).Resumable()
	}}).Kind().Table()
	assert.ErrorContains(t, err, `state "running" cannot be resumable`)
}

func TestExtension_ThatDeclaresAStockStateAgainIsRefused(t *testing.T) {
	_, err := node.EVE().With(node.Extension[actions.EVE]{Extend: func(b *fsm.Builder[actions.EVE]) {
		b.State("snapshot").Do(func(actions.EVE, context.Context) error { return nil })
	}}).Kind().Table()
	assert.ErrorContains(t, err, "at snapshot: it is declared twice")
}
