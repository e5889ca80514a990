package lifecycle_test

import (
	"testing"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/fsm/fsmtest"
	"github.com/nodefsm/nodefsm/states/k3sflow"
	. "github.com/nodefsm/nodefsm/states/lifecycle" //nolint:revive // a path reads better with bare names
)

// The paths say what the node is meant to do, as the docs promise it. When one
// fails, decide which of the two is wrong before you change either.
func TestPaths(t *testing.T) {
	for _, rule := range fsmtest.Follow(t, Machine(), flows()...) {
		t.Errorf("no path takes the rule %v", rule)
	}
}

func flows() []fsmtest.Paths {
	return []fsmtest.Paths{
		starts(), firstBoots(), missingAddOns(), foundings(), joins(), baseMode(), leaves(),
		restores(), backups(), updates(), overrides(), reboots(), componentUpdates(), tieBreakers(), putBacks(),
		plannedRestarts(), renames(),
		turns(),
		recoveries(), memberCures(), runtimeCures(),
	}
}

func standalone() fsmtest.Path {
	return fsmtest.From(Running).When(fsm.Is(FoundStandalone), fsm.Is(Single), fsm.Is(k3sflow.WishNone), fsm.Is(k3sflow.K3sHealthy))
}

func member() fsmtest.Path {
	return fsmtest.From(Running).When(fsm.Is(FoundMember), fsm.Is(Cluster), fsm.Is(k3sflow.WishFounder, k3sflow.WishJoiner), fsm.Is(k3sflow.K3sHealthy), k3sflow.Committed.Yes(), k3sflow.HasEtcd.Yes())
}

// booted takes a node through a power cut, and back to where it reads its record.
func booted(p fsmtest.Path) fsmtest.Path {
	return p.Restarts().To(Identity, VaultWait, Mount, Resume)
}

func starts() fsmtest.Paths {
	adopting := booted(standalone()).When(RecordFits.No()).To(Adopt)
	return fsmtest.Paths{
		"a node goes on where it left off":     booted(fsmtest.From(Longhorn)).When(RecordFits.Yes()).To(Longhorn),
		"a second cut does not lose its place": booted(booted(member())).When(RecordFits.Yes()).To(Running).Stays(),
		"no wish is heard before the vault":    fsmtest.From(VaultWait).When(fsm.Not(k3sflow.WishNone)).Stays(),

		"an unreadable disk is not taken for a blank one": adopting.When(fsm.Is(FoundUnreadable)).To(Resume),
		"a blank node installs":                           adopting.When(fsm.Is(FoundBlank)).To(k3sflow.K3sInstall),
		"a half-installed node keeps its k3s":             adopting.When(fsm.Is(FoundInstalling)).To(k3sflow.NodeReady),
		"a working node is left as it is":                 adopting.When(fsm.Is(FoundStandalone, FoundMember)).To(Running).Stays(),
		"a release that was on trial is judged":           adopting.When(fsm.Is(FoundStandalone, FoundMember), TrialLost.Yes()).To(k3sflow.VerifyK3s),
		"an unfinished conversion is done again":          adopting.When(fsm.Is(FoundConverting)).To(k3sflow.AcceptWish),
		"an unfinished join goes on":                      adopting.When(fsm.Is(FoundJoining)).To(k3sflow.Join),
		"a member that is marked to leave is asked again": adopting.When(fsm.Is(FoundMarked), fsm.Is(k3sflow.WishUnknown)).To(ConfirmLeave).Stays(),
		"an unfinished leave goes on":                     adopting.When(fsm.Is(FoundLeaving)).To(Restore),
		"a torn /var/lib is mended, with no wipe":         adopting.When(fsm.Is(FoundHalfRestored)).To(FinishRestore).When(fsm.Is(FoundStandalone)).To(Running),
	}
}

func firstBoots() fsmtest.Paths {
	ready := fsmtest.From(k3sflow.K3sInstall).To(k3sflow.NodeReady)
	user := ready.When(fsm.Is(LacksMultus)).To(Multus, DebugUser)
	return fsmtest.Paths{
		"an amd64 node installs everything":  user.When(fsm.Is(LacksKubeVirt)).To(KubeVirt, CDI, Longhorn, Descheduler, AddOnsReady, Snapshot, Running).Stays(),
		"an arm64 node does without VMs":     user.When(fsm.Is(LacksLonghorn)).To(Longhorn),
		"a cluster waits for the snapshot":   fsmtest.From(AddOnsReady).When(fsm.Is(k3sflow.WishFounder, k3sflow.WishJoiner)).To(Snapshot, Running, k3sflow.AcceptWish),
		"a k3s that fails is kept trying":    ready.When(fsm.Is(k3sflow.K3sFailing)).Stays(),
		"or replaced, if another is at hand": ready.When(fsm.Is(k3sflow.K3sFailing), k3sflow.ReleaseStaged.Yes()).To(k3sflow.K3sInstall),

		"the script stopped before the debug user": ready.When(fsm.Is(LacksDebugUser)).To(DebugUser),
		"the script stopped before KubeVirt":       ready.When(fsm.Is(LacksKubeVirt)).To(KubeVirt),
		"the script stopped before Longhorn":       ready.When(fsm.Is(LacksLonghorn)).To(Longhorn),
		"the script stopped after Longhorn":        ready.When(fsm.Is(LacksNothing)).To(Descheduler),
	}
}

func missingAddOns() fsmtest.Paths {
	stuck := func(in fsm.State) fsmtest.Path { return fsmtest.From(in).When(fsm.Is(k3sflow.K3sHealthy)).TimesOut() }
	arrived := standalone().When(SnapshotDue.Yes()).To(ResumeFirstBoot).When(SnapshotDue.No())
	return fsmtest.Paths{
		"each add-on that hangs gives way to the next": stuck(Multus).To(DebugUser).TimesOut().To(KubeVirt).TimesOut().To(CDI).TimesOut().To(Longhorn).
			TimesOut().To(Descheduler).TimesOut().To(AddOnsReady),
		"KubeVirt is not skipped for want of Multus":   stuck(Multus).To(DebugUser).When(fsm.Is(LacksMultus)).To(KubeVirt),
		"a node that lacks one runs, with no snapshot": stuck(AddOnsReady).To(DeferAddOns, Running),
		"no add-on is blamed while k3s is down":        fsmtest.From(AddOnsReady).When(fsm.Not(k3sflow.K3sHealthy)).TimesOut().Stays(),
		"none holds up a new member":                   stuck(Rewire).To(Running),

		"the last arrives on an unused node, which takes its snapshot": arrived.When(fsm.Is(FoundInstalling)).To(Snapshot, Running),
		"a node with workloads does without":                           arrived.To(Running),
		"so does one that cannot be asked for them":                    arrived.When(fsm.Not(k3sflow.K3sHealthy)).Fails().To(Running),
		"one whose disk shows something else is looked at afresh":      arrived.When(fsm.Is(FoundUnreadable, FoundBlank)).To(Adopt),
	}
}

func founder() fsmtest.Path {
	return standalone().When(fsm.Is(k3sflow.WishFounder), fsm.Is(k3sflow.ByFounding)).To(k3sflow.AcceptWish)
}

func joiner() fsmtest.Path {
	return standalone().When(fsm.Is(k3sflow.WishJoiner), fsm.Is(k3sflow.ByJoining)).To(k3sflow.AcceptWish)
}

func foundings() fsmtest.Paths {
	rotating := founder().To(k3sflow.RotateToken)
	founding := rotating.To(k3sflow.StopStandalone, k3sflow.FoundEtcd).When(k3sflow.Committed.Yes(), fsm.Is(Cluster))
	return fsmtest.Paths{
		"a founder keeps its identity":          founding.To(Rewire, Running).Stays(),
		"a wish in doubt starts nothing":        standalone().When(fsm.Is(k3sflow.WishUnknown)).Stays(),
		"a doubt on the way is waited out":      rotating.When(fsm.Is(k3sflow.WishUnknown)).To(k3sflow.StopStandalone, k3sflow.AcceptWish, k3sflow.AcceptWish),
		"k3s is restarted for a failed token":   rotating.Fails().To(k3sflow.RestartForToken, k3sflow.RotateToken),
		"withdrawn early, nothing is lost":      rotating.When(fsm.Is(k3sflow.WishNone)).To(Running),
		"withdrawn late, the node leaves":       founding.When(fsm.Is(k3sflow.WishLeave)).To(RecordLeave),
		"a migration cut short is done again":   founder().When(k3sflow.HasEtcd.Yes()).To(k3sflow.FoundEtcd),
		"a former member joins, and not founds": founder().When(fsm.Is(k3sflow.ByJoining)).To(k3sflow.AwaitPeer, k3sflow.StopStandalone, k3sflow.DropIdentity, k3sflow.Join),
	}
}

func joins() fsmtest.Paths {
	waiting := joiner().To(k3sflow.AwaitPeer)
	joining := waiting.To(k3sflow.StopStandalone, k3sflow.DropIdentity).When(k3sflow.Committed.Yes(), fsm.Is(Cluster)).To(k3sflow.Join)
	rebooting := joining.When(fsm.Is(RebootMayHelp)).TimesOut().To(JoinRetryReboot)
	stalled := joining.When(fsm.Is(RebootsSpent, RebootUseless)).TimesOut().To(JoinStalled)
	return fsmtest.Paths{
		"a joiner gives up its identity only once a peer answers": joining.To(Rewire, Running).Stays(),
		"withdrawn while it waits, nothing is lost":               waiting.When(fsm.Is(k3sflow.WishNone)).To(Running).Stays(),
		"a peer's answer does not outweigh a doubt":               waiting.When(fsm.Is(k3sflow.WishUnknown)).To(k3sflow.AcceptWish),
		"one that has an etcd member drops nothing":               joiner().When(k3sflow.HasEtcd.Yes()).To(k3sflow.Join),

		"an override is tried while it waits": waiting.When(k3sflow.OverrideChanged.Yes()).To(Running).When(fsm.Is(k3sflow.TrialOfOverride)).To(k3sflow.StageOverride),
		"a joiner that is behind is updated":  waiting.When(k3sflow.ReleaseStaged.Yes()).To(Running).When(fsm.Is(k3sflow.TrialOfRelease)).To(k3sflow.BackUpK3s),

		"a stuck join reboots, and tries again":      booted(rebooting).When(RecordFits.Yes(), Rebooted.Yes()).To(JoinRetryReboot, k3sflow.Join),
		"a reboot that did not happen is asked anew": rebooting.To(JoinRetryReboot),
		"a doubt spends no reboot":                   joining.When(fsm.Is(k3sflow.WishUnknown)).TimesOut().Stays(),
		"past reboots, it joins when it can":         stalled.Stays().To(Rewire, Running),
		"or leaves when it is told to":               stalled.When(fsm.Is(k3sflow.WishLeave)).To(RecordLeave),
	}
}

func baseMode() fsmtest.Paths {
	removed := func(p fsmtest.Path) fsmtest.Path {
		return p.To(KeepStandalone, RemoveDescheduler).When(k3sflow.Committed.Yes()).
			To(UninstallLonghorn, RemoveLonghorn, RemoveCDI, RemoveKubeVirt, RemoveMultus).When(AddOnsUnwanted.No()).To(k3sflow.AcceptWish)
	}
	base := AddOnsUnwanted.Yes()
	return fsmtest.Paths{
		"a founder keeps a copy, removes its add-ons, and founds": removed(founder().When(base)).To(k3sflow.RotateToken),
		"a joiner removes none until a peer answers":              removed(joiner().When(base).To(k3sflow.AwaitPeer)).To(k3sflow.AwaitPeer, k3sflow.StopStandalone),
		"add-ons that a cure has brought back go again":           fsmtest.From(k3sflow.FoundEtcd).When(fsm.Is(k3sflow.WishFounder), base).To(k3sflow.AcceptWish, KeepStandalone),
		"none is removed in doubt":                                founder().When(base).To(KeepStandalone).When(fsm.Is(k3sflow.WishUnknown)).To(k3sflow.AcceptWish),
	}
}

func leaves() fsmtest.Paths {
	rebooting := member().When(fsm.Is(k3sflow.WishLeave)).To(RecordLeave, LeaveReboot)
	confirming := booted(rebooting).When(RecordFits.Yes(), Rebooted.Yes(), fsm.Is(k3sflow.WishUnknown), fsm.Is(k3sflow.K3sStopped)).To(LeaveReboot, ConfirmLeave)
	restoring := confirming.When(fsm.Is(k3sflow.WishLeave)).To(Restore).When(fsm.Is(k3sflow.WishNone), fsm.Is(Single), k3sflow.Committed.No())
	cancelling := confirming.When(fsm.Is(k3sflow.WishFounder, k3sflow.WishJoiner)).To(CancelLeave)
	paths := fsmtest.Paths{
		"a member in doubt stays":                    member().When(fsm.Is(k3sflow.WishUnknown)).Stays(),
		"nothing is replaced before the reboot":      rebooting.To(LeaveReboot),
		"nor while the wish is in doubt":             confirming.Stays().To(ConfirmLeave),
		"wanted again, a member carries on":          cancelling.To(Adopt, Running).Stays(),
		"and one that had only begun converts again": cancelling.When(fsm.Is(FoundStandalone)).To(k3sflow.AcceptWish),
		"from the restore on, it runs to its end":    restoring.When(fsm.Is(k3sflow.WishFounder, k3sflow.WishJoiner)).To(WipeReplicas),
	}
	for after, last := range map[string]fsmtest.Path{"a leave": restoring.To(WipeReplicas), "a lost /var/lib": fsmtest.From(FinishRestore)} {
		trying := last.When(fsm.Is(FoundStandalone), SnapshotUnproven.Yes()).To(TrySnapshot).When(fsm.Is(k3sflow.K3sStarting)).Stays()
		paths[after+" ends on the snapshot"] = last.When(fsm.Is(FoundStandalone)).To(Running).Stays()
		paths[after+" with no snapshot is a first boot"] = last.When(fsm.Is(FoundBlank)).To(k3sflow.K3sInstall)
		paths[after+" that shows something else is looked at afresh"] = last.When(fsm.Is(FoundUnreadable, FoundInstalling)).To(Adopt)
		paths[after+" keeps an unsealed snapshot on which k3s works"] = trying.When(fsm.Is(k3sflow.K3sHealthy)).To(Running)
		paths[after+" rejects one on which it fails"] = trying.When(fsm.Is(k3sflow.K3sFailing)).To(RejectSnapshot, k3sflow.K3sInstall)
		paths[after+" does not blame it for a full disk"] = trying.When(fsm.Is(k3sflow.K3sFailing), Hindered.Yes()).Stays()
	}
	return paths
}

func restores() fsmtest.Paths {
	asked := RestoreAsked.Yes()
	rebooting := standalone().When(asked).To(RestoreReboot).When(RestoreAsked.No())
	return fsmtest.Paths{
		"an entry is brought back after a reboot": booted(rebooting).When(RecordFits.Yes(), Rebooted.Yes()).To(RestoreReboot, MakeWay, BringBack, Adopt, Running),
		"and not before":         rebooting.To(RestoreReboot),
		"it goes before a trial": member().When(asked, k3sflow.OverrideChanged.Yes(), fsm.Is(k3sflow.TrialOfOverride)).To(RestoreReboot),
		"and after a leave":      member().When(asked, fsm.Is(k3sflow.WishLeave)).To(RecordLeave),

		"a founder that waits for former peers can be asked": founder().When(asked).To(RestoreReboot),
		"so can a joiner that waits":                         joiner().To(k3sflow.AwaitPeer).When(asked).To(RestoreReboot),
		"and one that has stalled":                           fsmtest.From(JoinStalled).When(fsm.Is(k3sflow.WishJoiner), asked).To(RestoreReboot),
	}
}

func updates() fsmtest.Paths {
	staged := standalone().When(k3sflow.ReleaseStaged.Yes())
	saving := staged.When(fsm.Is(k3sflow.TrialOfRelease)).To(k3sflow.BackUpK3s).When(fsm.Is(k3sflow.TrialUnderWay), fsm.Is(k3sflow.K3sStopped))
	trying := saving.To(k3sflow.SwitchK3s, k3sflow.VerifyK3s)
	checking := trying.When(fsm.Is(k3sflow.K3sFailing)).To(k3sflow.RollBackK3s).When(fsm.Is(k3sflow.K3sStopped)).To(k3sflow.VerifyOldK3s)
	return fsmtest.Paths{
		"a release that works is kept":          trying.To(k3sflow.FinishUpdate, Running),
		"it waits for a fit node":               staged.When(fsm.Is(k3sflow.TrialWaiting)).Stays(),
		"a conversion waits for it":             staged.When(fsm.Is(k3sflow.TrialWaiting), fsm.Is(k3sflow.WishFounder, k3sflow.WishJoiner)).Stays(),
		"a leave waits for the trial's end":     trying.When(fsm.Is(k3sflow.WishLeave)).To(k3sflow.FinishUpdate, Running, RecordLeave),
		"with no backup, nothing is switched":   saving.TimesOut().To(k3sflow.RejectUpdate, Running),
		"a switch that hangs is undone":         saving.To(k3sflow.SwitchK3s).TimesOut().To(k3sflow.RollBackK3s),
		"a release that hangs is rolled back":   trying.TimesOut().To(k3sflow.RollBackK3s),
		"a release that crashes is rolled back": checking.To(k3sflow.RejectUpdate, Running),

		"the old release fails too, so its datastore is seen to": checking.When(fsm.Is(k3sflow.K3sFailing)).To(k3sflow.MatchDatastore, k3sflow.RejectUpdate, Running),
		"all hangs, and the update still ends":                   checking.TimesOut().To(k3sflow.MatchDatastore).TimesOut().To(k3sflow.RejectUpdate, Running),
	}
}

func overrides() fsmtest.Paths {
	changed := standalone().When(k3sflow.OverrideChanged.Yes(), fsm.Is(k3sflow.TrialOfOverride))
	staging := changed.To(k3sflow.StageOverride).When(fsm.Is(k3sflow.TrialUnderWay), fsm.Is(k3sflow.K3sStopped))
	trying := staging.To(k3sflow.VerifyOverride)
	checking := trying.When(fsm.Is(k3sflow.K3sFailing)).To(k3sflow.RevertOverride).When(fsm.Is(k3sflow.K3sStopped)).To(k3sflow.VerifyOldOverride)
	return fsmtest.Paths{
		"an override that works is kept":       trying.To(k3sflow.KeepOverride, Running),
		"it goes before a release and a join":  changed.When(k3sflow.ReleaseStaged.Yes(), fsm.Is(k3sflow.WishJoiner)).To(k3sflow.StageOverride),
		"one that cannot be staged is dropped": staging.TimesOut().To(k3sflow.RevertOverride),
		"one that hangs k3s is dropped":        trying.TimesOut().To(k3sflow.RevertOverride),
		"one that crashes k3s is dropped":      checking.To(Running),
		"k3s crashes without it too":           checking.When(fsm.Is(k3sflow.K3sFailing)).To(Running),
		"k3s hangs without it too":             checking.TimesOut().To(Running),
	}
}

func reboots() fsmtest.Paths {
	approved := fsm.Is(MaintenanceApproved)
	rebooting := awaiting(actions.RebootWork).When(approved).To(MaintenanceReboot)
	return fsmtest.Paths{
		"a node runs while it waits for its turn": member().When(fsm.Is(MaintenanceNeeded)).Stays(),
		"an approved member reboots once": booted(rebooting).When(RecordFits.Yes(), Rebooted.Yes(), fsm.Is(MaintenanceIdle)).
			To(MaintenanceReboot, Running).Stays(),
		"so does a standalone node":                  standalone().When(approved, fsm.Is(k3sflow.WishNone, k3sflow.WishUnknown)).To(MaintenanceReboot),
		"a reboot that did not happen is asked anew": rebooting.To(MaintenanceReboot),
		"a conversion goes first":                    standalone().When(approved, fsm.Is(k3sflow.WishFounder)).To(k3sflow.AcceptWish),
		"a leave takes its place":                    rebooting.When(fsm.Is(k3sflow.WishLeave)).To(RecordLeave),
	}
}

// upkeep says what holds in each step of work that is done with k3s running.
func upkeep(due fsmtest.Path, postponed fsm.State, steps ...fsm.State) fsmtest.Paths {
	paths := fsmtest.Paths{}
	for i, step := range steps {
		at, in := due.To(steps[:i+1]...).When(fsm.Is(UpkeepNone)), "in "+string(step)+", "
		paths[in+"a passing failure is tried again"] = at.Fails().Stays()
		paths[in+"a lasting one lets the node run on"] = at.When(GivenUp.Yes()).Fails().To(postponed, Running).Stays()
		paths[in+"so does a hang"] = at.TimesOut().To(postponed, Running)
		paths[in+"a k3s that fails makes way for a cure"] = at.When(fsm.Is(k3sflow.K3sFailing)).To(postponed, Running)
		paths[in+"an override waits"] = at.When(k3sflow.OverrideChanged.Yes(), fsm.Is(k3sflow.TrialOfOverride)).Stays()
		paths[in+"a k3s update waits"] = at.When(k3sflow.ReleaseStaged.Yes(), fsm.Is(k3sflow.TrialOfRelease)).Stays()
		paths[in+"a reboot waits"] = at.When(fsm.Is(MaintenanceApproved)).Stays()
		paths[in+"a leave does not wait"] = at.When(fsm.Is(k3sflow.WishLeave)).To(RecordLeave)
		paths[in+"a power cut loses no step"] = booted(at).When(RecordFits.Yes()).To(step)
	}
	return paths
}

func componentUpdates() fsmtest.Paths {
	due := fsm.Is(UpkeepComponents)
	steps := []fsm.State{BeginComponentUpdate, UpdateMultus, UpdateKubeVirt, UpdateCDI, UpdateLonghorn, FinishComponentUpdate}
	paths := upkeep(member().When(due), PostponeComponentUpdate, steps...)
	paths["the add-ons are updated one at a time"] = standalone().When(due).To(steps...).When(fsm.Is(UpkeepNone)).To(Running).Stays()
	paths["a conversion waits for the end"] = standalone().When(due).To(BeginComponentUpdate).When(fsm.Is(k3sflow.WishFounder)).To(steps[1:]...).To(Running, k3sflow.AcceptWish)
	blocked := standalone().When(due, fsm.Is(k3sflow.TrialWaiting), fsm.Is(k3sflow.WishNone, k3sflow.WishFounder))
	paths["an override that cannot be tried yet holds up no update"] = blocked.When(k3sflow.OverrideChanged.Yes()).To(BeginComponentUpdate)
	paths["nor does such a release"] = blocked.When(k3sflow.ReleaseStaged.Yes()).To(BeginComponentUpdate)
	paths["k3s is updated first, if both are due"] = member().When(due, k3sflow.ReleaseStaged.Yes(), fsm.Is(k3sflow.TrialOfRelease)).To(k3sflow.BackUpK3s)
	return paths
}

func tieBreakers() fsmtest.Paths {
	due := member().When(fsm.Is(UpkeepTieBreaker))
	steps := []fsm.State{CordonNode, DrainNode, MoveReplicas, ConfineAddOns}
	paths := upkeep(due, PostponeTieBreaker, steps...)
	paths["the add-ons leave a tie-breaker last"] = due.To(steps...).When(fsm.Is(UpkeepNone)).To(Running).Stays()
	paths["a standalone node is never drained"] = standalone().When(fsm.Is(UpkeepTieBreaker)).Stays()
	return paths
}

func putBacks() fsmtest.Paths {
	due := fsm.Is(UpkeepPutBack)
	paths := upkeep(member().When(due), PostponePutBack, PutBackAddOns)
	paths["a missing add-on is put back"] = standalone().When(due).To(PutBackAddOns).When(fsm.Is(UpkeepNone)).To(Running).Stays()
	paths["a cure interrupts that"] = standalone().When(due).To(PutBackAddOns).When(k3sflow.CureDue.Yes()).To(k3sflow.ConfirmDamage)
	paths["but not on the way to base mode"] = standalone().When(due, fsm.Is(k3sflow.WishFounder)).To(k3sflow.AcceptWish)
	blocked := standalone().When(due, fsm.Is(k3sflow.TrialWaiting), fsm.Is(k3sflow.WishNone, k3sflow.WishFounder))
	paths["an override that cannot be tried yet keeps no add-on away"] = blocked.When(k3sflow.OverrideChanged.Yes()).To(PutBackAddOns)
	paths["nor does a release that cannot"] = blocked.When(k3sflow.ReleaseStaged.Yes()).To(PutBackAddOns)
	return paths
}
