package addons

import (
	"crypto/tls"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
	"github.com/nodefsm/nodefsm/actions/k3s"
	"github.com/nodefsm/nodefsm/actions/kube"
)

func TestFirstBoot(t *testing.T) {
	withRig(t, func(r *rig) {
		r.do(applying()...)
		assert.Zero(t, r.clock.Uptime(), "nothing is awaited")

		assert.JSONEq(t, `{"node-uuid": "`+deviceUUID+`", "node.longhorn.io/create-default-disk": "config"}`, r.field(r.nodeRef(), "metadata", "labels"))
		assert.Contains(t, r.field(r.nodeRef(), "metadata", "annotations", diskAnnotation), "/persist/vault/volumes")
		assert.Equal(t, []string{bootImage + "16.1.0", bootImage + "latest"}, r.images)
		assert.Equal(t, `"nodeIP 198.51.100.7/32"`, r.field(named(kube.ConfigMap, "kube-system/multus-cni-config"), "data", "conf"))
		assert.Equal(t, "3", r.field(kubeVirt().operator, "spec", "replicas"))
		assert.JSONEq(t, `{"imagePullPolicy": "IfNotPresent", "infra": {"replicas": 3},
			"configuration": {"permittedHostDevices": {}, "developerConfiguration": {"featureGates": ["CPUManager"]}}}`, r.field(kubeVirt().object, "spec"))
		assert.Equal(t, `"create-default-disk-labeled-nodes: true\npriority-class: critical"`,
			r.field(longhornRef(kube.ConfigMap, "longhorn-default-setting"), "data", "default-setting.yaml"))
		assert.Subset(t, r.api.Refs(), []actions.Ref{namespaceRef(appNamespace), cdi().object, named(roleKind, "debugging"), named(roleKind, "descheduler")})
		for _, name := range []device.Marker{device.MultusDone, device.DebugUserDone, device.Volumes, k3s.ManifestsDir + "/storage-classes.yaml"} {
			assert.True(t, r.fs.Durable(string(name)), name)
		}
		assert.False(t, r.d.Has(device.KubeVirtDone) || r.d.Has(device.LonghornDone), "they do not work yet")
		assert.Empty(t, r.text(deployed(nvidiaFile)))
	})
}

func TestFirstBoot_Resumes(t *testing.T) { checkResumable(t, func(*rig) {}, applying()...) }

func TestFirstBoot_TwiceIsOnce(t *testing.T) {
	withRig(t, func(once *rig) {
		once.do(applying()...)
		withRig(t, func(twice *rig) {
			for _, s := range applying() {
				twice.do(s, s)
			}
			assert.Equal(t, once.outcome(), twice.outcome())
		})
	})
}

func TestInstall_WithItsMarkerDoesNothing(t *testing.T) {
	withInstalled(t, func(r *rig) {
		assert.Empty(t, r.do((*Steps).InstallMultus, (*Steps).CreateDebugUser, (*Steps).InstallKubeVirt, (*Steps).InstallCDI, (*Steps).InstallLonghorn, (*Steps).AwaitAddOns))

		r.write(nvidiaDir+"/driver", "")
		r.remove(deployed(storageClassesFile))
		r.do((*Steps).InstallLonghorn, (*Steps).AwaitAddOns)
		assert.Equal(t, r.text(nvidiaFile), r.text(deployed(nvidiaFile)))
		assert.Equal(t, r.text(storageClassesFile), r.text(deployed(storageClassesFile)))
	})
}

func TestInstall_OnlyWhatIsWanted(t *testing.T) {
	withRig(t, func(r *rig) {
		r.d.Arch, r.d.Settings.AddOns = "arm64", actions.AddOns{KubeVirt: true}
		r.do(applying()...)
		r.put(multusDaemonSet(), `{"status": {"desiredNumberScheduled": 1, "numberReady": 1}}`)
		r.do((*Steps).AwaitAddOns)
		for _, ref := range []actions.Ref{kubeVirt().object, cdi().object, namespaceRef(longhornNamespace), named(roleKind, "descheduler")} {
			assert.False(t, r.has(ref), ref)
		}
		assert.Empty(t, r.images)
		assert.False(t, r.d.Has(device.KubeVirtDone) || r.d.Has(device.LonghornDone))
	})
}

func TestInstallCDI_KeepsOnlyAGoodDownload(t *testing.T) {
	withRig(t, func(r *rig) {
		r.published[string(r.cdiFile("cdi-cr.yaml"))] = "<html>Sign in</html>"
		require.ErrorContains(t, r.InstallCDI(r.ctx), "cdi-cr.yaml: object 1")
		assert.False(t, r.d.Has(device.KubeVirtDone))

		r.published = releases()
		delete(r.published, string(r.cdiFile("cdi-operator.yaml")))
		r.do((*Steps).InstallCDI)
		assert.True(t, r.has(cdi().object))
	})
}

func TestInstallLonghorn_TakesTheManifestThatTheImageHolds(t *testing.T) {
	const settings = "longhorn-system/longhorn-default-setting"
	withRig(t, func(r *rig) {
		r.remove("/etc/lh-cfg-v1.9.1.yaml")
		r.write("/etc/lh-cfg-v1.10.0.yaml", doc(kube.ConfigMap, settings))
		require.ErrorContains(t, r.InstallLonghorn(r.ctx), "no ConfigMap with default-setting.yaml")

		r.write("/etc/lh-cfg-v1.10.0.yaml", doc(kube.ConfigMap, settings, `data: {default-setting.yaml: "create-default-disk-labeled-nodes: false"}`))
		r.do((*Steps).InstallLonghorn)
		assert.Equal(t, `"create-default-disk-labeled-nodes: false"`, r.field(named(kube.ConfigMap, settings), "data", "default-setting.yaml"))
	})
}

func TestAwaitAddOns_NamesWhatIsMissing(t *testing.T) {
	withRig(t, func(r *rig) {
		r.do(applying()...)
		r.after(61*time.Second, r.startAddOns)
		r.do((*Steps).AwaitAddOns)
		assert.Equal(t, 61*time.Second, r.clock.Uptime())
		assert.Contains(t, r.waits, "DaemonSet kube-system/kube-multus-ds, Deployment kubevirt/virt-operator, Deployment cdi/cdi-operator, "+
			"DaemonSet longhorn-system/longhorn-csi-plugin, DaemonSet longhorn-system/engine-image, DaemonSet longhorn-system/longhorn-manager")
		assert.True(t, r.fs.Durable(string(device.KubeVirtDone)) && r.fs.Durable(string(device.LonghornDone)))
	})
}

func TestAwaitAddOns_InstallsWhatTheScriptOnlyAttempted(t *testing.T) {
	withRig(t, func(r *rig) {
		r.write(string(device.KubeVirtDone), "")
		r.after(time.Minute, r.startAddOns)
		assert.Subset(t, r.do((*Steps).AwaitAddOns), []string{"apply " + kubeVirt().object.String(), "apply " + cdi().object.String()})
	})
}

func (r *rig) multusPods() string { return r.field(multusDaemonSet(), "spec", "template") }

func TestRewire_FollowsTheClustersCA(t *testing.T) {
	withInstalled(t, func(r *rig) {
		standalone := r.multusPods()
		r.join(actions.ReplicatedCluster)
		r.newCA("c2Vjb25k")
		r.write(string(device.Transition), "1 0\n")
		r.remove(string(device.LabelsDone), string(device.MultusDone), string(device.DebugUserDone))
		r.put(r.nodeRef(), `{"metadata": {"labels": null}}`)

		assert.NotContains(t, r.do((*Steps).Rewire), "delete "+multusDaemonSet().String())
		assert.Equal(t, `"nodeIP 192.0.2.0/28"`, r.field(named(kube.ConfigMap, "kube-system/multus-cni-config"), "data", "conf"))
		assert.NotEqual(t, standalone, r.multusPods())
		assert.Contains(t, r.text(actions.DebugKubeconfigFile), "certificate-authority-data: c2Vjb25k")
		assert.Contains(t, r.field(r.nodeRef(), "metadata", "labels"), deviceUUID)
		assert.True(t, r.d.Has(device.LabelsDone) && r.d.Has(device.MultusDone) && r.d.Has(device.DebugUserDone) && !r.d.Has(device.Transition))

		pods, user := r.multusPods(), r.text(actions.DebugKubeconfigFile)
		r.do((*Steps).Rewire)
		assert.Equal(t, pods, r.multusPods())
		assert.Equal(t, user, r.text(actions.DebugKubeconfigFile))
	})
}

func TestRewire_LeavesTheScriptsMultusRunning(t *testing.T) {
	withRig(t, func(r *rig) {
		r.join(actions.ReplicatedCluster)
		r.put(named(kube.ConfigMap, "kube-system/multus-cni-config"), `{"data": {"conf": "nodeIP 192.0.2.0/28"}}`)
		r.do((*Steps).Rewire)
		assert.Equal(t, "null", r.multusPods())
	})
}

func TestRewire_Resumes(t *testing.T) {
	checkResumable(t, func(r *rig) {
		r.put(named(kube.ConfigMap, "kube-system/multus-cni-config"), `{"data": {"conf": "nodeIP 198.51.100.7/32"}}`)
		r.join(actions.ReplicatedCluster)
	}, (*Steps).Rewire)
}

func TestDebugUser_HasNothingOfTheAdministrator(t *testing.T) {
	withInstalled(t, func(r *rig) {
		config, err := readKubeconfig(r.fs, actions.DebugKubeconfigFile)
		require.NoError(t, err)
		pair, err := tls.X509KeyPair(config.Users[0].User.Certificate, config.Users[0].User.Key)
		require.NoError(t, err)
		assert.Equal(t, "CN=debugging-user,O=rbac", pair.Leaf.Subject.String())
		assert.False(t, pair.Leaf.IsCA)
		assert.NotContains(t, r.text(actions.DebugKubeconfigFile), "admin-token")
	})
}

func TestKeepDebugUser_RemakesOneThatCannotWork(t *testing.T) {
	for name, spoil := range map[string]func(*rig){
		"missing":           func(r *rig) { r.remove(actions.DebugKubeconfigFile) },
		"torn":              func(r *rig) { r.write(actions.DebugKubeconfigFile, "users: [") },
		"another client CA": func(r *rig) { r.newCA("Zmlyc3Q=") },
		"another server CA": func(r *rig) { r.write(actions.KubeconfigFile, adminKubeconfig("c2Vjb25k")) },
		"near its end":      func(r *rig) { r.clock.SetNow(r.clock.Now().Add(debugUserLifetime - renewBefore/2)) },
		"from the future":   func(r *rig) { r.clock.SetNow(r.clock.Now().AddDate(0, 0, -2)) },
		"expired":           func(r *rig) { r.clock.SetNow(r.clock.Now().Add(debugUserLifetime + time.Hour)) },
	} {
		withInstalled(t, func(r *rig) {
			old := r.text(actions.DebugKubeconfigFile)
			spoil(r)
			r.do((*Steps).KeepDebugUser)
			assert.NotEqual(t, old, r.text(actions.DebugKubeconfigFile), name)
			assert.Empty(t, r.do((*Steps).KeepDebugUser), name)
		})
	}
}

func TestCreateDebugUser_WithoutTheCASetsNoMarker(t *testing.T) {
	withRig(t, func(r *rig) {
		r.write(k3s.TLSDir+"/client-ca.key", "")
		require.ErrorContains(t, r.CreateDebugUser(r.ctx), "client-ca.key")
		assert.False(t, r.d.Has(device.DebugUserDone))
	})
}

func FuzzReadKubeconfig(f *testing.F) {
	f.Add(adminKubeconfig("Zmlyc3Q="))
	f.Fuzz(func(t *testing.T, text string) {
		withRig(t, func(r *rig) {
			r.write("/k", text)
			if config, err := readKubeconfig(r.fs, "/k"); err == nil {
				require.Len(t, config.Users, 1)
			} else if len(text) <= kubeconfigLimit {
				require.EqualError(t, err, "/k: not a kubeconfig with one user")
			}
		})
	})
}
