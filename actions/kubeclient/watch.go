package kubeclient

import (
	"context"
	"io"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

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
	defer context.AfterFunc(s.current, cancel)()

	unanswered := time.AfterFunc(callLimit, cancel)
	events, err := s.startWatch(ctx, q)
	unanswered.Stop()
	if err != nil {
		return 0
	}
	defer events.Close()
	established := time.Now()
	changed.Notify() // for whatever happened while there was no watch
	// No event is decoded: any byte means a change, and the server hangs up after an error.
	for buffer := make([]byte, 1024); err == nil; changed.Notify() {
		_, err = events.Read(buffer)
	}
	return time.Since(established)
}

func (s *session) startWatch(ctx context.Context, q actions.Query) (io.ReadCloser, error) {
	const metadataOnly = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json"
	r, err := s.resourceOf(ctx, q.Kind)
	if err != nil {
		return nil, err
	}
	options := selectors(q)
	options.Watch = true
	return r.address(impatient{s.rest}.Get(), q.Namespace).SetHeader("Accept", metadataOnly).
		SpecificallyVersionedParams(&options, metav1.ParameterCodec, metav1.SchemeGroupVersion).Stream(ctx)
}
