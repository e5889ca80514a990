//go:build linux

package cli

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/actionstest"
)

// finding returns the doctor's worst finding of one check, and its exit status.
func (r *rig) finding(check actions.Check) (actions.Finding, int) {
	got := r.run("noderunner doctor --json")
	findings := decode[[]actions.Finding](r.t, got.out)
	for _, verdict := range []actions.Verdict{actions.Failed, actions.Warned, actions.Passed, actions.Skipped} {
		if i := slices.IndexFunc(findings, func(f actions.Finding) bool { return f.Check == check && f.Verdict == verdict }); i >= 0 {
			return findings[i], got.status
		}
	}
	require.Fail(r.t, "the doctor lacks the check "+string(check), got.out)
	return actions.Finding{}, 0
}

func (r *rig) metrics() []string {
	reply := httptest.NewRecorder()
	r.daemon.metrics.Handler(r.daemon.node.Status).ServeHTTP(reply, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	return strings.Split(reply.Body.String(), "\n")
}

func TestStatus_AServiceThatIsDownHasNoPID(t *testing.T) {
	withRig(t, func(r *rig) {
		r.start()
		r.ok("noderunner k3s stop")
		status := decode[struct {
			Services map[string]struct{ PID *int }
		}](t, r.ok("noderunner status --json"))
		assert.Nil(t, status.Services["k3s"].PID)
		assert.Nil(t, status.Services["vnc"].PID)
		assert.Equal(t, new(412), status.Services["containerd"].PID)
	})
}

func TestDoctor_FailsOnceAFirstBootIsPastItsDeadline(t *testing.T) {
	withRig(t, func(r *rig) {
		r.furnish()
		r.firstBootDoes(func(ctx context.Context) error {
			actions.Waiting(ctx, "the Node to be Ready")
			return actions.Sleep(ctx, r.clock, actions.Forever)
		})
		r.start()
		r.pass(10 * time.Minute)
		r.ok("noderunner doctor")

		r.pass(10 * time.Minute)
		f, status := r.finding("runner")
		assert.Equal(t, actions.Failed, f.Verdict)
		assert.Contains(t, f.Detail, "the Node to be Ready")
		assert.Equal(t, 1, status)
		assert.Contains(t, r.metrics(), "nodefsm_overdue 1")
	})
}

func TestDoctor_FailsOnAFirstBootThatCannotDownload(t *testing.T) {
	withRig(t, func(r *rig) {
		r.furnish()
		r.remove("/var/lib", savedDir)
		r.start()
		r.pass(time.Minute)
		f, _ := r.finding("runner")
		assert.Equal(t, actions.Failed, f.Verdict)
		assert.Contains(t, f.Detail, "cannot download")
	})
}

func TestDoctor_FailsInACrashLoopAndNotAfterOneCrash(t *testing.T) {
	withRig(t, func(r *rig) {
		r.furnish()
		r.start()
		require.NoError(t, r.daemons["k3s"].Kill())
		r.pass(time.Second)
		r.ok("noderunner doctor")

		r.api.Hook = func(actionstest.Call) error { return errors.New("connection refused") }
		for range 3 {
			require.NoError(t, r.daemons["k3s"].Kill())
			r.pass(30 * time.Second)
		}
		f, status := r.finding("runner")
		assert.Equal(t, actions.Failed, f.Verdict)
		assert.Contains(t, f.Detail, "crash loop")
		assert.Equal(t, 1, status)

		r.api.Hook = nil
		r.pass(2 * time.Minute)
		r.ok("noderunner doctor")
	})
}

func TestHold_IsHistoryAndAMetricAndNoFailure(t *testing.T) {
	for name, c := range map[string]struct {
		hold, release func(*rig)
		words         string
	}{
		"k3s-stop": {func(r *rig) { r.ok("k3s-stop") }, func(r *rig) { r.ok("k3s-start") }, "an operator to start k3s"},
		"breakpoint": {
			func(r *rig) { r.touch("/persist/k3s/wait_containerd") }, func(r *rig) { r.remove("/persist/k3s/wait_containerd") }, "wait_containerd",
		},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, func(r *rig) {
				r.furnish()
				r.start()
				c.hold(r)
				r.pass(time.Hour)
				assert.Regexp(t, `12:00:1\d +held in running: waiting for .*`+c.words, r.ok("noderunner history"))
				assert.Contains(t, r.metrics(), "nodefsm_held 1")
				r.ok("noderunner doctor")

				c.release(r)
				r.pass(time.Minute)
				assert.Regexp(t, `13:00:1\d +no longer held\n`, r.ok("noderunner history"))
				assert.Contains(t, r.metrics(), "nodefsm_held 0")
			})
		})
	}
}

func TestBundle_HasNodesAndTheAddOnsObjectsWithoutTheirSecrets(t *testing.T) {
	const pod = `{"volumes": [{"name": "v", "flexVolume": {"options": {"login": "PlantedOption"}}}], "containers": [{"name": "main", "image": "longhorn-manager:v1.9.1",
		"command": ["PlantedCommand"], "args": ["PlantedArgument"], "env": [{"name": "LOGIN", "value": "PlantedValue"}],
		"livenessProbe": {"httpGet": {"httpHeaders": [{"name": "Authorization", "value": "PlantedHeader"}]}}}]}`
	const annotated = `"metadata": {"annotations": {"k3s.io/node-args": "PlantedAnnotation"}}`
	withRig(t, func(r *rig) {
		r.start()
		for ref, object := range map[actions.Ref]string{
			{Kind: "v1/Node", Name: "edge-2"}:                                          `{` + annotated + `, "status": {"conditions": [{"type": "Ready", "status": "False", "reason": "KubeletNotReady"}]}}`,
			{Kind: "apps/v1/DaemonSet", Namespace: "longhorn-system", Name: "manager"}: `{` + annotated + `, "spec": {"template": {"spec": ` + pod + `}}}`,
			{Kind: "apps/v1/Deployment", Namespace: "kubevirt", Name: "virt-operator"}: `{"status": {"unavailableReplicas": 2}}`,
			{Kind: "v1/Pod", Namespace: "longhorn-system", Name: "manager-x"}: `{"spec": ` + pod + `, "status": {"containerStatuses": [{"restartCount": 7,
				"state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": {"terminated": {"exitCode": 3, "message": "PlantedLastWords"}}}]}}`,
			{Kind: "v1/Event", Namespace: "cdi", Name: "e"}:          `{"reason": "Failed", "message": "cannot pull from https://me:PlantedPassword@registry/cdi"}`,
			{Kind: "v1/Secret", Namespace: "kube-system", Name: "s"}: `{"stringData": {"a": "PlantedSecret"}}`,
			{Kind: "v1/Pod", Namespace: "eve-kube-app", Name: "app"}: `{"spec": {"containers": [{"image": "PlantedApplication"}]}}`,
		} {
			require.NoError(t, r.api.Put(ref, object))
		}
		_, texts := r.unpack()
		for name, text := range texts {
			assert.NotContains(t, text, "Planted", name)
		}
		for name, want := range map[string]string{
			"nodes.json": "KubeletNotReady", "longhorn-system/daemonsets.json": "longhorn-manager:v1.9.1", "kubevirt/deployments.json": `"unavailableReplicas": 2`,
			"longhorn-system/pods.json": "CrashLoopBackOff", "cdi/events.json": "cannot pull from",
		} {
			assert.Contains(t, texts["kubernetes/"+name], want, name)
		}

		r.api.Hook = func(actionstest.Call) error { return errors.New("connection refused") }
		_, texts = r.unpack()
		assert.Contains(t, texts["INDEX.txt"], "connection refused")
	})
}
