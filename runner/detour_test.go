package runner_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/runner"
)

func TestDetour_GoesBackAfterACutAndDoesNotEnterTheStateAnew(t *testing.T) {
	const jammed, shut fsm.Flag = "jammed", "shut"
	counts := runner.Stores[int](func(entries *int) { *entries++ })
	b := fsm.New[struct{}]("printer", "idle")
	b.State("idle").Doc("Wait.").Resting().Resumable().On(fsm.Changed).If(shut.Yes()).To("print")
	b.State("print").Doc("Print.").Resting().Resumable().With(counts).On(fsm.Changed).If(jammed.Yes()).To("open")
	b.State("unjam").Doc("Clear a jam.").Detour()
	b.State("open").In("unjam").Doc("Wait for the lid.").On(fsm.Changed).If(shut.No()).To("clear")
	b.State("clear").In("unjam").Doc("Wait for the paper.").On(fsm.Changed).If(jammed.No()).To(fsm.Stored)
	machine := b.MustBuild()

	for name, stored := range map[string]bool{"with a store": true, "without one": false} {
		t.Run(name, func(t *testing.T) {
			actionstest.Run(t, func(ctx context.Context, clock *actionstest.Clock) {
				fsys, facts, changes := actionstest.NewFS(clock, actionstest.NewDisk()), fsm.Facts{}, new(actions.Signal)
				var r *runner.Runner[struct{}]
				start := func() context.CancelFunc {
					config := runner.Config[struct{}]{Machine: machine, Clock: clock, Changes: changes, Observe: func(struct{}) fsm.Facts { return facts }}
					if stored {
						config.Keeper = runner.NewStore[int](fsys, "/store", nil)
					}
					ctx, stop := context.WithCancel(ctx)
					r = runner.New(config)
					clock.Go(func() { r.Run(ctx) })
					return stop
				}
				after := func(isJammed, isShut bool) fsm.State {
					facts = fsm.Facts{}
					fsm.SetFlag(facts, jammed, isJammed)
					fsm.SetFlag(facts, shut, isShut)
					changes.Notify()
					clock.Wait(ctx, time.Minute, nil)
					return r.State()
				}

				stop := start()
				assert.EqualValues(t, "open", after(true, true))
				assert.EqualValues(t, "clear", after(true, false))
				if stored {
					stop()
					clock.Wait(ctx, time.Second, nil)
					fsys.Cut(actionstest.LoseAll())
					stop = start()
					assert.EqualValues(t, "clear", after(true, false))
				}
				assert.EqualValues(t, "print", after(false, false))
				if stop(); stored {
					record, err := runner.ReadRecord[int](fsys, "/store")
					assert.NoError(t, err)
					assert.Equal(t, runner.Record[int]{State: "print", Payload: 1}, record)
				}
			})
		})
	}
}
