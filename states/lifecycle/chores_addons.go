package lifecycle

import (
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/states/k3sflow"
)

// NodeUp says that the kubelet has brought the Node up and reported its pods since k3s started, or has had a minute for that.
const NodeUp fsm.Flag = "node-up"

// apiChore declares a chore that needs the API of an installed node.
func apiChore(b *builder, name string, action fsm.Action[actions.EVE]) *fsm.ChoreBuilder[actions.EVE] {
	return b.Chore(name, action).If(fsm.Is(k3sflow.PhaseSteady), fsm.Is(k3sflow.K3sHealthy)).Every(time.Minute).Deadline(10 * time.Minute)
}

// addOnChore declares one that can wait. It keeps out of the way of a kubelet that starts,
// and does not take a pod for ready on the word of an earlier boot.
func addOnChore(b *builder, name string, action fsm.Action[actions.EVE]) *fsm.ChoreBuilder[actions.EVE] {
	return apiChore(b, name, action).If(NodeUp.Yes())
}

func clusterTopics() []string {
	return []string{actions.ClusterStatusTopic, actions.ClusterConfigTopic, actions.LaterClusterConfigTopic}
}

func addOnChores(b *builder) {
	// First boot needs these images, if it has no registry to pull them from.
	b.Chore("images", do.ImportImages).If(fsm.Is(k3sflow.PhaseInstalling, k3sflow.PhaseSteady), fsm.Is(k3sflow.K3sHealthy)).
		With(k3sflow.NeedsNoSettings{}).Doc("Import the image archives that EVE ships.")

	// The deadline ends a pull that hangs. One that is only slow goes on where it was.
	b.Chore("prefetch", do.Prefetch).If(fsm.Is(k3sflow.PhaseInstalling)).Deadline(15 * time.Minute).
		Doc("Keep the link busy: fetch the add-ons' manifests and images while k3s starts, also those that operators ask for only later.")

	addOnChore(b, "addons", do.KeepAddOns).If(SnapshotDue.No()).
		Doc("Keep trying for the add-ons that first boot went on without.")
	addOnChore(b, "refresh", do.RefreshAddOns).Every(0).
		Doc("Apply what this image may have changed in an add-on, such as the roles of the debug user, and give Multus the node's address.")
	addOnChore(b, "node-labels", do.KeepNodeLabels).
		With(k3sflow.NeedsNoSettings{}).Doc("Keep the labels by which pillar and Longhorn know the Node.")
	addOnChore(b, "multus", tendAddOn("multus")).
		With(k3sflow.NeedsNoSettings{}).Doc("Apply Multus if its marker is missing, and restart it before its token ends.")
	addOnChore(b, "debug-user", do.KeepDebugUser).Every(time.Hour).Files(actions.KubeconfigFile, actions.DebugKubeconfigFile).
		With(k3sflow.NeedsNoSettings{}).Doc("Keep a debug user that the present CA has signed.")
	addOnChore(b, "boot-image", do.KeepBootImage).
		With(k3sflow.NeedsNoSettings{}).Doc("Keep this release's boot image, and remove older ones.")
	addOnChore(b, "feature-gates", do.KeepFeatureGates).
		Doc("Give an older KubeVirt the feature gates of this release.")
	addOnChore(b, "cdi-proxy", do.KeepCDIProxy).
		With(k3sflow.NeedsNoSettings{}).Doc("Send CDI's imports through pillar's management proxy.")
	addOnChore(b, "longhorn-repair", do.RepairLonghorn).
		With(k3sflow.NeedsNoSettings{}).Doc("Keep this node's Longhorn object, with its name, and its engine image.")
	addOnChore(b, "nsmounter", do.KeepNsmounter).
		With(k3sflow.NeedsNoSettings{}).Doc("Keep EVE's nsmounter in Longhorn's CSI pods.")
	addOnChore(b, "storage-manifests", do.KeepStorageManifests).Files(clusterTopics()...).
		Doc("Keep the storage classes and Longhorn settings that the cluster type calls for.")
	addOnChore(b, "sriov", do.KeepSRIOV).
		With(k3sflow.NeedsNoSettings{}).Doc("Keep the SR-IOV plugin on hardware that has the feature.")
	addOnChore(b, "registration", do.KeepRegistration).If(fsm.Is(Cluster)).Files(actions.RegistrationFile).
		With(k3sflow.NeedsNoSettings{}).Doc("Hand the controller's registration manifest to k3s.")
	addOnChore(b, "kube-vip", do.KeepKubeVIP).If(fsm.Is(Cluster), k3sflow.ClusterWanted()).Files(clusterTopics()...).
		With(k3sflow.NeedsNoSettings{}).Doc("Keep kube-vip on the addresses that the controller gives.")
	addOnChore(b, "descheduler", tendAddOn("descheduler")).
		Doc("Run the descheduler once per boot.")
}
