package lifecycle_test

import (
	"testing"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/fsm/fsmtest"
	"github.com/nodefsm/nodefsm/states/k3sflow"
	"github.com/nodefsm/nodefsm/states/lifecycle"
)

func TestInclude_Paths(t *testing.T) {
	b := lifecycle.Declare()
	lifecycle.Include(b, actions.AddOn{Name: "a", Doc: "Apply a."})
	lifecycle.Include(b, actions.AddOn{Name: "b", Doc: "Apply b."})
	a, other := lifecycle.AddOnIs("a", lifecycle.AddOnDue), lifecycle.AddOnIs("b", lifecycle.AddOnDue)
	adding := standalone().When(fsm.Is(lifecycle.UpkeepAddOns), a, other).To("add-a")
	fsmtest.Follow(t, b.MustBuild(), fsmtest.Paths{
		"first boot applies them after the stock ones": fsmtest.From(lifecycle.Descheduler).When(a, other).To("a", "b", lifecycle.AddOnsReady),
		"one that hangs gives way":                     fsmtest.From("a").When(a, other, fsm.Is(k3sflow.K3sHealthy)).TimesOut().To("b"),
		"an installed node adds one at a time":         adding.When(lifecycle.AddOnIs("a", lifecycle.AddOnTried)).To(lifecycle.Running, "add-b"),
		"a wish to leave does not wait":                adding.When(fsm.Is(k3sflow.WishLeave)).To(lifecycle.RecordLeave),
		"base mode removes them first, from the last": fsmtest.From(lifecycle.KeepStandalone).When(fsm.Is(k3sflow.WishFounder)).
			To("remove-b", "remove-a", lifecycle.RemoveDescheduler),
	})
}
