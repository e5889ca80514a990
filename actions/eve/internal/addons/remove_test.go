package addons

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
	"github.com/nodefsm/nodefsm/actions/kube"
)

func removing() []step {
	return slices.Insert(each((*Steps).RemoveAddOn, "descheduler", "longhorn", "cdi", "kubevirt", "multus"), 1, (*Steps).UninstallLonghorn)
}

func uninstallJob() actions.Ref { return longhornRef(kube.Job, "longhorn-uninstall") }

// endJobWith gives Longhorn's uninstall job a status as soon as it is applied.
func (r *rig) endJobWith(status string) {
	r.onCall = func(c actionstest.Call) error {
		if c.Verb == "apply" && c.Ref == uninstallJob() {
			r.put(c.Ref, `{"status": `+status+`}`)
		}
		return nil
	}
}

// hookKubeVirt leaves what virt-operator would.
func (r *rig) hookKubeVirt() {
	r.put(kubeVirt().object, `{"metadata": {"finalizers": ["foregroundDeleteKubeVirt"]}}`)
	r.put(named(kube.APIService, "v1.subresources.kubevirt.io"), `{"spec": {"service": {"namespace": "kubevirt"}}}`)
	r.put(named(kube.ValidatingWebhook, "virt-any"), `{"webhooks": [{"clientConfig": {"service": {"namespace": "kubevirt"}}}]}`)
	r.put(r.nodeRef(), `{"metadata": {"labels": {"cpu-model.node.kubevirt.io/x": "true"}}}`)
}

func (r *rig) assertKubeVirtGone() {
	for _, ref := range r.api.Refs() {
		assert.NotRegexp(r.t, `kubevirt/| kubevirt|virt-|subresources`, ref.String())
	}
	assert.NotContains(r.t, r.field(r.nodeRef(), "metadata", "labels"), "kubevirt.io")
}

func TestRemoval_LeavesABaseNode(t *testing.T) {
	withInstalled(t, func(r *rig) {
		others := []actions.Ref{named(classKind, "local-path"), named(kube.APIService, "v1beta1.metrics.k8s.io")}
		for _, ref := range append(others, named(classKind, "lh-sc-rep1"), device.AddonRef("storage-classes")) {
			r.put(ref, `{}`)
		}
		r.do((*Steps).KeepStorageManifests)
		r.endJobWith(`{"succeeded": 1}`)
		for _, s := range removing() {
			assert.False(t, r.d.InBaseMode())
			r.do(s, s)
		}
		assert.ElementsMatch(t, append(others, r.nodeRef(), namespaceRef(systemNamespace), namespaceRef(appNamespace), named(roleKind, "debugging")), r.api.Refs())
		assert.Empty(t, r.text(deployed(storageClassesFile))+r.text(deployed(longhornSettingsFile)))
		assert.True(t, r.d.Has(device.BaseMode) && r.d.Has(device.StorageRemoved))
		assert.Empty(t, r.deeds)
	})
}

func TestRemoval_ChangesEachMarkerFirst(t *testing.T) {
	withInstalled(t, func(r *rig) {
		r.endJobWith(`{"succeeded": 1}`)
		finishJob := r.onCall
		cleared := []device.Marker{device.BaseMode, device.LonghornDone, device.LonghornDone, device.KubeVirtDone, device.KubeVirtDone, device.MultusDone}
		for i, s := range removing() {
			r.onCall = func(c actionstest.Call) error {
				assert.True(t, r.fs.Durable(string(device.ClusterMode)) && !r.d.Has(cleared[i]), "step %d: %v", i, c)
				return finishJob(c)
			}
			r.do(s)
		}
	})
}

func TestRemoval_Resumes(t *testing.T) {
	checkResumable(t, func(r *rig) {
		r.install()
		r.hookKubeVirt()
		r.drop(kubeVirt().operator)
		r.endJobWith(`{"succeeded": 1}`)
	}, removing()...)
}

func TestRemoval_OfWhatWasNeverInstalled(t *testing.T) {
	withRig(t, func(r *rig) {
		r.published = nil
		r.remove(kubeVirtOperatorFile, deschedulerJobFile)
		r.do(removing()...)
		assert.True(t, r.d.InBaseMode())
		assert.Zero(t, r.clock.Uptime())
	})
}

func TestUninstallLonghorn_GoesOnWithoutItsJob(t *testing.T) {
	for cause, c := range map[string]struct {
		prepare func(*rig)
		took    time.Duration
	}{
		"longhorn-uninstall failed":    {func(r *rig) { r.endJobWith(`{"conditions": [{"type": "Failed", "status": "True"}]}`) }, 0},
		"longhorn-uninstall to finish": {func(*rig) {}, uninstallLimit},
		"uninstall.yaml: no route":     {func(r *rig) { r.published = nil }, operatorLimit},
	} {
		withInstalled(t, func(r *rig) {
			c.prepare(r)
			r.do((*Steps).UninstallLonghorn, (*Steps).RemoveLonghorn)
			assert.False(t, r.has(namespaceRef(longhornNamespace)))
			assert.InDelta(t, c.took, r.clock.Uptime(), float64(5*time.Second))
			assert.Regexp(t, "^RemovalForced: .*"+cause, r.deeds[0])
		})
	}
}

func TestUninstallLonghorn_RunsAFailedJobAgainBeforeAnyForce(t *testing.T) {
	for failures, forced := range []bool{false, false, false, true} {
		withInstalled(t, func(r *rig) {
			runs := 0
			r.onCall = func(c actionstest.Call) error {
				if c.Verb != "apply" || c.Ref != uninstallJob() {
					return nil
				}
				status := `{"succeeded": 1}`
				if runs++; runs <= failures {
					status = `{"conditions": [{"type": "Failed", "status": "True"}]}`
				}
				return r.api.Put(c.Ref, `{"status": `+status+`}`)
			}
			r.do((*Steps).UninstallLonghorn)
			assert.Equal(t, min(failures+1, uninstallTries), runs)
			assert.Equal(t, forced, len(r.deeds) > 0, "after %d failures", failures)
		})
	}
}

func TestUninstallLonghorn_OneRefusedRequestIsNoReasonForForce(t *testing.T) {
	withInstalled(t, func(r *rig) {
		require.NoError(t, r.api.Put(uninstallJob(), `{"status": {"conditions": [{"type": "Failed", "status": "True"}]}}`))
		refused := false
		r.onCall = func(c actionstest.Call) error {
			switch {
			case c.Verb == "delete" && !refused:
				refused = true
				return assert.AnError
			case c.Verb == "apply" && c.Ref == uninstallJob():
				return r.api.Put(c.Ref, `{"status": {"succeeded": 1}}`)
			}
			return nil
		}
		r.do((*Steps).UninstallLonghorn)
		assert.True(t, refused)
		assert.Empty(t, r.deeds)
	})
}

func TestUninstallLonghorn_DoesNotGoOnForWantOfAnAPI(t *testing.T) {
	withInstalled(t, func(r *rig) {
		r.after(time.Minute, func() { r.brokenAt = 1 })
		require.ErrorIs(t, r.UninstallLonghorn(r.ctx), kube.ErrOverdue)
	})
}

func TestRemoveCDI_Offline(t *testing.T) {
	for _, kept := range []bool{true, false} {
		withInstalled(t, func(r *rig) {
			if r.published = nil; !kept {
				r.remove(keptDir)
			}
			r.do((*Steps).RemoveCDI)
			assert.False(t, r.has(namespaceRef(cdiNamespace)) || r.has(cdi().object))
			assert.Equal(t, !kept, r.has(named(roleKind, "cdi-operator")))
		})
	}
}

func TestRemoveKubeVirt_TheOperatorOutlivesItsObject(t *testing.T) {
	withInstalled(t, func(r *rig) {
		r.hookKubeVirt()
		r.after(time.Minute, func() {
			assert.True(t, r.has(kubeVirt().operator))
			assert.NotEqual(t, "null", r.field(kubeVirt().object, "metadata", "deletionTimestamp"))
			r.drop(kubeVirt().object)
		})
		assert.NotContains(t, r.do((*Steps).RemoveKubeVirt), "patch "+kubeVirt().object.String())
		assert.Equal(t, time.Minute, r.clock.Uptime())
		r.assertKubeVirtGone()
	})
}

func TestRemoveKubeVirt_WithoutItsOperator(t *testing.T) {
	withInstalled(t, func(r *rig) {
		r.hookKubeVirt()
		require.NoError(t, r.api.Delete(r.ctx, namespaceRef(kubeVirtNamespace)))
		require.True(t, r.has(kubeVirt().object) && !r.has(kubeVirt().operator))
		r.do((*Steps).RemoveKubeVirt)
		assert.Less(t, r.clock.Uptime(), 5*time.Second)
		r.assertKubeVirtGone()
	})
}

func TestRemoveKubeVirt_PastAWebhookThatRefuses(t *testing.T) {
	withInstalled(t, func(r *rig) {
		r.hookKubeVirt()
		r.onCall = func(c actionstest.Call) error {
			if c.Writes() && c.Ref == kubeVirt().object && r.has(named(kube.ValidatingWebhook, "virt-any")) {
				return errors.New("no endpoints")
			}
			return nil
		}
		r.do((*Steps).RemoveKubeVirt)
		assert.Contains(t, r.waits, "Deployment kubevirt/virt-operator to remove KubeVirt kubevirt/kubevirt (no endpoints)")
		r.assertKubeVirtGone()
	})
}

func TestRemoveKubeVirt_NamesWhatWillNotGo(t *testing.T) {
	withInstalled(t, func(r *rig) {
		r.put(named(kube.ConfigMap, "kubevirt/theirs"), `{"metadata": {"finalizers": ["example.com/hold"]}}`)
		r.do((*Steps).RemoveKubeVirt)
		assert.InDelta(t, purgeLimit, r.clock.Uptime(), float64(5*time.Second))
		assert.Contains(t, r.waits, "Namespace kubevirt to go")
		assert.Len(t, r.deeds, 1)
	})
}
