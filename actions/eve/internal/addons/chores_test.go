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
	"github.com/nodefsm/nodefsm/actions/eve/internal/pillar"
	"github.com/nodefsm/nodefsm/actions/kube"
)

func chores() []step {
	return []step{
		(*Steps).KeepNodeLabels, (*Steps).InstallMultus, (*Steps).KeepDebugUser, (*Steps).KeepBootImage, (*Steps).ImportImages,
		(*Steps).KeepFeatureGates, (*Steps).KeepCDIProxy, (*Steps).RepairLonghorn, (*Steps).KeepNsmounter, (*Steps).KeepStorageManifests,
		(*Steps).KeepSRIOV, (*Steps).KeepRegistration, (*Steps).KeepKubeVIP, breakTie,
		updateComponents, inTurn(each((*Steps).TendAddOn, "descheduler")), (*Steps).KeepAddOns,
	}
}

func balancing(prefix string) func(*pillar.Join) {
	return func(j *pillar.Join) { j.LoadBalancer = pillar.LoadBalancer{Interface: "eth1", IPPrefix: prefix} }
}

// giveEveryChoreWork installs the add-ons on a node of a later release.
func (r *rig) giveEveryChoreWork() {
	r.install()
	r.proxy = true
	r.write("/images/a.tar", dockerArchive("a:1"))
	r.write(sriovProgram, "program")
	r.write(sriovFile, "plugin")
	r.write("/sys/bus/pci/devices/0000:01:00.0/sriov_numvfs", "0")
	r.write(actions.RegistrationFile, "registration")
	r.addPod("longhorn-system/csi-1", nodeName, `"app": "longhorn-csi-plugin"`)
}

func TestChores_AnIdleNodeIsLeftAlone(t *testing.T) {
	for name, enter := range map[string]func(*rig){
		"standalone":  func(*rig) {},
		"replicated":  func(r *rig) { r.join(actions.ReplicatedCluster, balancing("192.0.2.32/28")) },
		"unspecified": func(r *rig) { r.join(actions.UnspecifiedCluster) },
		"tie-breaker": (*rig).joinAsTieBreaker,
		"base": func(r *rig) {
			r.do(removing()...)
			r.join(actions.BaseCluster)
		},
	} {
		withRig(t, func(r *rig) {
			r.giveEveryChoreWork()
			enter(r)
			assert.NotEmpty(t, r.do(chores()...), name)
			r.pass(time.Hour)
			assert.Empty(t, r.do(chores()...), name)
		})
	}
}

func TestChores_Resume(t *testing.T) {
	checkResumable(t, func(r *rig) {
		r.giveEveryChoreWork()
		r.join(actions.ReplicatedCluster, balancing("192.0.2.32/28"))
	}, chores()...)
}

func TestKeepNodeLabels_OverwritesOnlyTheUUID(t *testing.T) {
	withRig(t, func(r *rig) {
		r.put(r.nodeRef(), `{"metadata": {"labels": {"node-uuid": "other", "`+diskLabel+`": "true"}, "annotations": {"`+diskAnnotation+`": "[]"}}}`)
		r.do((*Steps).KeepNodeLabels)
		assert.JSONEq(t, `{"node-uuid": "`+deviceUUID+`", "`+diskLabel+`": "true"}`, r.field(r.nodeRef(), "metadata", "labels"))
		assert.Equal(t, `"[]"`, r.field(r.nodeRef(), "metadata", "annotations", diskAnnotation))
		assert.True(t, r.d.Has(device.LabelsDone))
	})
}

func TestKeepFeatureGates_PatchesTheListAlone(t *testing.T) {
	withInstalled(t, func(r *rig) {
		r.put(kubeVirt().object, `{"spec": {"configuration": {"permittedHostDevices": {"usb": [1]}, "developerConfiguration": {"featureGates": ["GPU"]}}}}`)
		r.do((*Steps).KeepFeatureGates)
		assert.JSONEq(t, `{"permittedHostDevices": {"usb": [1]}, "developerConfiguration":
			{"featureGates": ["HostDisk", "Snapshot", "HostDevices", "GPU", "VideoConfig", "CPUManager"]}}`, r.field(kubeVirt().object, "spec", "configuration"))
		assert.True(t, r.d.Has(device.GatesMigrated))
	})
}

func TestKeepCDIProxy_OnlyIfPillarHasOne(t *testing.T) {
	withInstalled(t, func(r *rig) {
		assert.Empty(t, r.do((*Steps).KeepCDIProxy))
		r.proxy = true
		r.do((*Steps).KeepCDIProxy)
		assert.Equal(t, []string{"cni0 169.254.100.1/32"}, r.addresses)
		assert.Equal(t, `"http://169.254.100.1:5443"`, r.field(cdi().object, "spec", "config", "importProxy", "HTTPSProxy"))
	})
}

func TestRepairLonghorn_MakesItsNode(t *testing.T) {
	withInstalled(t, func(r *rig) {
		ref := longhornRef(longhornNodeKind, nodeName)
		r.drop(ref)
		assert.Empty(t, r.do((*Steps).RepairLonghorn), "Longhorn gets time to make its own")
		r.pass(nodePatience + time.Second)
		r.do((*Steps).RepairLonghorn)
		assert.JSONEq(t, `{"name": "`+nodeName+`", "allowScheduling": true, "evictionRequested": false, "tags": []}`, r.field(ref, "spec"))
	})
}

func TestRepairLonghorn_RestartsAnOverlookedEngine(t *testing.T) {
	for schedulable, want := range map[string][]string{
		"True":  {"delete Pod longhorn-system/engine-a", "delete Pod longhorn-system/manager-b"},
		"False": nil, "Unknown": nil,
	} {
		withInstalled(t, func(r *rig) {
			for _, node := range []string{"a", "b"} {
				r.addPod("longhorn-system/engine-"+node, "edge-"+node, `"longhorn.io/component": "engine-image"`)
				r.addPod("longhorn-system/manager-"+node, "edge-"+node, `"app": "longhorn-manager"`)
			}
			r.put(longhornRef(engineImageKind, "ei"), `{"status": {"nodeDeploymentMap": null}}`)
			r.put(longhornRef(longhornNodeKind, nodeName), `{"status": {"conditions": [{"type": "Schedulable", "status": "`+schedulable+`"}]}}`)
			assert.Empty(t, r.do((*Steps).RepairLonghorn), "Longhorn gets time to notice")
			r.pass(enginePatience + time.Second)
			assert.Equal(t, want, r.do((*Steps).RepairLonghorn, (*Steps).RepairLonghorn))
		})
	}
}

func TestKeepNsmounter_OncePerContainer(t *testing.T) {
	const exec = "k3s kubectl exec -i -n longhorn-system csi-a -c longhorn-csi-plugin --"
	withInstalled(t, func(r *rig) {
		pod := r.addPod("longhorn-system/csi-a", nodeName, `"app": "longhorn-csi-plugin"`)
		r.addPod("longhorn-system/csi-b", "edge-b", `"app": "longhorn-csi-plugin"`)
		r.onRun = func(_ context.Context, line string) error {
			return map[bool]error{true: errBroken}[strings.Contains(line, " test ")]
		}
		for _, restarts := range []string{"0", "1"} {
			r.put(pod, `{"status": {"containerStatuses": [{"restartCount": `+restarts+`}]}}`)
			assert.Len(t, r.do((*Steps).KeepNsmounter, (*Steps).KeepNsmounter), 3)
			assert.Equal(t, []string{"test -f " + nsmounterFlag, "tee " + nsmounterTarget, "touch " + nsmounterFlag}, r.ran(exec))
		}
	})
}

func TestKeepStorageManifests_ByClusterType(t *testing.T) {
	for _, c := range []struct {
		clusterType                   actions.ClusterType
		registered, classes, settings bool
	}{
		{actions.ReplicatedCluster, true, true, true},
		{actions.UnspecifiedCluster, false, true, false},
		{actions.UnspecifiedCluster, true, false, false},
		{actions.BaseCluster, false, false, false},
	} {
		withInstalled(t, func(r *rig) {
			r.join(c.clusterType)
			r.put(named(classKind, "lh-sc-rep1"), `{}`)
			if c.registered {
				r.put(device.AddonRef("persist-registration"), `{}`)
			}
			r.do((*Steps).KeepStorageManifests)
			assert.Equal(t, c.classes, r.has(named(classKind, "lh-sc-rep1")), c)
			assert.Equal(t, c.classes, r.text(deployed(storageClassesFile)) != "", c)
			assert.Equal(t, c.settings, r.text(deployed(longhornSettingsFile)) != "", c)
		})
	}
}

func TestKeepSRIOV_OnlyWithTheHardware(t *testing.T) {
	withRig(t, func(r *rig) {
		r.write(sriovProgram, "program")
		r.write(sriovFile, "plugin")
		assert.Empty(t, r.do((*Steps).KeepSRIOV))
		r.write("/sys/bus/pci/devices/0000:01:00.0/sriov_numvfs", "0")
		r.do((*Steps).KeepSRIOV)
		assert.Equal(t, "programprogramplugin", r.text("/var/lib/cni/bin/sriov")+r.text("/opt/cni/bin/sriov")+r.text(deployed(sriovFile)))
	})
}

func TestKeepRegistration_LateAndAfterBaseMode(t *testing.T) {
	withRig(t, func(r *rig) {
		r.join(actions.BaseCluster)
		assert.Empty(t, r.do((*Steps).KeepRegistration))
		r.write(actions.RegistrationFile, "registration")
		assert.Empty(t, r.do((*Steps).KeepRegistration))
		r.write(string(device.LaterBaseMode), "")
		r.do((*Steps).KeepRegistration)
		assert.Equal(t, "registration", r.text(device.RegistrationCopy))
	})
}

func TestKeepKubeVIP_FollowsPillar(t *testing.T) {
	config, pods := named(kube.ConfigMap, "kube-system/kubevip"), named(kube.DaemonSet, "kube-system/kube-vip-ds")
	withRig(t, func(r *rig) {
		for _, prefix := range []string{"192.0.2.32/28", "192.0.2.48/28"} {
			before := r.field(pods)
			r.join(actions.BaseCluster, balancing(prefix))
			r.do((*Steps).KeepKubeVIP)
			assert.JSONEq(t, `{"cidr-global": "`+prefix+`", "interface-global": "eth1"}`, r.field(config, "data"))
			assert.NotEqual(t, before, r.field(pods))
			assert.Equal(t, "eth1 "+prefix+"\n", r.text(string(device.KubeVIPApplied)))
		}
		r.join(actions.BaseCluster, balancing("nonsense"))
		require.ErrorContains(t, r.KeepKubeVIP(r.ctx), "LBInterfaces")
		assert.True(t, r.has(pods))

		r.join(actions.BaseCluster)
		r.do((*Steps).KeepKubeVIP)
		assert.False(t, r.has(config) || r.has(pods) || r.d.Has(device.KubeVIPApplied))
	})
}

func TestRunDescheduler_OnceTheNodeCanTakeWork(t *testing.T) {
	job := named(kube.Job, "kube-system/descheduler-job")
	for name, hinder := range map[string]func(*rig){
		"":           func(*rig) {},
		"cordoned":   func(r *rig) { r.put(r.nodeRef(), `{"spec": {"unschedulable": true}}`) },
		"last boot":  func(r *rig) { r.put(r.nodeRef(), `{"status": {"nodeInfo": {"bootID": "last"}}}`) },
		"no storage": func(r *rig) { r.drop(longhornRef(kube.DaemonSet, longhornPlugin)) },
		"no VMs":     func(r *rig) { r.drop(named(kube.DaemonSet, "kubevirt/virt-handler")) },
		"updating":   func(r *rig) { r.write(string(device.AppliedVersion), "1\n") },
		"base":       func(r *rig) { r.join(actions.BaseCluster) },
		"no job":     func(r *rig) { r.remove(deschedulerJobFile) },
	} {
		withInstalled(t, func(r *rig) {
			r.write(string(device.AppliedVersion), "2\n")
			r.put(job, `{"status": {"succeeded": 1}}`)
			hinder(r)
			assert.Equal(t, name == "", len(r.do((*Steps).RunDescheduler)) > 0, name)
			assert.Equal(t, name == "", r.has(job) && r.field(job, "status") == "null", name)
		})
	}
}
