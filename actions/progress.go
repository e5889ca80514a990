package actions

import (
	"context"
	"time"
)

// Reporter hears how a running action is getting on.
type Reporter interface {
	// Waiting says what the action waits for, in words that follow "waiting
	// for". Empty means that it is working again.
	Waiting(what string)
	// Progressed says that the action got further, which restarts its deadline.
	Progressed()
}

type reporterKey struct{}

// WithReporter returns a context whose actions report to r.
func WithReporter(ctx context.Context, r Reporter) context.Context {
	return context.WithValue(ctx, reporterKey{}, r)
}

// Waiting calls [Reporter.Waiting] on the context's reporter, if it has one.
func Waiting(ctx context.Context, what string) {
	if r, ok := ctx.Value(reporterKey{}).(Reporter); ok {
		r.Waiting(what)
	}
}

// Progressed calls [Reporter.Progressed] on the context's reporter, if it has one.
func Progressed(ctx context.Context) {
	if r, ok := ctx.Value(reporterKey{}).(Reporter); ok {
		r.Progressed()
	}
}

// Await blocks until missing returns "". Any other answer is reported as what
// the action is [Waiting] for, and is asked for again when changed is notified
// or recheck has passed. If ctx ends first, Await returns the cause.
func Await(ctx context.Context, clock Clock, changed *Signal, recheck time.Duration, missing func() string) error {
	for ctx.Err() == nil {
		wake := changed.Next()
		what := missing()
		if what != "" && ctx.Err() != nil {
			break // the answer only describes the cancellation
		}
		Waiting(ctx, what)
		if what == "" {
			return nil
		}
		clock.Wait(ctx, recheck, wake)
	}
	return context.Cause(ctx)
}
