package kube

import (
	"context"
	"time"
)

// Until calls try, with a pause in between, until it succeeds or ctx ends. It
// reports an error unless it repeats the last.
func Until(ctx context.Context, pause time.Duration, report func(error), try func(context.Context) error) error {
	for last := ""; ; {
		err := try(ctx)
		if err == nil {
			return nil
		}
		if ctx.Err() == nil && err.Error() != last {
			last = err.Error()
			report(err)
		}
		if !Pause(ctx, pause) {
			return context.Cause(ctx)
		}
	}
}

// Keep calls reconcile until ctx ends: a second after a failure, and a period
// after a success.
func Keep(ctx context.Context, period time.Duration, report func(error), reconcile func(context.Context) error) {
	for Until(ctx, time.Second, report, reconcile) == nil && Pause(ctx, period) {
		continue
	}
}

// Pause waits, and reports whether ctx outlasted the wait.
func Pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
