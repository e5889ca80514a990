package kube

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nodefsm/nodefsm/actions"
)

// ErrOverdue says that a wait has reached its limit.
var ErrOverdue = errors.New("still waiting")

// Await is [actions.Await] for a condition on the watched objects. It starts no
// watch if nothing is missing at the outset. After limit, which may be
// [actions.Forever], it gives [ErrOverdue] and names what is missing.
func Await(ctx context.Context, host actions.Host, limit time.Duration, missing func() string, watched ...actions.Query) error {
	const recheck = 2 * time.Second // backs the watches up, and notices what none of them covers
	return await(ctx, host, limit, recheck, missing, watched...)
}

func await(ctx context.Context, host actions.Host, limit, recheck time.Duration, missing func() string, watched ...actions.Query) error {
	watching, stop := context.WithCancel(ctx)
	defer stop()
	var changed actions.Signal
	var overdue error
	start := host.Clock.Uptime()
	err := actions.Await(ctx, host.Clock, &changed, recheck, func() string {
		what := missing()
		if what == "" {
			return ""
		}
		if host.Clock.Uptime()-start >= limit {
			overdue = fmt.Errorf("%w after %v for %s", ErrOverdue, limit, what)
			return ""
		}
		for _, q := range watched {
			host.Kubernetes.Watch(watching, q, &changed)
		}
		watched = nil
		return what
	})
	return errors.Join(err, overdue)
}

// AwaitGone waits, as [Await] does, until none of the objects exists.
func AwaitGone(ctx context.Context, host actions.Host, limit time.Duration, refs ...actions.Ref) error {
	var watched []actions.Query
	if len(refs) > 0 {
		watched = append(watched, Only(refs[0]))
	}
	return Await(ctx, host, limit, func() string {
		var left []string
		for _, ref := range refs {
			object, err := Get[Object](ctx, host.Kubernetes, ref)
			switch {
			case errors.Is(err, actions.ErrNotFound):
			case len(object.Finalizers) > 0:
				left = append(left, fmt.Sprintf("%v to go (finalizers: %s)", ref, strings.Join(object.Finalizers, ", ")))
			default:
				left = append(left, Explain(ref.String()+" to go", err))
			}
		}
		return All(left...)
	}, watched...)
}

// Explain returns what is waited for, with the error in looking at it unless
// that only says that it is not there yet.
func Explain(what string, err error) string {
	if IgnoreNotFound(err) == nil {
		return what
	}
	return fmt.Sprintf("%s (%v)", what, err)
}

// All puts several things that are waited for into a few words. It skips empty ones.
func All(missing ...string) string {
	const shown = 5
	missing = slices.DeleteFunc(slices.Clone(missing), func(what string) bool { return what == "" })
	if len(missing) > shown {
		return fmt.Sprintf("%s and %d more", strings.Join(missing[:shown], ", "), len(missing)-shown)
	}
	return strings.Join(missing, ", ")
}
