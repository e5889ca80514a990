package notify

import (
	"context"
	"errors"
	"sync"
	"time"

	"go.uber.org/zap"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/util/workqueue"
)

const (
	// A message is tried for about a quarter of an hour.
	attempts   = 11
	firstPause = time.Second
	maxPause   = 5 * time.Minute

	maxQueued = 10_000
	// closeGrace is how long Close lets queued messages go out.
	closeGrace = 5 * time.Second
)

type queue = workqueue.TypedRateLimitingInterface[*Message]

// Outbox delivers messages in the background, with retries. Each notifier has a
// queue of its own, so a broken one holds up neither a pass nor another notifier.
type Outbox struct {
	ledger
	log     *zap.Logger
	failed  func(notifier string)
	arrived func(node string)
	send    func(*Message) error
	abort   context.CancelFunc

	queues  map[string]queue
	workers sync.WaitGroup
}

// NewOutbox returns an outbox that calls failed after each failed attempt, and
// arrived after each delivery.
func NewOutbox(client kubernetes.Interface, log *zap.Logger, failed func(notifier string), arrived func(node string)) *Outbox {
	ctx, abort := context.WithCancel(context.Background())
	send := func(m *Message) error { return m.send(ctx, client) }
	return &Outbox{log: log, failed: failed, arrived: arrived, send: send, abort: abort, queues: map[string]queue{}}
}

// Post queues a message. Post and Close must be called from one goroutine.
func (o *Outbox) Post(m *Message) {
	q := o.queues[m.notifier]
	if q == nil {
		q = workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[*Message](firstPause, maxPause))
		o.queues[m.notifier] = q
		o.workers.Go(func() { o.deliver(q) })
	}
	if q.Len() >= maxQueued {
		o.report(m, errors.New("too many messages are waiting"), false)
		return
	}
	o.posted(m)
	q.Add(m)
}

func (o *Outbox) deliver(q queue) {
	for m, closed := q.Get(); !closed; m, closed = q.Get() {
		err := o.send(m)
		retry := err != nil && q.NumRequeues(m)+1 < attempts && !q.ShuttingDown()
		o.report(m, err, retry)
		if retry {
			q.AddRateLimited(m)
		} else {
			q.Forget(m)
			o.settled(m, err == nil)
		}
		if err == nil {
			o.arrived(m.node)
		}
		q.Done(m)
	}
}

func (o *Outbox) report(m *Message, err error, retry bool) {
	log := o.log.With(zap.String("notifier", m.notifier), zap.String("node", m.node))
	if err == nil {
		log.Info("message sent")
		return
	}
	o.failed(m.notifier)
	log.Error("message not sent", zap.Error(err), zap.Bool("willRetry", retry))
}

// Close gives the queued messages one attempt, for a few seconds in all.
func (o *Outbox) Close() {
	defer o.abort()
	defer time.AfterFunc(closeGrace, o.abort).Stop()
	for _, q := range o.queues {
		q.ShutDown()
	}
	o.workers.Wait()
}
