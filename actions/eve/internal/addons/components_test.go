package addons

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
	"github.com/nodefsm/nodefsm/actions/eve/internal/pillar"
)

const report = "zedkube pubKubeClusterUpdateStatus Edge_A"

// outdate makes KubeVirt a generation old. Its upgrade does what upgrade does.
func (r *rig) outdate(upgrade func(context.Context) error) {
	r.write(string(device.AppliedVersion), "1\n")
	r.onRun = func(ctx context.Context, line string) error {
		switch {
		case strings.HasSuffix(line, "kubevirt --compare"):
			return &actions.ExitError{Path: updater, Status: "exit status 1"}
		case strings.HasSuffix(line, "--upgrade"):
			return upgrade(ctx)
		}
		return nil
	}
}

func succeeds(context.Context) error { return nil }

func (r *rig) hangs(ctx context.Context) error { return actions.Sleep(ctx, r.clock, actions.Forever) }

func TestComponentUpdate_EndsUpdatingEvenWithoutLonghorn(t *testing.T) {
	withInstalled(t, func(r *rig) {
		r.do((*Steps).RemoveLonghorn)
		r.outdate(succeeds)
		r.do(updateComponents)
		assert.Equal(t, []string{"multus completed 2", "kubevirt in_progress 2", "kubevirt completed 2", "cdi completed 2", "longhorn completed 2"}, r.ran(report))
		assert.Equal(t, "2\n", r.text(string(device.AppliedVersion)))
	})
}

func TestComponentUpdate_AFirstInstallIsNoUpdate(t *testing.T) {
	withInstalled(t, func(r *rig) {
		r.do(updateComponents)
		assert.Empty(t, r.ran(report))
		assert.Equal(t, 2, r.d.Number(device.AppliedVersion))
	})
}

func TestComponentUpdate_NeverGoesBack(t *testing.T) {
	withInstalled(t, func(r *rig) {
		r.write(string(device.AppliedVersion), "3\n")
		assert.Empty(t, r.do(updateComponents))
	})
}

func TestComponentUpdate_AnInterruptionIsNoFailure(t *testing.T) {
	withInstalled(t, func(r *rig) {
		r.outdate(r.hangs)
		ctx, cancel := context.WithCancel(r.ctx)
		r.after(time.Minute, cancel)
		require.ErrorIs(t, updateComponents(r.Steps, ctx), context.Canceled)
		assert.Equal(t, []string{"multus completed 2", "kubevirt in_progress 2"}, r.ran(report))
		r.outdate(succeeds)
		r.do(updateComponents)
	})
}

func TestComponentUpdate_EndsAnUpdateOfK3s(t *testing.T) {
	const downloadFailed, failed, completed = 2, 4, 5
	for status, want := range map[int][]string{completed: {"longhorn completed 2"}, downloadFailed: nil, failed: nil} {
		withInstalled(t, func(r *rig) {
			r.write(string(device.AppliedVersion), "2\n")
			r.write(pillar.UpdateStatusTopic, fmt.Sprintf(`{"Component": 2, "Status": %d}`, status))
			r.do(updateComponents)
			assert.Equal(t, want, r.ran(report))
		})
	}
}

func TestComponentUpdate_AFailureIsReportedAndTriedLater(t *testing.T) {
	withInstalled(t, func(r *rig) {
		r.outdate(func(context.Context) error { return errBroken })
		require.ErrorContains(t, updateComponents(r.Steps, r.ctx), "upgrade of kubevirt failed")
		assert.Equal(t, "kubevirt failed 2 error in /persist/kubelog/upgrade-component.log", r.ran(report)[2])
		assert.Equal(t, 1, r.d.Number(device.AppliedVersion))

		r.outdate(succeeds)
		assert.Empty(t, r.do(updateComponents))
		assert.Contains(t, r.Degraded()[0], "upgrade of kubevirt failed")
		r.pass(jobPause)
		r.do(updateComponents)
		assert.Equal(t, 2, r.d.Number(device.AppliedVersion))
		assert.Empty(t, r.Degraded())
	})
}

func TestComponentUpdate_WaitsForReadiness(t *testing.T) {
	withInstalled(t, func(r *rig) {
		r.outdate(succeeds)
		r.onRun = func(_ context.Context, line string) error {
			return map[bool]error{true: errBroken}[strings.HasSuffix(line, "cdi --check-comp-ready")]
		}
		require.ErrorContains(t, updateComponents(r.Steps, r.ctx), "after 10m0s for cdi to be ready")
		assert.Equal(t, 1, r.d.Number(device.AppliedVersion))
	})
}

func TestComponentUpdate_AStepThatKeepsFailingIsGivenUp(t *testing.T) {
	withInstalled(t, func(r *rig) {
		r.brokenAt = 1
		for range jobTries {
			assert.False(t, r.update.observe(r.clock).GivenUp)
			require.ErrorIs(t, r.UpdateComponent(r.ctx, "cdi"), errBroken)
		}
		assert.True(t, r.update.observe(r.clock).GivenUp)
	})
}

func TestComponentUpdate_ThatIsDueAgainAtOnceHasToWait(t *testing.T) {
	withInstalled(t, func(r *rig) {
		r.outdate(succeeds)
		r.do(updateComponents)
		r.outdate(succeeds)
		assert.Empty(t, r.do(updateComponents))
		r.Hurry()
		assert.NotEmpty(t, r.do(updateComponents))
	})
}

func TestComponentUpdate_EndsAnUpdateThatFinishedByItself(t *testing.T) {
	const kubevirt, longhorn, inProgress, failed, completed = 4, 6, 3, 4, 5
	for _, last := range [][2]int{{kubevirt, inProgress}, {kubevirt, failed}, {kubevirt, completed}, {longhorn, failed}} {
		withInstalled(t, func(r *rig) {
			r.write(string(device.AppliedVersion), "2\n")
			r.write(pillar.UpdateStatusTopic, fmt.Sprintf(`{"Component": %d, "Status": %d}`, last[0], last[1]))
			r.effects, r.onCall = nil, func(actionstest.Call) error { return errBroken }
			require.ErrorIs(t, r.CheckComponents(r.ctx), errBroken)
			assert.Empty(t, r.effects, "it is not known to have finished")

			r.onCall = nil
			r.do((*Steps).CheckComponents)
			assert.Equal(t, []string{"longhorn completed 2"}, r.ran(report), last)

			r.write(pillar.UpdateStatusTopic, fmt.Sprintf(`{"Component": %d, "Status": %d}`, longhorn, completed))
			assert.Empty(t, r.do((*Steps).CheckComponents))
		})
	}
}
