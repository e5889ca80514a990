package check

import "time"

// memo remembers values for as long as a version stays the same.
type memo[K comparable, V any] struct {
	version uint64
	values  map[K]V
}

func (m *memo[K, V]) get(version uint64, key K, compute func() V) V {
	if m.values == nil || m.version != version {
		m.version, m.values = version, map[K]V{}
	}
	value, ok := m.values[key]
	if !ok {
		value = compute()
		m.values[key] = value
	}
	return value
}

// How long a server is waited for, and how long its answer or failure then holds.
// One that hangs thus delays a sweep once, and not once for each node.
const (
	patience  = 5 * time.Second
	freshness = 5 * time.Second
)

// recent remembers the answers of a server for a short while.
type recent[K comparable, V any] map[K]answer[V]

type answer[V any] struct {
	value V
	err   error
	at    time.Time
}

func (r *recent[K, V]) get(key K, ask func() (V, error)) (V, error) {
	a, ok := (*r)[key]
	if !ok || time.Since(a.at) > freshness {
		a.value, a.err = ask()
		a.at = time.Now()
		if *r == nil {
			*r = recent[K, V]{}
		}
		(*r)[key] = a
	}
	return a.value, a.err
}
