package maintenance

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/kube"
)

// withNode gives a test a node in the boot "now", whose sentinel exists.
func withNode(t *testing.T, test func(context.Context, *Steps, *actionstest.Kubernetes)) {
	actionstest.Run(t, func(ctx context.Context, clock *actionstest.Clock) {
		api := &actionstest.Kubernetes{}
		s := &Steps{Device: &device.Device{
			Host:     actions.Host{FS: actionstest.NewFS(clock, actionstest.NewDisk()), Clock: clock, Kubernetes: api, Changes: &actions.Signal{}},
			Settings: actions.DefaultSettings(),
		}}
		s.SetIdentity(device.Identity{Node: "n1"})
		require.NoError(t, files.Write(s.FS, "/proc/sys/kernel/random/boot_id", []byte("now\n"), 0o644))
		require.NoError(t, files.Write(s.FS, s.Settings.Maintenance.Sentinel, nil, 0o644))
		test(ctx, s, api)
	})
}

func approvedNode(request, state, readyIn string) string {
	return fmt.Sprintf(`{"metadata":{"annotations":{%q:%q,%q:"true"},"labels":{%q:%q}},
		"status":{"nodeInfo":{"bootID":%q},"conditions":[{"type":"Ready","status":"True"}]}}`, requestKey, request, approvalKey, stateLabel, state, readyIn)
}

func TestRequest_NeedsTheSettingAndAFile(t *testing.T) {
	withNode(t, func(_ context.Context, s *Steps, _ *actionstest.Kubernetes) {
		assert.Zero(t, s.Request())
		s.Settings.Maintenance.Reboot = true
		assert.Equal(t, actions.RebootRequest{Enabled: true, Needed: true}, s.Request())
		s.Settings.Maintenance.Sentinel = "/run"
		assert.Equal(t, actions.RebootRequest{Enabled: true}, s.Request())
	})
}

func TestRequestReboot_TakesOnlyAnApprovalForThisBoot(t *testing.T) {
	for name, c := range map[string]struct {
		request, state string
		approved       bool
	}{
		"this boot":          {"now", inMaintenance, true},
		"an earlier boot":    {"before", inMaintenance, false},
		"a detached profile": {"now", "operational", false},
	} {
		withNode(t, func(ctx context.Context, s *Steps, api *actionstest.Kubernetes) {
			s.Settings.Maintenance.Reboot = true
			require.NoError(t, api.Put(s.node(), approvedNode(c.request, c.state, "now")))
			asking, stop := actions.WithTimeout(ctx, s.Clock, time.Hour)
			defer stop()
			s.Clock.Go(func() { assert.Error(t, s.RequestReboot(asking)) })

			require.NoError(t, actions.Sleep(ctx, s.Clock, time.Second))
			assert.Equal(t, c.approved, s.Request().Approved, name)
			node, err := kube.Get[kube.Node](ctx, api, s.node())
			require.NoError(t, err)
			assert.Equal(t, "now", node.Annotations[requestKey], name)
			assert.Equal(t, c.approved, node.Annotations[approvalKey] != "", name)

			require.NoError(t, actions.Sleep(ctx, s.Clock, time.Hour))
			assert.False(t, s.Request().Approved, "an approval that nothing watches any more")
		})
	}
}

func TestReleaseReboot_IgnoresAReadyFromBeforeTheReboot(t *testing.T) {
	withNode(t, func(ctx context.Context, s *Steps, api *actionstest.Kubernetes) {
		for readyIn, left := range map[string]int{"before": 2, "now": 0} {
			require.NoError(t, api.Put(s.node(), approvedNode("before", inMaintenance, readyIn)))
			limited, stop := actions.WithTimeout(ctx, s.Clock, time.Minute)
			assert.Equal(t, left == 0, s.ReleaseReboot(limited) == nil)
			stop()
			node, err := kube.Get[kube.Node](ctx, api, s.node())
			require.NoError(t, err)
			assert.Len(t, node.Annotations, left)
		}
	})
}
