package lifecycle_test

import (
	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/fsm/fsmtest"
	"github.com/nodefsm/nodefsm/states/k3sflow"
	. "github.com/nodefsm/nodefsm/states/lifecycle" //nolint:revive // a path reads better with bare names
)

// awaiting takes a member to where it waits for its turn.
func awaiting(work actions.WorkKind) fsmtest.Path {
	return member().When(k3sflow.TurnDue.Yes(), fsm.Is(k3sflow.Work(work))).To(k3sflow.AwaitTurn).When(k3sflow.TurnDue.No())
}

func turns() fsmtest.Paths {
	updating := awaiting(actions.ReleaseWork)
	defragmenting := awaiting(actions.DefragmentWork).To(k3sflow.Defragment)
	rotating := awaiting(actions.TokenWork).To(k3sflow.RotateClusterToken)
	freeing := curing(member(), k3sflow.FreeSpace)
	return fsmtest.Paths{
		"a member is updated in its turn":            updating.To(k3sflow.BackUpK3s),
		"so is its override tried":                   awaiting(actions.OverrideWork).To(k3sflow.StageOverride),
		"so is its k3s restarted":                    awaiting(actions.RestartWork).To(k3sflow.StopK3s),
		"so are the add-ons updated":                 awaiting(actions.AddOnWork).To(BeginComponentUpdate),
		"an approved reboot waits for the turn":      member().When(fsm.Is(MaintenanceApproved)).Stays(),
		"work that may no longer begin is given up":  updating.When(fsm.Is(k3sflow.NoWork)).To(Running).Stays(),
		"a turn that has no work is given back":      updating.When(fsm.Is(k3sflow.NoWork), k3sflow.TurnDue.Yes()).To(Running),
		"a leave does not wait for a turn":           updating.When(fsm.Is(k3sflow.WishLeave)).To(RecordLeave),
		"nor does a cure":                            updating.When(k3sflow.CureDue.Yes()).To(k3sflow.ConfirmDamage).When(k3sflow.CureDue.No()).To(k3sflow.AwaitTurn),
		"a turn goes before the tie-breaker's drain": member().When(k3sflow.TurnDue.Yes(), fsm.Is(UpkeepTieBreaker)).To(k3sflow.AwaitTurn),

		"etcd is defragmented":                 defragmenting.To(Running),
		"a failure of that ends the turn":      defragmenting.Fails().To(Running),
		"so does a hang":                       defragmenting.TimesOut().To(Running),
		"the token is rotated":                 rotating.To(Running),
		"a rotation that fails is tried again": rotating.Fails().Stays(),
		"but not for ever in the same turn":    rotating.TimesOut().To(Running),
		"NOSPACE is cured without a turn":      freeing.To(k3sflow.EndCure, Running),
		"a cure of it that hangs is given up":  freeing.TimesOut().To(k3sflow.EndCure, Running),
	}
}
