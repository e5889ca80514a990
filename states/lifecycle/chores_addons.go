package lifecycle

import (
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/fsm"
)

func addOnChores(b *builder) {
	chore := func(name string, action fsm.Action[actions.EVE]) *fsm.ChoreBuilder[actions.EVE] {
		return b.Chore(name, action).If(fsm.Is(PhaseSteady), fsm.Is(K3sHealthy)).Every(time.Minute).Deadline(10 * time.Minute)
	}
	topics := []string{actions.ClusterStatusTopic, actions.ClusterConfigTopic, actions.LaterClusterConfigTopic}

	// First boot needs these images, if it has no registry to pull them from.
	b.Chore("images", do.ImportImages).If(fsm.Is(PhaseInstalling, PhaseSteady), fsm.Is(K3sHealthy)).
		Doc("Import the image archives that EVE ships.")

	chore("addons", do.KeepAddOns).If(SnapshotDue.No()).
		Doc("Keep trying for the add-ons that first boot went on without.")
	chore("roles", do.KeepRoles).Every(0).
		Doc("Apply this image's roles for the debug user and the descheduler.")
	chore("node-labels", do.KeepNodeLabels).
		Doc("Keep the labels by which pillar and Longhorn know the Node.")
	chore("multus", do.InstallMultus).
		Doc("Apply Multus if its marker is missing.")
	chore("debug-user", do.KeepDebugUser).Every(time.Hour).Files(actions.KubeconfigFile, actions.DebugKubeconfigFile).
		Doc("Keep a debug user that the present CA has signed.")
	chore("boot-image", do.KeepBootImage).
		Doc("Keep this release's boot image, and remove older ones.")
	chore("feature-gates", do.KeepFeatureGates).
		Doc("Give an older KubeVirt the feature gates of this release.")
	chore("cdi-proxy", do.KeepCDIProxy).
		Doc("Send CDI's imports through pillar's management proxy.")
	chore("longhorn-repair", do.RepairLonghorn).
		Doc("Keep this node's Longhorn object, with its name, and its engine image.")
	chore("nsmounter", do.KeepNsmounter).
		Doc("Keep EVE's nsmounter in Longhorn's CSI pods.")
	chore("storage-manifests", do.KeepStorageManifests).Files(topics...).
		Doc("Keep the storage classes and Longhorn settings that the cluster type calls for.")
	chore("sriov", do.KeepSRIOV).
		Doc("Keep the SR-IOV plugin on hardware that has the feature.")
	chore("registration", do.KeepRegistration).If(fsm.Is(Cluster)).Files(actions.RegistrationFile).
		Doc("Hand the controller's registration manifest to k3s.")
	chore("kube-vip", do.KeepKubeVIP).If(fsm.Is(Cluster), clusterWanted()).Files(topics...).
		Doc("Keep kube-vip on the addresses that the controller gives.")
	chore("tie-breaker", do.KeepTieBreaker).If(fsm.Is(Cluster), clusterWanted()).Files(topics...).Deadline(time.Hour).
		Doc("Keep workloads and storage off this node if it is the tie-breaker of three.")
	chore("components", do.UpdateComponents).Deadline(0). // each of its steps has its own
								Doc("Bring the add-ons up to this image's versions.")
	chore("descheduler", do.RunDescheduler).
		Doc("Run the descheduler once per boot.")
}
