package events_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/runner"
	"github.com/nodefsm/nodefsm/runner/cli/internal/events"
	"github.com/nodefsm/nodefsm/runner/node"
)

type event struct {
	Type, Reason, Message string
	InvolvedObject        struct{ Kind, Name, UID string }
}

type rig struct {
	*events.Poster
	t      *testing.T
	ctx    context.Context
	host   actions.Host
	status node.Status
	// refuse is the verb that the API server fails, and calls counts all.
	refuse string
	calls  int
}

func withRig(t *testing.T, test func(*rig)) {
	actionstest.Run(t, func(ctx context.Context, clock *actionstest.Clock) {
		r := &rig{t: t, ctx: ctx, status: node.Status{Node: "edge-1", Status: runner.Status{State: "running"}}}
		api := &actionstest.Kubernetes{Hook: func(c actionstest.Call) error {
			if c.Verb != "list" {
				r.calls++
			}
			if c.Verb == r.refuse {
				return errors.New("refused")
			}
			return nil
		}}
		r.host = actions.Host{Clock: clock, Kubernetes: api, Changes: &actions.Signal{}}
		r.Poster = events.New(r.host, "lifecycle", zap.NewNop())
		clock.Go(func() { r.Run(ctx, func() node.Status { return r.status }) })
		test(r)
	})
}

// pass lets time pass beside a runner that wakes every second.
func (r *rig) pass(d time.Duration) {
	for range d / time.Second {
		r.host.Changes.Notify()
		r.host.Clock.Wait(r.ctx, time.Second, nil)
	}
}

func (r *rig) step(on fsm.Trigger, failure string) {
	r.Observe(runner.Entry{Time: r.host.Clock.Now(), Machine: "lifecycle", Step: fsm.Step{From: "a", On: on, To: "b"}, Took: time.Second, Error: failure})
}

func (r *rig) posted() (all []event) {
	objects, err := r.host.Kubernetes.List(r.ctx, actions.Query{Kind: "v1/Event", Namespace: "default"})
	require.NoError(r.t, err)
	for _, object := range objects {
		var e event
		require.NoError(r.t, json.Unmarshal(object, &e))
		all = append(all, e)
	}
	return all
}

func TestTransitionsArePosted_AndAnIdleNodeMakesNoCall(t *testing.T) {
	withRig(t, func(r *rig) {
		r.step(fsm.Done, "")
		r.step(fsm.Timeout, "no progress")
		r.Observe(runner.Entry{Machine: "k3s", Step: fsm.Step{From: "starting", On: fsm.Done, To: "healthy"}})
		r.Observe(runner.Entry{Machine: "lifecycle", Note: "the runner starts"})
		r.pass(time.Second)

		on := struct{ Kind, Name, UID string }{"Node", "edge-1", "edge-1"}
		assert.Equal(t, []event{
			{"Normal", "Transition", "a -> b, on done after 1s", on},
			{"Warning", "Transition", "a -> b, on timeout after 1s: no progress", on},
		}, r.posted())
		r.calls = 0
		r.pass(time.Hour)
		assert.Zero(t, r.calls)
	})
}

func TestAFailureIsPostedOnce_AndOneThatKeepsChangingEveryTenMinutes(t *testing.T) {
	withRig(t, func(r *rig) {
		r.status.Chores = map[string]runner.ChoreStatus{"logs": {LastError: "full"}}
		r.pass(time.Hour)
		require.Len(t, r.posted(), 1)
		assert.Equal(t, "chore logs: full", r.posted()[0].Message)

		r.status.Chores = nil
		for i := range 25 * 60 {
			r.status.LastError = []string{fmt.Sprint("attempt ", i), ""}[i%2]
			r.pass(time.Second)
		}
		assert.Len(t, r.posted(), 1+3)

		r.status.Chores = map[string]runner.ChoreStatus{"logs": {LastError: "full"}}
		r.pass(time.Second)
		assert.Len(t, r.posted(), 1+3+1, "a failure that returns is new")
	})
}

func TestOnlyTheLatestWaitForTheServer_AndALoopIsThrottled(t *testing.T) {
	withRig(t, func(r *rig) {
		r.refuse = "ready"
		for i := range 1000 {
			r.step(fsm.Failed, fmt.Sprint(i))
		}
		r.pass(time.Minute)
		require.Empty(t, r.posted())

		r.refuse = ""
		r.pass(time.Second)
		require.Len(t, r.posted(), 64)
		assert.Contains(t, r.posted()[63].Message, ": 999")

		for range 600 {
			r.step(fsm.Done, "")
			r.pass(time.Second)
		}
		assert.InDelta(t, 64+10, len(r.posted()), 1)
	})
}

func TestAnEventThatIsRefusedIsDropped(t *testing.T) {
	withRig(t, func(r *rig) {
		r.refuse = "apply"
		r.step(fsm.Done, "")
		r.pass(time.Hour)
		assert.Equal(t, 2, r.calls)
	})
}
