package controller

import (
	"context"
	"crypto/rand"
	"net"
	"strings"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
)

// leaderLease is shared with sapcc/maintenance-controller, so that the two never
// act at once.
const leaderLease = "maintenance-controller-leader-election.cloud.sap"

// addressOf returns where a leader serves. Its identity is host_port_random, or
// host_random for sapcc/maintenance-controller.
func addressOf(identity string) string {
	parts := strings.Split(identity, "_")
	if len(parts) == 3 {
		return net.JoinHostPort(parts[0], parts[1])
	}
	return net.JoinHostPort(parts[0], "8080")
}

// campaign waits to become the leader, and leads until it no longer is or ctx ends.
func (c *Controller) campaign(ctx context.Context, port string) error {
	renewDeadline := c.LeaseDuration * 2 / 3
	lock := &timedLock{Interface: &resourcelock.LeaseLock{
		LeaseMeta:  metav1.ObjectMeta{Namespace: c.Namespace, Name: leaderLease},
		Client:     c.Client.CoordinationV1(),
		LockConfig: resourcelock.ResourceLockConfig{Identity: strings.Join([]string{c.Host, port, rand.Text()}, "_")},
	}}
	elected := make(chan context.Context, 1)
	elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Lock: lock, ReleaseOnCancel: true,
		LeaseDuration: c.LeaseDuration, RenewDeadline: renewDeadline, RetryPeriod: renewDeadline / 5,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(term context.Context) { elected <- term },
			OnStoppedLeading: func() {},
		},
	})
	if err != nil {
		return err
	}
	// The election outlasts ctx, so that the lease is released after the last pass.
	election, resign := context.WithCancel(context.WithoutCancel(ctx))
	resigned := make(chan struct{})
	go func() {
		elector.Run(election)
		close(resigned)
	}()
	select {
	case <-ctx.Done():
	case term := <-elected:
		term, cancel := context.WithCancel(term)
		defer cancel()
		defer context.AfterFunc(ctx, cancel)()
		c.Log.Info("leading", zap.String("identity", lock.Identity()))
		c.lead(term, func() bool { return lock.renewedWithin(renewDeadline) })
		c.Log.Info("no longer leading")
	}
	lock.resigning.Store(true)
	resign()
	<-resigned
	return nil
}

// timedLock knows when it was last renewed. A leader that was paused for longer
// than its lease learns of that from the elector only seconds after it wakes.
type timedLock struct {
	resourcelock.Interface
	renewed atomic.Pointer[time.Time]
	// resigning is set once the last pass has ended.
	resigning atomic.Bool
}

func (l *timedLock) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return l.write(ctx, record, l.Interface.Create)
}

func (l *timedLock) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return l.write(ctx, record, l.Interface.Update)
}

func (l *timedLock) write(ctx context.Context, record resourcelock.LeaderElectionRecord, write func(context.Context, resourcelock.LeaderElectionRecord) error) error {
	began := time.Now()
	if record.HolderIdentity != l.Identity() { // a release
		l.renewed.Store(nil)
		// After a failed renewal a write may be under way, so the lease is left to run out.
		if !l.resigning.Load() {
			return errLeaseLapsed
		}
		return write(ctx, record)
	}
	err := write(ctx, record)
	if err == nil {
		l.renewed.Store(&began)
	}
	return err
}

func (l *timedLock) renewedWithin(d time.Duration) bool {
	renewed := l.renewed.Load()
	return renewed != nil && time.Since(*renewed) < d
}
