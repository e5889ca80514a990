package fsm_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/nodefsm/nodefsm/fsm"
)

// Door is a fact with two values.
type Door string

const Open, Shut Door = "open", "shut"

func (Door) Fact() fsm.Fact { return fsm.NewFact("door", Open, Shut) }

const Loaded fsm.Flag = "loaded"

// Washer is what the actions run on.
type Washer struct {
	door   Door
	loaded bool
}

func (*Washer) Fill(context.Context) error { fmt.Println("  (water runs)"); return nil }
func (*Washer) Wash(context.Context) error { fmt.Println("  (drum turns)"); return nil }

func (w *Washer) Observe() fsm.Facts {
	facts := fsm.Facts{}
	fsm.Set(facts, w.door)
	fsm.SetFlag(facts, Loaded, w.loaded)
	return facts
}

func washer() *fsm.Builder[*Washer] {
	m := fsm.New[*Washer]("washer", "idle")
	m.State("idle").Doc("Wait for laundry.").Resting().
		On(fsm.Changed).If(fsm.Is(Shut), Loaded.Yes()).To("fill")
	m.State("cycle").Doc("Wash one load.").
		On(fsm.Changed).If(fsm.Is(Open)).To("idle").
		On(fsm.Failed).To("finished")
	m.State("fill").In("cycle").Doc("Let water in.").Do((*Washer).Fill).
		On(fsm.Done).To("wash")
	m.State("wash").In("cycle").Doc("Turn the drum.").Do((*Washer).Wash).
		On(fsm.Done).To("finished")
	m.State("finished").Doc("Wait to be emptied.").Resting().
		On(fsm.Changed).If(Loaded.No()).To("idle")
	return m
}

// A washing machine, and the smallest loop that runs one.
func Example() {
	machine := washer().MustBuild()
	w := &Washer{door: Shut, loaded: true}

	at := fsm.Position{State: machine.Initial()}
	for {
		step, err := machine.Fire(at, fsm.Changed, w.Observe())
		if action := machine.Action(at.State); errors.Is(err, fsm.ErrNoRule) && action != nil {
			outcome := fsm.Done
			if action(w, context.Background()) != nil {
				outcome = fsm.Failed
			}
			step, err = machine.Fire(at, outcome, w.Observe())
		}
		if err != nil {
			fmt.Printf("%s: %v\n", at.State, err)
			return
		}
		fmt.Printf("%s: %s, so %s\n", step.From, step.On, step.To)
		at.State = step.To
	}
	// Output:
	// idle: changed, so fill
	//   (water runs)
	// fill: done, so wash
	//   (drum turns)
	// wash: done, so finished
	// finished: no rule applies
}

func ExampleTable_Explain() {
	w := &Washer{door: Open, loaded: true}
	for _, exit := range washer().MustBuild().Explain("idle", w.Observe()) {
		fmt.Println("to", exit.To, "held by", exit.HeldBy)
	}
	// Output: to fill held by [door is open, not shut]
}

// A rule that can match together with one of its parent's is refused.
func ExampleBuilder_Build() {
	m := washer()
	m.State("wash").On(fsm.Changed).If(Loaded.No()).To("finished")
	_, err := m.Build()
	if problem, ok := errors.AsType[*fsm.Problem](err); ok {
		fmt.Println(problem.Flaw, "at", problem.State, "when", problem.Example)
	}
	// Output: overlap at wash when door=open loaded=no
}

// A step is added to a machine that was declared elsewhere.
func ExampleBuilder_Redirect() {
	m := washer()
	m.Redirect("wash", "soak")
	m.State("soak").In("cycle").Doc("Let the stains soak.").Do((*Washer).Fill).
		On(fsm.Done).To("wash")
	step, _ := m.MustBuild().Fire(fsm.Position{State: "fill"}, fsm.Done, nil)
	fmt.Println(step.To)
	// Output: soak
}
