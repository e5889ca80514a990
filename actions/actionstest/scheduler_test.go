package actionstest_test

import (
	"context"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/actionstest"
)

func never() bool { return false }

func TestClock_WaitEndsByLimitSignalOrContext(t *testing.T) {
	actionstest.Run(t, func(ctx context.Context, clock *actionstest.Clock) {
		clock.Wait(ctx, time.Hour, nil)
		assert.Equal(t, time.Hour, clock.Uptime())

		var signal actions.Signal
		clock.Go(func() {
			clock.Wait(ctx, time.Minute, nil)
			signal.Notify()
		})
		clock.Wait(ctx, actions.Forever, signal.Next())
		assert.Equal(t, 61*time.Minute, clock.Uptime())

		limited, cancel := actions.WithTimeout(ctx, clock, time.Minute)
		defer cancel()
		require.ErrorIs(t, actions.Sleep(limited, clock, actions.Forever), context.DeadlineExceeded)
		assert.Equal(t, 62*time.Minute, clock.Uptime())
	})
}

func TestClock_JumpMovesNoWait(t *testing.T) {
	actionstest.Run(t, func(ctx context.Context, clock *actionstest.Clock) {
		clock.Go(func() { clock.SetNow(time.Unix(0, 0)) })
		clock.Wait(ctx, time.Minute, nil)
		assert.Equal(t, time.Minute, clock.Uptime())
		assert.EqualValues(t, 60, clock.Now().Unix())
	})
}

func TestClock_StopEndsEvenATaskThatRecovers(t *testing.T) {
	var s actionstest.Scheduler
	defer s.Close()
	cut, other := s.NewClock(time.Time{}), s.NewClock(time.Time{})
	ticks, unwound := map[*actionstest.Clock]int{}, false
	tick := func(c *actionstest.Clock) {
		defer func() { _ = recover() }()
		c.Wait(t.Context(), time.Second, nil)
		ticks[c]++
	}
	for _, c := range []*actionstest.Clock{cut, other} {
		c.Go(func() {
			defer func() { unwound = true }()
			defer tick(c)
			for {
				tick(c)
			}
		})
	}
	s.After(2500*time.Millisecond, cut.Stop)
	require.ErrorIs(t, s.Run(10*time.Second, never), actionstest.ErrTimeLimit)
	assert.Equal(t, 2, ticks[cut])
	assert.Equal(t, 10, ticks[other])
	assert.True(t, unwound)
}

func TestScheduler_ReportsASpin(t *testing.T) {
	var s actionstest.Scheduler
	defer s.Close()
	clock := s.NewClock(time.Time{})
	clock.Go(func() {
		for {
			clock.Wait(t.Context(), 0, nil)
		}
	})
	require.ErrorIs(t, s.Run(time.Second, never), actionstest.ErrSpin)
}

func TestScheduler_ShuffleIsRepeatable(t *testing.T) {
	order := func(seed uint64) (ran []int) {
		s := actionstest.Scheduler{Shuffle: rand.New(rand.NewPCG(seed, 0))}
		clock := s.NewClock(time.Time{})
		for i := range 10 {
			clock.Go(func() { ran = append(ran, i) })
		}
		require.NoError(t, s.Run(0, func() bool { return len(ran) == 10 }))
		return ran
	}
	first := order(1)
	assert.Equal(t, first, order(1))
	assert.NotEqual(t, first, order(2))
}
