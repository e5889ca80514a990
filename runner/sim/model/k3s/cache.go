package k3s

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"sync"

	"github.com/nodefsm/nodefsm/runner/sim/model/kube"
)

// Cache remembers the results of slow, pure functions: parsing and signing. Any
// number of fleets may share one at the same time. The zero value is ready.
type Cache struct {
	settings  memo[string, []setting]
	manifests memo[string, []*kube.Object]
	documents memo[string, kube.Doc]
	issued    memo[request, *pair]
	// known maps the text of each certificate and key ever issued to its pair.
	known sync.Map
}

type memo[K comparable, V any] struct{ results sync.Map }

func (m *memo[K, V]) get(key K, compute func(K) (V, error)) (V, error) {
	if value, ok := m.results.Load(key); ok {
		return value.(V), nil
	}
	value, err := compute(key)
	if err == nil {
		m.results.Store(key, value)
	}
	return value, err
}

func digest(parts ...any) string {
	sum := sha256.Sum256(fmt.Append(nil, parts...))
	return hex.EncodeToString(sum[:])
}
