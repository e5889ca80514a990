package runner_test

import (
	"context"
	"fmt"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/runner"
)

// A machine is stopped in the middle of its second step. The next runner carries on there.
func ExampleProgram() {
	step := func(name string) fsm.Action[actions.Clock] {
		return func(clock actions.Clock, ctx context.Context) error {
			fmt.Println(name)
			return actions.Sleep(ctx, clock, time.Hour)
		}
	}
	b := fsm.New[actions.Clock]("bread", "knead")
	b.State("making").Doc("Make a loaf.").Resumable().Retry(time.Second, time.Minute)
	b.State("knead").In("making").Doc("Knead.").Do(step("kneading")).On(fsm.Done).To("bake")
	b.State("bake").In("making").Doc("Bake.").Do(step("baking")).On(fsm.Done).To("served")
	b.State("served").Doc("Rest.").Resumable().Resting()
	bread := runner.Program[actions.Clock, struct{}]{
		Machine: b.MustBuild(),
		Open:    func(host actions.Host, _ *runner.Store[struct{}]) actions.Clock { return host.Clock },
	}

	// On a device, command.Main(bread) does the rest. This host is in memory.
	var scheduler actionstest.Scheduler
	defer scheduler.Close()
	disk := actionstest.NewFS(scheduler.NewClock(time.Now()), actionstest.NewDisk())
	for range 2 {
		clock := scheduler.NewClock(time.Now())
		r := bread.New(context.Background(), actions.Host{FS: disk, Clock: clock, Watcher: disk}, nil, nil)
		clock.Go(func() { r.Run(context.Background()) })
		_ = scheduler.Run(90*time.Minute, func() bool { return false }) // it ends at the limit
		fmt.Println("the power is cut in", r.State())
		clock.Stop()
		disk.Cut(actionstest.LoseAll())
	}
	// Output:
	// kneading
	// baking
	// the power is cut in bake
	// baking
	// the power is cut in served
}
