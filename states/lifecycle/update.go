package lifecycle

import (
	"time"

	"github.com/nodefsm/nodefsm/fsm"
)

// The states of a k3s update.
const (
	K3sUpdate    fsm.State = "k3s-update"
	BackUpK3s    fsm.State = "back-up-k3s"
	SwitchK3s    fsm.State = "switch-k3s"
	VerifyK3s    fsm.State = "verify-k3s"
	FinishUpdate fsm.State = "finish-update"
	RollBackK3s  fsm.State = "roll-back-k3s"
	RejectUpdate fsm.State = "reject-update"
)

// The states of a change to the operator's k3s configuration.
const (
	OverrideTrial  fsm.State = "override-trial"
	StageOverride  fsm.State = "stage-override"
	VerifyOverride fsm.State = "verify-override"
	KeepOverride   fsm.State = "keep-override"
	RevertOverride fsm.State = "revert-override"
)

func k3sUpdate(b *builder) {
	b.State(K3sUpdate).Resumable().Retry(retryFirst, 15*time.Second).
		Doc("Change to the staged release of k3s, or stay on the one that works.")

	b.State(BackUpK3s).In(K3sUpdate).Stops(K3s).Deadline(5 * time.Minute).Do(do.BackUpK3s).
		Doc("Stop k3s, and keep its binary and, on a single node, its datastore.").
		On(fsm.Done).To(SwitchK3s).
		On(fsm.Timeout).To(RejectUpdate)

	b.State(SwitchK3s).In(K3sUpdate).Stops(K3s).Deadline(3 * time.Minute).Do(do.SwitchK3s).
		Doc("Put the new release in place and unpack it.").
		On(fsm.Done).To(VerifyK3s).
		On(fsm.Timeout).To(RollBackK3s)

	b.State(VerifyK3s).In(K3sUpdate).Needs(Containerd, K3s).Wants(DHCP).Deadline(10 * time.Minute).Do(do.VerifyK3s).
		Doc("Wait until the new release is healthy, and stays so.").
		On(fsm.Done).To(FinishUpdate).
		On(fsm.Timeout).To(RollBackK3s).
		On(fsm.Changed).If(fsm.Is(K3sFailing)).To(RollBackK3s)

	b.State(FinishUpdate).In(K3sUpdate).Wants(Containerd, K3s, DHCP).Do(do.FinishUpdate).
		Doc("Report the update, and delete the backup.").
		On(fsm.Done).To(Running)

	b.State(RollBackK3s).In(K3sUpdate).Stops(K3s).Do(do.RollBackK3s).
		Doc("Put back the old release, with its datastore on a single node.").
		On(fsm.Done).To(RejectUpdate)

	b.State(RejectUpdate).In(K3sUpdate).Wants(Containerd, K3s, DHCP).Do(do.RejectUpdate).
		Doc("Report the failure. The release is not tried again until the wish changes or an operator asks.").
		On(fsm.Done).To(Running)
}

func overrideTrial(b *builder) {
	b.State(OverrideTrial).Resumable().Retry(retryFirst, 15*time.Second).
		Doc("Restart k3s with a changed override, or go back to the last one that worked.")

	b.State(StageOverride).In(OverrideTrial).Stops(K3s).Deadline(time.Minute).Do(do.StageOverride).
		Doc("Stop k3s, and take a copy of the override to try.").
		On(fsm.Done).To(VerifyOverride).
		On(fsm.Timeout).To(RevertOverride)

	b.State(VerifyOverride).In(OverrideTrial).Needs(Containerd, K3s).Wants(DHCP).Deadline(5 * time.Minute).Do(do.VerifyK3s).
		Doc("Wait until k3s is healthy with the override, and stays so.").
		On(fsm.Done).To(KeepOverride).
		On(fsm.Timeout).To(RevertOverride).
		On(fsm.Changed).If(fsm.Is(K3sFailing)).To(RevertOverride)

	b.State(KeepOverride).In(OverrideTrial).Wants(Containerd, K3s, DHCP).Do(do.KeepOverride).
		Doc("Keep the override as the last one that worked.").
		On(fsm.Done).To(Running)

	b.State(RevertOverride).In(OverrideTrial).Stops(K3s).Do(do.RevertOverride).
		Doc("Drop the override. It is not tried again until it changes or an operator asks.").
		On(fsm.Done).To(Running)
}
