package lifecycle_test

import (
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/fsm/fsmtest"
	"github.com/nodefsm/nodefsm/states/k3sflow"
	. "github.com/nodefsm/nodefsm/states/lifecycle" //nolint:revive // a path reads better with bare names
)

// curing takes a node into the cure that begins with the given state.
func curing(p fsmtest.Path, cure fsm.State) fsmtest.Path {
	return p.When(k3sflow.CureDue.Yes(), fsm.Is(k3sflow.Cure(cure))).To(k3sflow.ConfirmDamage, cure).When(k3sflow.CureDue.No())
}

func recoveries() fsmtest.Paths {
	doubted := func(p fsmtest.Path) fsmtest.Path {
		return p.When(k3sflow.CureDue.Yes()).To(k3sflow.ConfirmDamage).When(k3sflow.CureDue.No())
	}
	paths := fsmtest.Paths{
		"a cut does not lose the way back": booted(doubted(fsmtest.From(Longhorn))).When(RecordFits.Yes()).To(k3sflow.ConfirmDamage, Longhorn),
		"a leave goes before a cure":       member().When(k3sflow.CureDue.Yes(), fsm.Is(k3sflow.WishLeave)).To(RecordLeave),
		"a cure goes before a conversion":  doubted(standalone().When(fsm.Is(k3sflow.WishFounder))).To(Running, k3sflow.AcceptWish),
		"a cure goes before a roll-back":   doubted(fsmtest.From(k3sflow.VerifyK3s).When(fsm.Is(k3sflow.K3sFailing))).To(k3sflow.VerifyK3s, k3sflow.RollBackK3s),
		"a damaged binary is replaced":     curing(standalone(), k3sflow.ReinstallK3s).To(k3sflow.EndCure, Running),
		"or not, in time":                  curing(standalone(), k3sflow.ReinstallK3s).TimesOut().To(k3sflow.EndCure, Running),
		"no cure comes into a switch":      fsmtest.From(k3sflow.SwitchK3s).When(k3sflow.CureDue.Yes()).To(k3sflow.VerifyK3s),
	}
	for _, state := range []fsm.State{
		Running, k3sflow.NodeReady, Snapshot, k3sflow.VerifyOldK3s, k3sflow.VerifyOverride, k3sflow.VerifyOldOverride,
		k3sflow.AwaitPeer, k3sflow.RotateToken, RemoveCDI, k3sflow.FoundEtcd, k3sflow.Join, JoinStalled, Rewire, UpdateCDI, DrainNode,
	} {
		paths["a false alarm leads back to "+string(state)] = doubted(fsmtest.From(state).When(fsm.Is(k3sflow.WishJoiner), fsm.Is(Cluster))).To(state)
	}
	return paths
}
