package lifecycle_test

import (
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/fsm/fsmtest"
	"github.com/nodefsm/nodefsm/states/k3sflow"
	. "github.com/nodefsm/nodefsm/states/lifecycle" //nolint:revive // a path reads better with bare names
)

func plannedRestarts() fsmtest.Paths {
	due := fsm.Not(k3sflow.RestartNone)
	stopping := standalone().When(due).To(k3sflow.StopK3s).When(fsm.Is(k3sflow.RestartNone))
	starting := stopping.To(k3sflow.VerifyRestart)
	return fsmtest.Paths{
		"a standalone node restarts once":        starting.To(Running).Stays(),
		"so does a member":                       member().When(due).To(k3sflow.StopK3s),
		"a conversion goes before a restart":     standalone().When(due, fsm.Is(k3sflow.WishFounder)).To(k3sflow.AcceptWish),
		"so does a trial, which is one":          standalone().When(due, k3sflow.OverrideChanged.Yes(), fsm.Is(k3sflow.TrialOfOverride)).To(k3sflow.StageOverride),
		"a restart does not wait for a trial":    standalone().When(due, fsm.Is(k3sflow.WishFounder), k3sflow.OverrideChanged.Yes(), fsm.Is(k3sflow.TrialWaiting)).To(k3sflow.StopK3s),
		"not for that of a release either":       standalone().When(due, fsm.Is(k3sflow.WishFounder), k3sflow.ReleaseStaged.Yes(), fsm.Is(k3sflow.TrialWaiting)).To(k3sflow.StopK3s),
		"k3s starts though nothing was prepared": stopping.TimesOut().To(k3sflow.VerifyRestart),
		"a k3s that hangs ends the restart":      starting.TimesOut().To(Running),
		"so does one that crashes":               starting.When(fsm.Is(k3sflow.K3sFailing)).To(Running),
		"a cure comes into a restart":            starting.When(k3sflow.CureDue.Yes()).To(k3sflow.ConfirmDamage).When(k3sflow.CureDue.No()).To(k3sflow.VerifyRestart),
	}
}

func renames() fsmtest.Paths {
	due := fsm.Is(UpkeepRename)
	inheriting := standalone().When(due).To(InheritNode).When(fsm.Is(UpkeepNone))
	paths := fsmtest.Paths{
		"a renamed node ends with one Node":     inheriting.To(RetireNode, FinishRename, Running).Stays(),
		"so does a renamed member":              member().When(due).To(InheritNode),
		"a rename does not wait for a trial":    standalone().When(due, fsm.Is(k3sflow.WishFounder), k3sflow.OverrideChanged.Yes(), fsm.Is(k3sflow.TrialWaiting)).To(InheritNode),
		"nor for that of a release":             standalone().When(due, fsm.Is(k3sflow.WishFounder), k3sflow.ReleaseStaged.Yes(), fsm.Is(k3sflow.TrialWaiting)).To(InheritNode),
		"a leave does not wait for a rename":    inheriting.When(fsm.Is(k3sflow.WishLeave)).To(RecordLeave),
		"a cure comes into a rename":            inheriting.When(k3sflow.CureDue.Yes()).To(k3sflow.ConfirmDamage).When(k3sflow.CureDue.No()).To(InheritNode),
		"a step of a rename is tried again":     inheriting.Fails().Stays(),
		"a postponed rename lets the node rest": fsmtest.From(PostponeRename).To(Running),
	}
	for _, state := range []fsm.State{InheritNode, RetireNode, FinishRename} {
		at := fsmtest.From(state)
		paths[string(state)+" fails for good"] = at.When(GivenUp.Yes()).Fails().To(PostponeRename)
		paths[string(state)+" takes too long"] = at.TimesOut().To(PostponeRename)
		paths[string(state)+" loses k3s"] = at.When(fsm.Is(k3sflow.K3sFailing)).To(PostponeRename)
	}
	return paths
}
