// Package fsm declares a state machine as a table, and checks, steps and
// explains it.
//
// Guards are data, not functions. That is what lets one declaration give the
// running machine, a proof that it cannot get stuck, its diagrams (package
// draw), its exhaustive test (package fsmtest) and the answer to "why is it
// waiting?".
//
// # Facts
//
// A machine knows the world through facts, each with a few named values. A
// string type with a Fact method declares one, and a [Flag] is one that is yes
// or no:
//
//	type Door string
//
//	const Open, Shut Door = "open", "shut"
//
//	func (Door) Fact() fsm.Fact { return fsm.NewFact("door", Open, Shut) }
//
//	const Loaded fsm.Flag = "loaded"
//
// There are no events besides the four of [Trigger]. A request is a fact too, so
// it cannot be lost or arrive in the wrong state.
//
// # States and rules
//
// A state has at most one action. Its rules say where each outcome of the action
// leads, and where a change in the facts does:
//
//	m := fsm.New[*Washer]("washer", "idle")
//	m.State("idle").Doc("Wait for laundry.").Resting().
//		On(fsm.Changed).If(fsm.Is(Shut), Loaded.Yes()).To("wash")
//	m.State("wash").Doc("Turn the drum.").Do((*Washer).Wash).
//		On(fsm.Done).To("finished").
//		On(fsm.Failed).To("idle")
//	m.State("finished").Doc("Wait to be emptied.").Resting().
//		On(fsm.Changed).If(Loaded.No()).To("idle")
//	machine, err := m.Build()
//
// States nest with [StateBuilder.In], and a parent's rules apply to its
// children. Rules have no order and no priority.
//
// # Checks
//
// [Builder.Build] refuses a table in which two rules can match together, a state
// cannot be reached or left, an outcome has no rule, or the machine could never
// come to rest. Each [Problem] names the state and facts under which it shows.
//
// # Stepping
//
// A machine holds no state and runs nothing. The caller keeps a [Position],
// observes [Facts], asks [Table.Fire] for the next [Step] and runs the new
// state's [Machine.Action]:
//
//	facts := fsm.Facts{}
//	fsm.Set(facts, Shut)
//	fsm.SetFlag(facts, Loaded, true)
//	step, err := machine.Fire(fsm.Position{State: "idle"}, fsm.Changed, facts)
//
// When the answer is [ErrNoRule], [Table.Explain] says which facts hold each rule
// back. Package runner is such a caller, with a durable position, deadlines,
// retries and a journal.
package fsm
