package runner_test

import (
	"context"
	"errors"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/runner"
)

const ordered fsm.Flag = "ordered"

// bakery is the world of a small machine: open > idle > bake > idle.
type bakery struct {
	*testing.T
	ctx     context.Context
	clock   *actionstest.Clock
	disk    *actionstest.Volume
	fs      *actionstest.FS
	changes actions.Signal
	store   *runner.Store[int]
	runner  *runner.Runner[*bakery]
	stop    context.CancelFunc

	ordered     bool
	oven        string // what the service is waited for
	hold, pause string
	bake, sweep func(context.Context) error
	observing   func()          // is called in the middle of a turn
	began       []time.Duration // of each bake
	demands     []fsm.Need
	entries     []runner.Entry
}

func (b *bakery) Open(context.Context) error { return b.store.Load() }

func (b *bakery) Bake(ctx context.Context) error {
	b.began = append(b.began, b.clock.Uptime())
	return b.bake(ctx)
}

func (b *bakery) Sweep(ctx context.Context) error { return b.sweep(ctx) }
func (b *bakery) Demand(need fsm.Need)            { b.demands = append(b.demands, need) }
func (b *bakery) Unmet(fsm.Need) error            { return awaited(b.oven) }
func (b *bakery) Holding(fsm.Spec) error          { return awaited(b.hold) }
func (b *bakery) Pausing(fsm.Spec) error          { return awaited(b.pause) }

func awaited(what string) error {
	if what == "" {
		return nil
	}
	return errors.New(what)
}

func bakeryMachine() *fsm.Machine[*bakery] {
	const stored fsm.Flag = "stored"
	m := fsm.New[*bakery]("bakery", "open")
	m.State("open").Doc("Read the store.").Do((*bakery).Open).Retry(time.Second, time.Second).
		On(fsm.Done).If(stored.Yes()).To(fsm.Stored).
		On(fsm.Done).If(stored.No()).To("idle")
	m.State("idle").Doc("Wait for an order.").Resting().Resumable().
		On(fsm.Changed).If(ordered.Yes()).To("bake")
	m.State("bake").Doc("Bake.").Resumable().Needs("oven").Do((*bakery).Bake).Deadline(time.Hour).Retry(time.Second, 4*time.Second).
		On(fsm.Done).To("served").
		On(fsm.Timeout).To("served").
		On(fsm.Changed).If(ordered.No()).To("idle")
	m.State("served").Doc("Done.").Resting().Resumable()
	m.Chore("sweep", (*bakery).Sweep).Doc("Sweep.").If(ordered.No()).Every(time.Minute).Files("/floor").Deadline(10 * time.Second)
	return m.MustBuild()
}

func inBakery(t *testing.T, test func(*bakery)) {
	actionstest.Run(t, func(ctx context.Context, clock *actionstest.Clock) {
		b := &bakery{T: t, ctx: ctx, clock: clock, disk: actionstest.NewDisk()}
		b.fs = actionstest.NewFS(clock, b.disk)
		b.bake, b.sweep = b.forever, func(context.Context) error { return nil }
		b.start()
		test(b)
	})
}

func (b *bakery) start() {
	b.store = runner.NewStore(b.fs, "/store", func(steps int, _ fsm.Step) int { return steps + 1 })
	b.runner = runner.New(runner.Config[*bakery]{
		Machine: bakeryMachine(), Env: b, Clock: b.clock, Changes: &b.changes, FS: b.fs, Keeper: b.store, Services: b, Operator: b,
		Observer: func(e runner.Entry) { b.entries = append(b.entries, e) },
		Observe: func(b *bakery) fsm.Facts {
			if b.observing != nil {
				b.observing()
			}
			facts := fsm.Facts{}
			fsm.SetFlag(facts, ordered, b.ordered)
			fsm.SetFlag(facts, "stored", b.store.Stored() != "")
			return facts
		},
	})
	ctx, stop := context.WithCancel(b.ctx)
	b.stop = stop
	b.clock.Go(func() { b.runner.Run(ctx) })
	b.pass(0)
}

func (b *bakery) forever(ctx context.Context) error {
	actions.Waiting(ctx, "the bread")
	return actions.Sleep(ctx, b.clock, actions.Forever)
}

// pass announces what the test has changed, and lets time pass.
func (b *bakery) pass(d time.Duration) {
	b.changes.Notify()
	b.clock.Wait(b.ctx, d+time.Millisecond, nil)
}

func (b *bakery) order() {
	b.ordered = true
	b.pass(0)
}

func (b *bakery) requireIn(state fsm.State) runner.Status {
	b.Helper()
	status := b.runner.Status()
	require.Equal(b, state, status.State)
	return status
}

func TestRun_StoresTheStateBeforeItsActionAndResumesThere(t *testing.T) {
	inBakery(t, func(b *bakery) {
		b.bake = func(ctx context.Context) error {
			assert.True(t, b.fs.Durable("/store/state.json"))
			record, err := runner.ReadRecord[int](b.fs, "/store")
			assert.NoError(t, err)
			assert.Equal(t, runner.Record[int]{State: "bake", Payload: 2}, record)
			return b.forever(ctx)
		}
		b.order()
		b.stop()
		b.pass(0)
		b.fs.Cut(actionstest.LoseAll())
		b.start()

		assert.Equal(t, "the bread", b.requireIn("bake").WaitingFor)
		assert.Len(t, b.began, 2)
		assert.True(t, b.entries[len(b.entries)-1].Resumed)
	})
}

func TestRun_HoldsTheStateWhileTheStoreCannotBeWritten(t *testing.T) {
	inBakery(t, func(b *bakery) {
		b.disk.Fail(syscall.ENOSPC)
		b.order()
		b.pass(2 * time.Hour)
		status := b.requireIn("bake")
		assert.Equal(t, "the store to become writable", status.WaitingFor)
		assert.Contains(t, status.LastError, "no space left")
		assert.Empty(t, b.began)
		assert.Empty(t, b.demands)

		b.disk.Fail(nil)
		b.pass(time.Minute)
		assert.Empty(t, b.requireIn("bake").LastError)
		assert.Len(t, b.began, 1)
	})
}

func TestRun_StoresTheLastStepWhenItIsStopped(t *testing.T) {
	inBakery(t, func(b *bakery) {
		b.disk.Fail(syscall.ENOSPC)
		b.order()
		b.requireIn("bake")
		b.disk.Fail(nil)
		b.stop() // before the loop has tried again
		b.pass(0)

		record, err := runner.ReadRecord[int](b.fs, "/store")
		require.NoError(t, err)
		assert.Equal(t, fsm.State("bake"), record.State)
		assert.Empty(t, b.demands)
	})
}

func TestRun_TakesNoStepOnceItIsStopped(t *testing.T) {
	inBakery(t, func(b *bakery) {
		b.observing = b.stop // the facts, or an action's failure, may then be the stop's own doing
		b.order()

		record, err := runner.ReadRecord[int](b.fs, "/store")
		require.NoError(t, err)
		assert.Equal(t, fsm.State("idle"), record.State)
	})
}

func TestRun_StartsNoActionOnceItIsStopped(t *testing.T) {
	inBakery(t, func(b *bakery) {
		b.oven = "the oven"
		b.order()
		b.requireIn("bake")
		b.oven, b.observing = "", b.stop
		b.pass(0)
		assert.Empty(t, b.began)
	})
}

func TestRetry_CountsForAFailureThatHasOnlyJustShown(t *testing.T) {
	inBakery(t, func(b *bakery) {
		b.bake = func(context.Context) error {
			if len(b.began) > 1 {
				return nil
			}
			b.observing = func() { b.observing = nil; b.runner.Retry() }
			return errors.New("no flour")
		}
		b.order()
		b.requireIn("served")
	})
}

func TestRun_RetriesAFailureOrPanicWithCappedBackOff(t *testing.T) {
	inBakery(t, func(b *bakery) {
		b.bake = func(context.Context) error { panic("burnt") }
		b.order()
		b.pass(12 * time.Second)
		var pauses []time.Duration
		for i := 1; i < len(b.began); i++ {
			pauses = append(pauses, b.began[i]-b.began[i-1])
		}
		assert.Equal(t, []time.Duration{time.Second, 2 * time.Second, 4 * time.Second, 4 * time.Second}, pauses)
		status := b.requireIn("bake")
		assert.Equal(t, "panic: burnt", status.LastError)
		assert.WithinDuration(t, b.clock.Now().Add(3*time.Second), status.NextRetry, 10*time.Millisecond)

		b.bake = func(context.Context) error { return nil }
		b.runner.Retry()
		b.pass(0)
		b.requireIn("served")
	})
}

func TestRun_AChangeCancelsTheActionAndWaitsForIt(t *testing.T) {
	inBakery(t, func(b *bakery) {
		var cause error
		b.bake = func(ctx context.Context) error {
			cause = b.forever(ctx)
			return actions.Sleep(b.ctx, b.clock, time.Second) // tidying up
		}
		b.order()
		b.ordered = false
		b.pass(0)
		b.requireIn("bake")
		b.pass(time.Second)
		b.requireIn("idle")
		assert.EqualError(t, cause, "leaving for idle")
	})
}

func TestStatus_SaysThatTheLoopHasStalled(t *testing.T) {
	inBakery(t, func(b *bakery) {
		b.bake = func(context.Context) error { return actions.Sleep(b.ctx, b.clock, 30*time.Minute) } // deaf to its own context
		b.order()
		b.pass(20 * time.Minute)
		assert.False(t, b.requireIn("bake").Stalled, "a long action is no stall")

		b.ordered = false
		b.pass(6 * time.Minute)
		status := b.requireIn("bake")
		assert.True(t, status.Stalled)
		assert.Contains(t, status.WaitingFor, "stalled")

		b.pass(5 * time.Minute)
		assert.False(t, b.requireIn("idle").Stalled)
	})
}

func TestRun_NeedsGateTheActionAndNeverTheRules(t *testing.T) {
	inBakery(t, func(b *bakery) {
		b.oven = "the oven to heat"
		b.order()
		assert.Equal(t, "the oven to heat", b.requireIn("bake").WaitingFor)
		assert.Contains(t, b.demands, fsm.Need{Service: "oven", Demand: fsm.Needed})
		b.ordered = false
		b.pass(0)
		b.requireIn("idle")
		assert.Empty(t, b.began)
	})
}

func TestRun_ADeadlineIsMonotonicAndRestartsOnProgress(t *testing.T) {
	inBakery(t, func(b *bakery) {
		b.bake = func(ctx context.Context) error {
			_ = actions.Sleep(ctx, b.clock, 30*time.Minute)
			actions.Progressed(ctx)
			return b.forever(ctx)
		}
		b.order()
		b.clock.SetNow(b.clock.Now().AddDate(10, 0, 0))
		b.pass(89 * time.Minute)
		b.requireIn("bake")
		b.pass(time.Minute)
		b.requireIn("served")
		assert.Equal(t, "no progress in 1h0m0s, waiting for the bread", b.entries[len(b.entries)-1].Error)
	})
}

func TestRun_AnOperatorHoldsTheActionAndTheDeadline(t *testing.T) {
	inBakery(t, func(b *bakery) {
		b.pause = "a resume"
		b.order()
		b.requireIn("idle")

		b.pause, b.hold = "", "a breakpoint"
		b.pass(5 * time.Hour)
		assert.Equal(t, "a breakpoint", b.requireIn("bake").WaitingFor)
		assert.Empty(t, b.began)

		b.hold = ""
		b.pass(59 * time.Minute)
		b.requireIn("bake")
		b.pass(2 * time.Minute)
		b.requireIn("served")
	})
}

func TestChores_WakeByPeriodAndFileWhileTheirGuardHolds(t *testing.T) {
	inBakery(t, func(b *bakery) {
		runs := 0
		b.sweep = func(context.Context) error { runs++; return nil }
		b.pass(3 * time.Minute)
		assert.Equal(t, 3, runs)
		require.NoError(t, files.Write(b.fs, "/floor", []byte("crumbs"), 0o644))
		b.pass(0)
		assert.Equal(t, 4, runs)
		b.order()
		b.pass(10 * time.Minute)
		assert.Equal(t, 4, runs)
		assert.Equal(t, "ordered is yes, not no", b.runner.Status().Chores["sweep"].HeldBy[0].String())
	})
}

func TestChores_NeedNoFileSystem(t *testing.T) {
	inBakery(t, func(b *bakery) {
		r := runner.New(runner.Config[*bakery]{
			Machine: bakeryMachine(), Env: b, Clock: b.clock, Changes: &b.changes,
			Observe: func(*bakery) fsm.Facts { return fsm.Facts{"ordered": "no", "stored": "no"} },
		})
		b.clock.Go(func() { r.Run(b.ctx) })
		b.pass(0)
		assert.True(t, r.Status().Chores["sweep"].Ran)
	})
}

func TestChores_AFailureShowsUntilItHeals(t *testing.T) {
	inBakery(t, func(b *bakery) {
		b.sweep = b.forever
		b.pass(70 * time.Second)
		assert.Contains(t, b.runner.Status().Chores["sweep"].LastError, "waiting for the bread: not finished after 10s")

		b.sweep = func(context.Context) error { return errors.New("no broom") }
		b.pass(time.Hour)
		assert.Equal(t, runner.ChoreStatus{Ran: true, LastError: "no broom"}, b.runner.Status().Chores["sweep"])

		b.sweep = func(context.Context) error { return nil }
		b.runner.Retry()
		b.pass(0)
		assert.True(t, b.runner.Status().Chores["sweep"].OK)
	})
}
