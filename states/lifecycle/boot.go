package lifecycle

import (
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/states/k3sflow"
)

// The states of every start.
const (
	EveryStart fsm.State = "every-start"
	Prereqs    fsm.State = "prereqs"
	Identity   fsm.State = "identity"
	VaultWait  fsm.State = "vault-wait"
	Mount      fsm.State = "mount"
	Resume     fsm.State = "resume"
	Adopt      fsm.State = "adopt"
)

// The states that EVE adds to first boot.
const (
	AddOns      fsm.State = "addons"
	Multus      fsm.State = "multus"
	DebugUser   fsm.State = "debug-user"
	KubeVirt    fsm.State = "kubevirt"
	CDI         fsm.State = "cdi"
	Longhorn    fsm.State = "longhorn"
	Descheduler fsm.State = "descheduler"
	AddOnsReady fsm.State = "addons-ready"
	Snapshot    fsm.State = "snapshot"
)

// everyStart stores nothing, so neither a cut nor a full disk loses the node's place.
func everyStart(b *builder) {
	b.State(EveryStart).Retry(retryFirst, 10*time.Second).
		Doc("Get to where the node left off.").
		With(k3sflow.PhaseStarting)

	b.State(Prereqs).In(EveryStart).Do(do.PrepareHost).
		Doc("Load kernel modules, start iscsid, and set up directories and mounts.").
		On(fsm.Done).To(Identity)

	b.State(Identity).In(EveryStart).Resting().Do(do.AwaitIdentity).
		Doc("Wait for the device's name and UUID.").
		On(fsm.Done).To(VaultWait)

	b.State(VaultWait).In(EveryStart).Resting().Do(do.AwaitVault).
		Doc("Wait until the vault is unsealed.").
		On(fsm.Done).To(Mount)

	b.State(Mount).In(EveryStart).Do(do.MountVarLib).
		Doc("Mount /var/lib from the vault.").
		On(fsm.Done).To(Resume)

	b.State(Resume).In(EveryStart).Do(do.LoadRecord).
		Doc("Read the stored state, and trust it if the markers in /var/lib agree.").
		On(fsm.Done).If(RecordFits.Yes()).To(fsm.Stored).
		On(fsm.Done).If(RecordFits.No()).To(Adopt)

	b.State(Adopt).In(EveryStart).Do(do.TakeOver).
		Doc("Find the node's place from its markers and k3s's data.").
		With(StoresOnExit(func(m *actions.Memory, p Passage) { *m = p.adopted() }),
			Brings(func(s *Situation) { s.Disk.Base = s.Disk.Base && (s.Disk.Cluster || s.Disk.Etcd) })).
		On(fsm.Done).If(fsm.Is(FoundUnreadable)).To(Resume).
		On(fsm.Done).If(fsm.Is(FoundBlank)).To(k3sflow.K3sInstall).
		On(fsm.Done).If(fsm.Is(FoundInstalling)).To(k3sflow.NodeReady).
		On(fsm.Done).If(fsm.Is(FoundStandalone, FoundMember), TrialLost.No()).To(Running).
		On(fsm.Done).If(fsm.Is(FoundStandalone, FoundMember), TrialLost.Yes()).To(k3sflow.VerifyK3s).
		On(fsm.Done).If(fsm.Is(FoundConverting)).To(k3sflow.AcceptWish).
		On(fsm.Done).If(fsm.Is(FoundJoining)).To(k3sflow.Join).
		On(fsm.Done).If(fsm.Is(FoundMarked)).To(ConfirmLeave).
		On(fsm.Done).If(fsm.Is(FoundLeaving)).To(Restore).
		On(fsm.Done).If(fsm.Is(FoundHalfRestored)).To(FinishRestore)
}

func firstBoot(b *builder) {
	shared().Install(b).
		With(Stores(standsAlone), Brings(func(s *Situation) { s.Disk.K3s = true })).
		On(fsm.Done).To(k3sflow.NodeReady)
	b.State(k3sflow.FirstBoot).With(Fits(Situation.firstBootFits))

	b.State(AddOns).Deadline(addOnLimit).
		Doc("Apply the add-ons back to back, await them together, and take the snapshot with them.")

	shared().AwaitNode(b, AddOns).
		Doc("Import the boot image, wait until the Node is Ready, and label it.").
		On(fsm.Done).If(fsm.Is(LacksMultus)).To(Multus).
		On(fsm.Done).If(fsm.Is(LacksDebugUser)).To(DebugUser).
		On(fsm.Done).If(fsm.Is(LacksKubeVirt)).To(KubeVirt).
		On(fsm.Done).If(fsm.Is(LacksLonghorn)).To(Longhorn).
		On(fsm.Done).If(fsm.Is(LacksNothing)).To(Descheduler)

	applying(b, Multus, DebugUser).
		Doc("Apply Multus with the node's address.").
		With(Brings(func(s *Situation) { s.Disk.Multus = true })).
		On(fsm.Done).To(DebugUser)

	applying(b, DebugUser, KubeVirt).
		Doc("Make the kubeconfig and roles that edgeview uses.").
		With(Brings(func(s *Situation) { s.Disk.DebugUser = true })).
		On(fsm.Done).If(fsm.Not(LacksLonghorn, LacksNothing)).To(KubeVirt).
		On(fsm.Done).If(fsm.Is(LacksLonghorn, LacksNothing)).To(Longhorn)

	applying(b, KubeVirt, CDI).
		Doc("Apply KubeVirt, on amd64 only.").
		On(fsm.Done).To(CDI)

	applying(b, CDI, Longhorn).
		Doc("Apply the containerized data importer.").
		On(fsm.Done).To(Longhorn)

	applying(b, Longhorn, Descheduler).
		Doc("Apply the storage classes and Longhorn.").
		On(fsm.Done).To(Descheduler)

	applying(b, Descheduler, AddOnsReady).
		Doc("Apply the descheduler's roles and policy.").
		On(fsm.Done).To(AddOnsReady)

	b.State(AddOnsReady).In(AddOns).Do(do.AwaitAddOns).
		Doc("Apply the NVIDIA plugin if it is needed, and wait until every add-on works.").
		On(fsm.Done).To(Snapshot)

	b.State(Snapshot).In(AddOns).Do(do.TakeSnapshot).
		Doc("Copy /var/lib while k3s runs, for the day that the node leaves a cluster.").
		With(Brings(func(s *Situation) { s.Disk = standaloneDisk() })).
		On(fsm.Done).To(Running)
}
