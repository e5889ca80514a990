package sim

import (
	"reflect"
	"sync"
)

// memoLimit is how many contents a memo holds before it starts again.
const memoLimit = 4096

// memo is what the runners of a world and of its clones have decoded. It changes no result.
type memo struct {
	mu      sync.Mutex
	results map[reflect.Type]map[string]any
}

func (m *memo) Decoded(as reflect.Type, content []byte, decode func() (any, error)) (any, error) {
	m.mu.Lock()
	value, known := m.results[as][string(content)]
	m.mu.Unlock()
	if known {
		return value, nil
	}
	value, err := decode()
	if err != nil {
		return value, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if known := m.results[as]; known == nil || len(known) >= memoLimit {
		m.results[as] = map[string]any{}
	}
	m.results[as][string(content)] = value
	return value, nil
}

func newMemo() *memo { return &memo{results: map[reflect.Type]map[string]any{}} }
