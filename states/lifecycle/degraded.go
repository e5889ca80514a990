package lifecycle

import (
	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/states/k3sflow"
)

// The states by which a node does without add-ons, and gets them after all.
const (
	DeferAddOns     fsm.State = "defer-addons"
	ResumeFirstBoot fsm.State = "resume-first-boot"
)

// The states that put back what is missing of an add-on.
const (
	PutBack         fsm.State = "put-back"
	PutBackAddOns   fsm.State = "put-back-addons"
	PostponePutBack fsm.State = "postpone-put-back"
)

// SnapshotDue says that a standalone k3s is healthy, and that the add-ons which
// first boot went on without have all come to work.
const SnapshotDue fsm.Flag = "snapshot-due"

// degraded lets no add-on hold a node past a deadline. That says nothing of the
// add-on unless k3s is healthy.
func degraded(b *builder) {
	healthy := fsm.Is(k3sflow.K3sHealthy)
	b.State(AddOnsReady).On(fsm.Timeout).If(healthy).To(DeferAddOns)
	b.State(Rewire).On(fsm.Timeout).If(healthy).To(Running)

	b.State(DeferAddOns).In(AddOns).Do(do.DeferAddOns).
		Doc("Note the add-ons that do not work yet, and go on without them and with no snapshot.").
		On(fsm.Done).To(Running)

	b.State(Running).On(fsm.Changed).If(fsm.Not(k3sflow.WishLeave), RestoreAsked.No(), k3sflow.CureDue.No(), k3sflow.OverrideChanged.No(), k3sflow.ReleaseStaged.No(), SnapshotDue.Yes()).To(ResumeFirstBoot)

	b.State(ResumeFirstBoot).Resumable().Retry(retryFirst, retryMax).Wants(Containerd, K3s, DHCP, VNC, StaleMounts).Do(do.ResumeFirstBoot).
		Doc("Go back for the snapshot if the node has no workloads yet, or else do without one.").
		With(Brings(func(s *Situation) { s.Disk.Initialized, s.Disk.AddOnsArrived = false, false })).
		On(fsm.Done).If(fsm.Is(FoundInstalling)).To(Snapshot).
		On(fsm.Done).If(fsm.Is(FoundStandalone)).To(Running).
		On(fsm.Done).If(fsm.Not(FoundInstalling, FoundStandalone)).To(Adopt).
		On(fsm.Failed).If(fsm.Not(k3sflow.K3sHealthy)).To(Running)
}

func putBack(b *builder) {
	over := Brings(func(s *Situation) { s.PutBack = actions.Job{} })

	whenIdle(b, UpkeepPutBack).To(PutBackAddOns)
	upkeepState(b, PutBack).
		Doc("Put back the add-ons that have worked, and are missing from the API in whole or in part.")

	upkeepStep(b, PutBackAddOns, PutBack, PostponePutBack).Deadline(addOnLimit).Do(do.PutBackAddOns).With(over).
		Doc("Apply the objects that are missing, from the release that the cluster had.").
		On(fsm.Done).To(Running)

	b.State(PostponePutBack).In(PutBack).Wants(Containerd, K3s).Do(do.PostponePutBack).With(over).
		Doc("Run degraded until the next attempt in 15 min.").
		On(fsm.Done).To(Running)
}
