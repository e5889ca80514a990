package kube

import (
	"context"
	"reflect"
	"sync"
	"time"

	"github.com/nodefsm/nodefsm/actions"
)

// cacheAge is how long an answer is trusted, in case its watch has failed in silence.
const cacheAge = 10 * time.Minute

// Cache is an API that [Get] and [List] ask only when a watch has seen a change. It keeps
// their decoded results, not the objects, so callers must not change those. An answer can
// be a moment behind a write. Unless it is open, it passes every question on.
type Cache struct {
	actions.Kubernetes
	Clock actions.Clock
	// Changed is notified when an answer may be out of date.
	Changed actions.Signal

	mu   sync.Mutex
	open *opening
}

// opening is all that a cache holds between two closes.
type opening struct {
	ctx     context.Context
	watches map[actions.Query]*actions.Signal
	answers map[question]answer
}

type question struct {
	actions.Query
	as reflect.Type
}

type answer struct {
	value any // of its question's type
	err   error
	// stale is closed by a change, and expires is an uptime.
	stale   <-chan struct{}
	expires time.Duration
}

// Open lets the cache watch and remember, until the returned function is called.
func (c *Cache) Open(ctx context.Context) (closeCache func()) {
	ctx, cancel := context.WithCancel(ctx)
	c.locked(func() { c.open = &opening{ctx, map[actions.Query]*actions.Signal{}, map[question]answer{}} })
	return func() {
		cancel()
		c.locked(func() { c.open = nil })
	}
}

func (c *Cache) locked(use func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	use()
}

// uncached returns the API behind any cache.
func uncached(api actions.Kubernetes) actions.Kubernetes {
	if c, ok := api.(*Cache); ok {
		return c.Kubernetes
	}
	return api
}

// scopeOf returns what to watch for one object. Objects share a watch, but for Nodes,
// which can be many.
func scopeOf(ref actions.Ref) actions.Query {
	if ref.Kind == NodeKind {
		return Only(ref)
	}
	return actions.Query{Kind: ref.Kind, Namespace: ref.Namespace}
}

// recall returns the last result of read, unless something in scope has changed since.
func recall[T any](api actions.Kubernetes, q actions.Query, scope actions.Query, read func() (T, error)) (T, error) {
	c, caching := api.(*Cache)
	if !caching {
		return read()
	}
	asked := question{q, reflect.TypeFor[T]()}
	var open *opening
	var known answer
	fresh := answer{expires: c.Clock.Uptime() + cacheAge}
	c.locked(func() {
		if open = c.open; open != nil && open.watches[scope] != nil {
			known, fresh.stale = open.answers[asked], open.watches[scope].Next()
		}
	})
	if value, ok := known.value.(T); ok && known.stale == fresh.stale && c.Clock.Uptime() < known.expires {
		return value, known.err
	}
	value, err := read()
	fresh.value, fresh.err = value, err
	c.locked(func() {
		// Only a success shows that the kind is served. A watch of one that is not would keep asking.
		if open != nil && open.watches[scope] == nil && err == nil {
			changed := &actions.Signal{Relay: &c.Changed}
			open.watches[scope], fresh.stale = changed, changed.Next()
			c.Watch(open.ctx, scope, changed)
		}
		if fresh.stale != nil && IgnoreNotFound(err) == nil {
			open.answers[asked] = fresh
		}
	})
	return value, err
}
