package addons

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
	"github.com/nodefsm/nodefsm/actions/kube"
)

// loseSettings leaves what a mistake in the configuration does, and gives each chore some work.
func (r *rig) loseSettings() {
	r.d.Settings.Unknown, r.d.Settings.AddOns = true, actions.AddOns{}
	r.images, r.proxy = nil, true
	r.bootImageDone.Store(false)
	r.write(nsmounterSource, "program")
	r.addPod("longhorn-system/plugin", nodeName, `"app": "longhorn-csi-plugin"`)
	r.put(longhornRef(longhornNodeKind, nodeName), `{"spec": {"name": null}}`)
	r.put(kube.NodeRef(nodeName), `{"metadata": {"labels": {"`+diskLabel+`": null}}}`)
	r.write(string(device.LabelsDone), "")
}

func upkeep() map[string]step {
	return map[string]step{
		"boot-image": (*Steps).KeepBootImage, "nsmounter": (*Steps).KeepNsmounter, "cdi-proxy": (*Steps).KeepCDIProxy,
		"longhorn-repair": (*Steps).RepairLonghorn, "node-labels": (*Steps).KeepNodeLabels,
	}
}

func TestUnknownSettings_WhatIsInstalledIsKept(t *testing.T) {
	for name, chore := range upkeep() {
		for _, works := range []bool{true, false} {
			withInstalled(t, func(r *rig) {
				if !works {
					r.remove(string(device.KubeVirtDone), string(device.LonghornDone))
					r.write(string(device.AddOnsMissing), "cdi\nlonghorn\n")
				}
				r.loseSettings()
				assert.NotEmpty(t, r.do(chore), name)
			})
		}
	}
}

func TestUnknownSettings_NothingElseIsInstalled(t *testing.T) {
	withRig(t, func(r *rig) {
		r.d.Settings.AddOns = actions.AddOns{}
		r.install()
		r.loseSettings()
		for name, chore := range upkeep() {
			assert.Empty(t, r.do(chore), name)
		}
	})
}

func TestUnknownSettings_AMissingAddOnStillShows(t *testing.T) {
	withRig(t, func(r *rig) {
		r.write(string(device.AddOnsMissing), "boot-image\nkubevirt\nlonghorn\ndescheduler\n")
		want := r.Degraded()
		r.loseSettings()
		assert.Len(t, want, 4)
		assert.Equal(t, want, r.Degraded())
		assert.Empty(t, r.do(each((*Steps).ApplyAddOn, "kubevirt", "cdi", "longhorn")...))
	})
}
