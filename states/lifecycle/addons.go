package lifecycle

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/states/k3sflow"
)

// addOnLimit is how long an add-on may hold a node up without progress.
const addOnLimit = 15 * time.Minute

// applying declares an add-on's state in first boot. Past its deadline the node goes
// on, unless k3s is not healthy: the deadline then says nothing of the add-on.
func applying(b *builder, name, next fsm.State) *fsm.StateBuilder[actions.EVE] {
	return b.State(name).In(AddOns).Do(applyAddOn(string(name))).
		On(fsm.Timeout).If(fsm.Is(k3sflow.K3sHealthy)).To(next)
}

// removing declares an add-on's state on the way to base mode.
func removing(b *builder, name fsm.State) *fsm.StateBuilder[actions.EVE] {
	return b.State("remove-" + name).In(RemoveAddOns).Do(removeAddOn(string(name)))
}

func adding(name string) fsm.State { return fsm.State("add-" + name) }

func applyAddOn(name string) fsm.Action[actions.EVE] {
	return func(node do, ctx context.Context) error { return node.ApplyAddOn(ctx, name) }
}

func addAddOn(name string) fsm.Action[actions.EVE] {
	return func(node do, ctx context.Context) error { return node.AddAddOn(ctx, name) }
}

func tendAddOn(name string) fsm.Action[actions.EVE] {
	return func(node do, ctx context.Context) error { return node.TendAddOn(ctx, name) }
}

func removeAddOn(name string) fsm.Action[actions.EVE] {
	return func(node do, ctx context.Context) error { return node.RemoveAddOn(ctx, name) }
}

// Standing is how an included add-on stands on a node. Each has a fact of its own,
// which is called addon-NAME.
type Standing string

// The standings.
const (
	// AddOnUnwanted is that of every add-on in base mode too.
	AddOnUnwanted Standing = "unwanted"
	// AddOnDue has yet to have its state, at its present [actions.AddOn.Revision].
	AddOnDue Standing = "due"
	// AddOnTried has had its state, and is now looked after by its chore.
	AddOnTried Standing = "tried"
)

func addOnFact(name string) fsm.Fact {
	return fsm.NewFact("addon-"+name, AddOnUnwanted, AddOnDue, AddOnTried)
}

// AddOnIs is the condition that the named add-on has one of these standings.
func AddOnIs(name string, standings ...Standing) fsm.Cond {
	return fsm.Cond{Fact: addOnFact(name), Allowed: fsm.NewFact(name, standings...).Values}
}

func (s Situation) standing(a actions.AddOn) Standing {
	switch revision, tried := s.TriedAddOns[a.Name]; {
	case s.Disk.Base || !slices.Contains(s.WantedAddOns, a.Name):
		return AddOnUnwanted
	case tried && revision >= a.Revision && !s.State.Is(adding(a.Name)):
		return AddOnTried
	}
	return AddOnDue
}

// included is the trait by which [Included] finds an add-on again.
type included actions.AddOn

// Trait implements [fsm.Trait].
func (included) Trait() {}

// Included returns the add-ons that [Include] has added to a lifecycle.
func Included(table *fsm.Table) (addOns []actions.AddOn) {
	for _, state := range table.States() {
		if a, ok := fsm.Nearest[included](state.Traits); ok {
			addOns = append(addOns, actions.AddOn(a))
		}
	}
	return addOns
}

// Include declares an add-on beside the stock ones. It gets the state NAME in first
// boot, add-NAME for a node that is past that or has an earlier revision, remove-NAME for
// base mode, and the chore NAME. It is applied after all that were declared before it,
// and removed first.
func Include(b *fsm.Builder[actions.EVE], a actions.AddOn) {
	name, healthy := fsm.State(a.Name), fsm.Is(k3sflow.K3sHealthy)
	tried := Brings(func(s *Situation) {
		revisions := map[string]int{}
		maps.Copy(revisions, s.TriedAddOns)
		revisions[a.Name], s.TriedAddOns = a.Revision, revisions
	})

	b.Redirect(AddOnsReady, name)
	applying(b, name, AddOnsReady).Doc(a.Doc).With(included(a), tried).
		On(fsm.Done).To(AddOnsReady).
		On(fsm.Changed).If(AddOnIs(a.Name, AddOnUnwanted)).Otherwise().To(AddOnsReady)

	add := adding(a.Name)
	whenIdle(b, UpkeepAddOns).If(AddOnIs(a.Name, AddOnDue)).To(add)
	upkeepState(b, add).Needs(Containerd, K3s).Deadline(addOnLimit).Do(addAddOn(a.Name)).Doc(a.Doc).With(tried).
		On(fsm.Done).To(Running).
		On(fsm.Timeout).To(Running).
		On(fsm.Changed).If(AddOnIs(a.Name, AddOnUnwanted)).Otherwise().To(Running).
		On(fsm.Changed).If(fsm.Is(k3sflow.K3sFailing), fsm.Is(UpkeepNone)).Otherwise().To(Running)

	remove, next := "remove-"+name, firstRemoval(b)
	b.Redirect(next, remove)
	removing(b, name).Deadline(addOnLimit).Doc("Remove " + a.Name + ".").
		On(fsm.Done).To(next).
		On(fsm.Timeout).If(healthy).To(next)

	addOnChore(b, a.Name, tendAddOn(a.Name)).If(AddOnIs(a.Name, AddOnTried)).Files(a.Inputs...).
		Doc("Apply " + a.Name + " again if it is missing.")

	if daemon := fsm.Service(a.Name); a.Daemon != nil {
		b.State(remove).Stops(daemon)
		// Wherever k3s may be left at work for long, also just after a restart.
		for _, state := range []fsm.State{AddOns, Running, k3sflow.Preparing, k3sflow.Join, JoinStalled, Rewire, ComponentUpdate, TieBreaker, add} {
			b.State(state).Wants(daemon)
		}
	}
}

// firstRemoval returns the state that base mode begins with.
func firstRemoval(b *builder) fsm.State {
	for _, rule := range b.Rules() {
		if rule.From == KeepStandalone && rule.On == fsm.Done && rule.To != k3sflow.AcceptWish {
			return rule.To
		}
	}
	return RemoveDescheduler
}
