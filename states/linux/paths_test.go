package linux_test

import (
	"slices"
	"testing"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/fsm/fsmtest"
	"github.com/nodefsm/nodefsm/states/k3sflow"
	"github.com/nodefsm/nodefsm/states/lifecycle"
	. "github.com/nodefsm/nodefsm/states/linux" //nolint:revive // a path reads better with bare names
)

func TestPaths(t *testing.T) { follow(t, Machine().Table, lifecycle.Machine().Rules()) }

// follow fails on a path that is not taken, and on a rule that is neither on a path nor EVE's too.
func follow(t fsmtest.TB, table *fsm.Table, eve []fsm.Rule) {
	t.Helper()
	facts := table.Facts()
	for _, rule := range fsmtest.Follow(t, table, flows()...) {
		if !slices.ContainsFunc(eve, func(theirs fsm.Rule) bool { return narrows(theirs, rule, facts) }) {
			t.Errorf("no path takes the rule %v", rule)
		}
	}
}

// narrows reports whether one of EVE's rules is this one, but for conditions on facts that a
// Linux host lacks. The paths of package lifecycle take each of those.
func narrows(theirs, ours fsm.Rule, facts []fsm.Fact) bool {
	if theirs.From != ours.From || theirs.On != ours.On || theirs.To != ours.To {
		return false
	}
	theirs.If = slices.DeleteFunc(slices.Clone(theirs.If), func(c fsm.Cond) bool {
		return !slices.ContainsFunc(facts, func(f fsm.Fact) bool { return f.Name == c.Fact.Name })
	})
	return theirs.String() == ours.String()
}

func flows() []fsmtest.Paths {
	return []fsmtest.Paths{starts(), atRest(), addOns(), entries(), leaves()}
}

func standalone() fsmtest.Path {
	return fsmtest.From(k3sflow.Running).When(Installed.Yes(), Outside.Yes(), fsm.Is(k3sflow.K3sHealthy))
}

func member() fsmtest.Path {
	return standalone().When(Outside.No(), k3sflow.Committed.Yes(), k3sflow.ClusterWanted())
}

func starts() fsmtest.Paths {
	found := fsmtest.From(TakeOver).When(Outside.Yes())
	blank := found.To(k3sflow.K3sInstall)
	first := blank.To(k3sflow.NodeReady)
	return fsmtest.Paths{
		"a blank host installs":                    first.When(Installed.Yes()).To(k3sflow.Running).Stays(),
		"a working k3s is left as it is":           found.When(Installed.Yes()).To(k3sflow.Running).Stays(),
		"a release that was on trial is judged":    found.When(Installed.Yes(), OnTrial.Yes()).To(k3sflow.VerifyK3s),
		"unreadable files are not taken for none":  found.Fails().Stays(),
		"a blank founder starts alone":             blank.When(fsm.Is(k3sflow.WishFounder)).To(k3sflow.NodeReady).When(Installed.Yes()).To(k3sflow.Running, k3sflow.AcceptWish),
		"a blank joiner makes no datastore":        blank.When(fsm.Is(k3sflow.WishJoiner, k3sflow.WishUnknown)).To(k3sflow.AcceptWish),
		"one that is let off installs by itself":   blank.When(fsm.Is(k3sflow.WishJoiner)).To(k3sflow.AcceptWish).When(fsm.Is(k3sflow.WishNone)).To(k3sflow.Running, k3sflow.K3sInstall, k3sflow.NodeReady),
		"an adopted member does not join again":    blank.When(Outside.No(), fsm.Is(k3sflow.WishJoiner)).To(k3sflow.NodeReady),
		"damage is cured before the first start":   first.When(k3sflow.CureDue.Yes()).To(k3sflow.ConfirmDamage),
		"another release replaces one that fails":  first.When(fsm.Is(k3sflow.K3sFailing), k3sflow.ReleaseStaged.Yes()).To(k3sflow.K3sInstall),
		"a power cut does not repeat the takeover": first.Restarts().To(k3sflow.Running),
	}
}

// atRest says which work goes first, and that add-ons wait for all of it.
func atRest() fsmtest.Paths {
	busy := member().When(AddOnsDue.Yes())
	wanted, restart, turn := busy.When(k3sflow.BackupWanted.Yes()), fsm.Not(k3sflow.RestartNone), k3sflow.TurnDue.Yes()
	paths := fsmtest.Paths{
		"a restart goes before a restore": wanted.When(restart).To(k3sflow.StopK3s),
		"so does a turn":                  wanted.When(turn).To(k3sflow.AwaitTurn),
	}
	for name, p := range map[string]fsmtest.Path{
		"nothing":     wanted,
		"an override": wanted.When(k3sflow.OverrideChanged.Yes()),
		"a release":   wanted.When(k3sflow.ReleaseStaged.Yes()),
		"both":        wanted.When(k3sflow.OverrideChanged.Yes(), k3sflow.ReleaseStaged.Yes()),
	} {
		held := p.When(fsm.Is(k3sflow.TrialUnderWay))
		paths["a backup is restored, with "+name+" waiting"] = p.When(fsm.Is(k3sflow.TrialWaiting)).To(k3sflow.RestoreBackup)
		paths["and before a restart that cannot begin, with "+name] = held.When(restart).To(k3sflow.RestoreBackup)
		paths["and before such a turn, with "+name] = held.When(turn).To(k3sflow.RestoreBackup)
	}
	return paths
}

func addOns() fsmtest.Paths {
	due := standalone().When(AddOnsDue.Yes())
	applying := due.To(ApplyAddOns).When(AddOnsDue.No())
	turn := member().When(k3sflow.TurnDue.Yes()).To(k3sflow.AwaitTurn)
	founder := due.When(fsm.Is(k3sflow.WishFounder))
	blocked := founder.When(fsm.Is(k3sflow.TrialWaiting))
	return fsmtest.Paths{
		"add-ons are applied":                     applying.To(k3sflow.Running).Stays(),
		"the node runs on if they fail":           applying.Fails().To(k3sflow.Running).Stays(),
		"and if they hang":                        applying.TimesOut().To(k3sflow.Running).Stays(),
		"a cure goes first":                       due.When(k3sflow.CureDue.Yes()).To(k3sflow.ConfirmDamage),
		"so does the way into a cluster":          founder.To(k3sflow.AcceptWish),
		"unless an override holds that up":        blocked.When(k3sflow.OverrideChanged.Yes()).To(ApplyAddOns),
		"or a release":                            blocked.When(k3sflow.ReleaseStaged.Yes()).To(ApplyAddOns),
		"a member that needs no turn takes none":  member().When(AddOnsDue.Yes()).To(ApplyAddOns),
		"any other applies them in its turn":      turn.When(fsm.Is(k3sflow.Work(actions.AddOnWork))).To(ApplyAddOns),
		"a turn for a reboot is given up, unused": turn.When(fsm.Is(k3sflow.Work(actions.RebootWork))).To(k3sflow.Running),
	}
}

func entries() fsmtest.Paths {
	accepted := standalone().When(k3sflow.ClusterWanted()).To(k3sflow.AcceptWish)
	rotating, waiting := accepted.To(k3sflow.RotateToken), accepted.When(fsm.Is(k3sflow.ByJoining)).To(k3sflow.AwaitPeer)
	return fsmtest.Paths{
		"a founder keeps its objects":       rotating.To(k3sflow.StopStandalone, k3sflow.FoundEtcd).When(Outside.No()).To(k3sflow.Running).Stays(),
		"a joiner gives up its own":         waiting.To(k3sflow.StopStandalone, k3sflow.DropIdentity, k3sflow.Join).When(Outside.No()).To(k3sflow.Running).Stays(),
		"an unclear wish begins nothing":    standalone().When(fsm.Is(k3sflow.WishUnknown)).Stays(),
		"a deleted wish ends the wait":      waiting.When(fsm.Is(k3sflow.WishNone)).To(k3sflow.Running).Stays(),
		"an override is tried meanwhile":    waiting.When(k3sflow.OverrideChanged.Yes(), fsm.Is(k3sflow.TrialOfOverride)).To(k3sflow.Running, k3sflow.StageOverride),
		"and a release":                     waiting.When(k3sflow.ReleaseStaged.Yes(), fsm.Is(k3sflow.TrialOfRelease)).To(k3sflow.Running, k3sflow.BackUpK3s),
		"a joiner is cured while it waits":  waiting.When(k3sflow.CureDue.Yes()).To(k3sflow.ConfirmDamage),
		"and a founder before it has begun": rotating.When(k3sflow.CureDue.Yes()).To(k3sflow.ConfirmDamage),
	}
}

func leaves() fsmtest.Paths {
	asked := fsm.Is(k3sflow.WishLeave)
	deleting := member().When(asked).To(DeleteNode)
	withdrawn := deleting.When(fsm.Not(k3sflow.WishLeave))
	return fsmtest.Paths{
		"a member leaves, and starts alone":   deleting.To(ForsakeCluster, k3sflow.NodeReady),
		"it needs no answer from the others":  deleting.TimesOut().To(ForsakeCluster),
		"nor a k3s that works":                member().When(asked, fsm.Is(k3sflow.K3sFailing), k3sflow.CureDue.Yes()).To(DeleteNode),
		"nor its turn":                        fsmtest.From(k3sflow.AwaitTurn).When(asked).To(DeleteNode),
		"nor the end of its join":             fsmtest.From(k3sflow.Join).When(asked).To(DeleteNode),
		"a withdrawn leave keeps the data":    withdrawn.To(k3sflow.Running),
		"also if the others do not answer":    withdrawn.TimesOut().To(k3sflow.Running),
		"once data has moved, a leave is due": deleting.To(ForsakeCluster).When(fsm.Not(k3sflow.WishLeave)).Fails().Stays().Restarts().To(k3sflow.NodeReady),
	}
}
