package addons

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
	"github.com/nodefsm/nodefsm/actions/kube"
)

const listFile = "/etc/expected_versions.yaml"

func runs(image string) string {
	return `spec: {template: {spec: {containers: [{image: "` + image + `"}]}}}`
}

// ship gives the image an operator of KubeVirt, and restarts the runner on it.
func (r *rig) ship(version, list string) {
	r.write(kubeVirtOperatorFile, doc(kube.Namespace, kubeVirtNamespace)+doc(kube.Deployment, "kubevirt/virt-operator", runs("virt-operator:"+version)))
	r.write(listFile, list)
	r.published[string(release(r.d.Settings.URLs.KubeVirt, version, "kubevirt-cr.yaml"))] = doc(kubeVirt().object.Kind, "kubevirt/kubevirt")
	restarted := &device.Device{Host: r.d.Host, Recall: r, Settings: r.d.Settings, Log: r.d.Log}
	restarted.SetIdentity(r.d.Identity())
	r.Steps = New(restarted)
}

func (r *rig) version(workload actions.Ref) string {
	w, _ := kube.Get[kube.Workload](r.ctx, &r.api, workload)
	return w.Version()
}

func TestVersions_TheImageDecidesUnlessTheyAreSet(t *testing.T) {
	const stale, current = "kubevirt: v1.1.0-dirty\ncdi: v1.50.0\nlonghorn: v1.6.3\n", "\uFEFFkubevirt: \"v1.7.3\"\r\ncdi: v1.60.0\r\nlonghorn: v1.10.0\r\n"
	withRig(t, func(r *rig) {
		r.d.Settings.Versions.K3s = ""
		r.ship("v1.6.0", stale)
		assert.Equal(t, actions.Versions{KubeVirt: "v1.6.0", CDI: "v1.57.1", Longhorn: "v1.9.1", Components: 2}, r.d.Versions())

		r.write("/etc/lh-cfg-v1.10.0.yaml", "")
		r.ship("v1.7.3", current)
		assert.Equal(t, actions.Versions{KubeVirt: "v1.7.3", CDI: "v1.60.0", Longhorn: "v1.10.0", Components: 3}, r.d.Versions())

		r.d.Settings.Versions = actions.Versions{KubeVirt: "v1.7.0", CDI: "v1.58.0", Longhorn: "v1.9.1", Components: 7}
		assert.Equal(t, r.d.Settings.Versions, r.d.Versions())
		assert.Equal(t, "v1.9.1", r.longhornVersion())
	})
}

func TestVersions_TheOperatorsVariableGoesBeforeItsTag(t *testing.T) {
	withRig(t, func(r *rig) {
		r.write(kubeVirtOperatorFile, doc(kube.Deployment, "kubevirt/virt-operator",
			`spec: {template: {spec: {containers: [{image: "operator@sha256:00", env: [{name: KUBEVIRT_VERSION, value: v1.8.1}]}]}}}`))
		assert.Equal(t, "v1.8.1", r.d.Versions().KubeVirt)
	})
}

func TestComponentUpdate_AStaleListDoesNotHoldKubeVirtBack(t *testing.T) {
	const stale = "kubevirt: v1.1.0-dirty\nlonghorn: v1.6.3\n"
	withRig(t, func(r *rig) {
		r.ship("v1.5.0", stale)
		r.install()
		r.write(string(device.AppliedVersion), "2\n")
		r.ship("v1.6.0", stale)
		r.do(updateComponents)
		assert.Equal(t, "v1.6.0", r.version(kubeVirt().operator))
		assert.Equal(t, "3", r.field(kubeVirt().operator, "spec", "replicas"))
		assert.NotContains(t, strings.Join(r.effects, "\n"), "--upgrade", "that updater would fetch upstream's operator")
		assert.Contains(t, r.text(versionsFile), "longhorn: v1.9.1\n")
	})
}

func TestComponentUpdate_ALowerSettingHoldsKubeVirt(t *testing.T) {
	withRig(t, func(r *rig) {
		r.d.Settings.Versions.KubeVirt = "v1.6.0"
		r.ship("v1.6.0", "")
		r.install()
		r.write(string(device.AppliedVersion), "1\n")
		r.ship("v1.7.3", "")
		r.do(updateComponents)
		assert.Equal(t, "v1.6.0", r.version(kubeVirt().operator))
		assert.NotContains(t, strings.Join(r.effects, "\n"), "--component kubevirt")
	})
}

func TestComponentUpdate_AnUpgradeThatChangesNothingHasFailed(t *testing.T) {
	withInstalled(t, func(r *rig) {
		r.write(string(device.AppliedVersion), "2\n")
		r.put(longhornRef(kube.DaemonSet, longhornManager), `{"spec": {"template": {"spec": {"containers": [{"image": "manager:v1.6.3"}]}}}}`)
		ctx, cancel := actions.WithTimeout(r.ctx, r.clock, 30*time.Minute) // as its state's deadline does
		defer cancel()
		require.ErrorIs(t, updateComponents(r.Steps, ctx), context.DeadlineExceeded)
		r.do((*Steps).PostponeComponentUpdate)
		assert.Contains(t, r.ran(report), "longhorn failed 2 error in "+updaterLog)
	})
}

func TestRewire_ConfiguresANewerMultusAndLeavesItsVersion(t *testing.T) {
	withRig(t, func(r *rig) {
		r.write(multusFile, doc(kube.ConfigMap, "kube-system/multus-cni-config", "data: {conf: IPAddressReplaceMe}")+
			doc(kube.DaemonSet, "kube-system/kube-multus-ds", runs("multus:v3.9.3")))
		r.install()
		r.put(multusDaemonSet(), `{"spec": {"template": {"spec": {"containers": [{"image": "multus:v4.0.0"}]}}}}`)
		standalone := r.multusPods()
		r.join(actions.ReplicatedCluster)
		r.do((*Steps).Rewire)
		assert.Equal(t, "v4.0.0", r.version(multusDaemonSet()))
		assert.Equal(t, `"192.0.2.0/28"`, r.field(named(kube.ConfigMap, "kube-system/multus-cni-config"), "data", "conf"))
		assert.NotEqual(t, standalone, r.multusPods())
	})
}

func TestKeepKubeVIP_FollowsANewerImageButNoOlderOne(t *testing.T) {
	withRig(t, func(r *rig) {
		for _, c := range [][3]string{
			{"v0.8.9", "192.0.2.32/28", "v0.8.9"}, {"v1.1.0", "192.0.2.32/28", "v1.1.0"}, {"v0.8.9", "192.0.2.32/28", "v1.1.0"}, {"v0.8.9", "192.0.2.48/28", "v1.1.0"},
		} {
			shipped, prefix, want := c[0], c[1], c[2]
			r.write(kubeVIPPodsFile, doc(kube.DaemonSet, "kube-system/kube-vip-ds", runs("kube-vip:"+shipped)))
			r.join(actions.BaseCluster, balancing(prefix))
			r.do((*Steps).KeepKubeVIP)
			assert.Equal(t, want, r.version(named(kube.DaemonSet, "kube-system/kube-vip-ds")), c)
			assert.Equal(t, `"`+prefix+`"`, r.field(named(kube.ConfigMap, "kube-system/kubevip"), "data", "cidr-global"), c)
		}
	})
}

func TestRefresh_LimitsTheDebugUserBeforeItGrants(t *testing.T) {
	const policyKind = actions.Kind("admissionregistration.k8s.io/v1/ValidatingAdmissionPolicy")
	withInstalled(t, func(r *rig) {
		r.write(debugRolesFile, doc(roleKind, "exec")+doc(policyKind, "deny"))
		assert.Equal(t, []string{
			"apply ValidatingAdmissionPolicy deny", "apply ClusterRole exec", "apply ClusterRole descheduler", "apply ConfigMap kube-system/descheduler-policy",
		}, r.do((*Steps).RefreshAddOns))
	})
}

func TestPulls_ALayerThatStartsOverIsNoProgress(t *testing.T) {
	withRig(t, func(r *rig) {
		require.NoError(t, r.following(r.ctx, "an image", func(context.Context) error {
			for minute := range 30 {
				r.write(ingestDir+"/layer/data", strings.Repeat("x", minute%10))
				r.pass(time.Minute)
			}
			return nil
		}))
		assert.InDelta(t, 9.5, r.progressedAt.Minutes(), 1)
	})
}
