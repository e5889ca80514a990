package controller

import (
	"context"
	"errors"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/events"
	"k8s.io/client-go/util/workqueue"

	"github.com/nodefsm/nodefsm/cmd/internal/maintconfig"
	"github.com/nodefsm/nodefsm/cmd/nodemaint/internal/check"
	"github.com/nodefsm/nodefsm/cmd/nodemaint/internal/cluster"
	"github.com/nodefsm/nodefsm/cmd/nodemaint/internal/drain"
	"github.com/nodefsm/nodefsm/cmd/nodemaint/internal/notify"
	"github.com/nodefsm/nodefsm/cmd/nodemaint/internal/status"
	"github.com/nodefsm/nodefsm/states/maintenance"
)

const (
	passTimeout = time.Minute
	drainPause  = 2 * time.Second
)

// term is one unbroken time as the leader. It inherits nothing from the last.
// Its passes run one at a time, which is what makes a limit across nodes hold.
type term struct {
	*Controller
	// leading reports whether no other controller can have become the leader.
	leading func() bool

	view   *cluster.View
	pods   *cluster.Pods
	checks *check.Evaluator
	outbox *notify.Outbox
	events events.EventRecorder
	queue  workqueue.TypedRateLimitingInterface[string]
	board  status.Board
	drains map[string]*drain.Drain
	// maintained holds the nodes that were in maintenance after their last pass.
	maintained map[string]bool
}

// newTerm returns a term, and the function that ends it.
func (c *Controller) newTerm(ctx context.Context, leading func() bool) (*term, func()) {
	broadcaster := events.NewBroadcaster(cluster.NewEventSink(c.Client))
	t := &term{
		Controller: c, leading: leading, view: cluster.NewView(), pods: cluster.NewPods(ctx, c.Client),
		drains: map[string]*drain.Drain{}, maintained: map[string]bool{},
		events: broadcaster.NewRecorder(scheme.Scheme, "maintenance"),
		queue:  workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[string](50*time.Millisecond, time.Minute)),
	}
	t.checks = check.NewEvaluator(c.Client, t.view, t.pods)
	t.outbox = notify.NewOutbox(c.Client, c.Log, c.metrics.notificationFailed, t.queue.Add)
	if err := broadcaster.StartRecordingToSinkWithContext(ctx); err != nil {
		c.Log.Error("events will not be recorded", zap.Error(err))
	}
	return t, func() {
		t.queue.ShutDown()
		t.outbox.Close()
		t.recordDeliveries(ctx)
		broadcaster.Shutdown()
	}
}

// lead handles nodes until ctx ends.
func (c *Controller) lead(ctx context.Context, leading func() bool) {
	t, end := c.newTerm(ctx, leading)
	defer end()
	if t.view.Watch(ctx, c.Client, t.queue.Add) != nil || t.fence(ctx) != nil {
		return // ctx has ended
	}
	c.current.Store(t)
	defer c.current.Store(nil)
	defer context.AfterFunc(ctx, t.queue.ShutDown)()
	for name, closed := t.queue.Get(); !closed && ctx.Err() == nil; name, closed = t.queue.Get() {
		t.handle(ctx, name, c.config())
		t.queue.Done(name)
	}
}

// handle gives a node its pass, and arranges for the next. Without a config it
// does neither: every node is woken when there is one again.
func (t *term) handle(ctx context.Context, name string, config *maintconfig.Config) {
	t.trackMaintenance(name)
	defer t.trackMaintenance(name)
	node := t.view.Get(name)
	if node == nil {
		t.board.Remove(name)
		t.outbox.Forget(name)
		t.queue.Forget(name)
		delete(t.drains, name)
	}
	if node == nil || config == nil {
		return
	}
	// A pass that has begun may finish, so that a clean exit announces all it saved.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), passTimeout)
	defer cancel()
	p := t.newPass(node, config)
	err := p.run(ctx)
	if p.draining {
		t.queue.AddAfter(name, min(config.Requeue, drainPause))
	} else {
		t.queue.AddAfter(name, config.Requeue)
		delete(t.drains, name)
	}

	switch {
	case err == nil:
		t.queue.Forget(name)
	case apierrors.IsConflict(err) || apierrors.IsNotFound(err):
		return // the watch is about to bring the news
	case errors.Is(err, errLeaseLapsed):
		t.queue.AddRateLimited(name)
		return
	default:
		t.queue.AddRateLimited(name)
		if p.status.Error = err.Error(); p.status.Error != t.board.Get(name).Error {
			t.Log.Error("node left as it is", zap.String("node", name), zap.Error(err))
			t.event(node, corev1.EventTypeNormal, failedReason, "", "The node is left as it is: "+p.status.Error)
		}
	}
	t.board.Set(p.status)
}

// trackMaintenance wakes the waiting nodes when one leaves maintenance, so that
// the next need not wait for its interval.
func (t *term) trackMaintenance(name string) {
	if node := t.view.Get(name); node != nil && node.State() == maintenance.InMaintenance {
		t.maintained[name] = true
	} else if t.maintained[name] {
		delete(t.maintained, name)
		t.wake(func(n *cluster.Node) bool { return n.State() == maintenance.Required })
	}
}

func (t *term) wake(which func(*cluster.Node) bool) {
	for _, node := range t.view.All() {
		if which(node) {
			t.queue.Add(node.Name)
		}
	}
}
