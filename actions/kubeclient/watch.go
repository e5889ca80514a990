package kubeclient

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/nodefsm/nodefsm/actions"
)

// A watch is retried soon at first, since its kind may be about to appear.
const (
	firstRetry = 50 * time.Millisecond
	lastRetry  = 2 * time.Second
)

// Watch implements [actions.Kubernetes].
func (c *Client) Watch(ctx context.Context, q actions.Query, changed *actions.Signal) {
	go func() {
		for delay := firstRetry; ; delay = min(delay*3/2, lastRetry) {
			if c.watch(quiet(ctx), q, changed) > lastRetry {
				delay = firstRetry
			}
			select {
			case <-ctx.Done():
				return
			case <-time.After(delay):
			}
		}
	}()
}

// watch follows one watch to its end, and returns how long it was established.
// Failures go unreported: whoever reads the objects meets the same ones.
func (c *Client) watch(ctx context.Context, q actions.Query, changed *actions.Signal) time.Duration {
	s, err := c.connect()
	if err != nil {
		return 0
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		select {
		case <-s.replaced:
			cancel()
		case <-ctx.Done():
		}
	}()

	unanswered := time.AfterFunc(callLimit, cancel)
	events, err := s.startWatch(ctx, q)
	unanswered.Stop()
	if err != nil {
		return 0
	}
	defer events.Stop()
	established := time.Now()
	changed.Notify() // for whatever happened while there was no watch
	for event := range events.ResultChan() {
		if event.Type == watch.Error {
			break
		}
		changed.Notify()
	}
	return time.Since(established)
}

func (s *session) startWatch(ctx context.Context, q actions.Query) (watch.Interface, error) {
	objects, err := s.collection(ctx, q.Kind, q.Namespace)
	if err != nil {
		return nil, err
	}
	return objects.Watch(ctx, selectors(q))
}
