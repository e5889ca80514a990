package controller

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// BenchmarkSteadySweep gives every node a pass, while one is in maintenance and
// the others wait behind checks that each look at the whole cluster.
func BenchmarkSteadySweep(b *testing.B) {
	text := strings.Replace(instances, "  check:\n", `  check:
  - {type: anyLabel, name: frozen, config: {key: freeze}}
  - {type: nodeCount, name: many, config: {count: 3}}
  - {type: clusterSemver, name: behind, config: {key: version}}
  - {type: affinity, name: first}
`, 1) + strings.Replace(round, "check: turn,", "check: turn && !frozen && many && first && !behind,", 1)

	for _, size := range []int{100, 1000} {
		b.Run(fmt.Sprint("nodes=", size), func(b *testing.B) {
			cluster := newBench(b, round, noHook)
			cluster.configure(strings.ReplaceAll(text, "${HOOK}", noHook))
			names := make([]string, size)
			for i := range names {
				names[i] = fmt.Sprint("n", i)
				cluster.add(names[i], "os", labels{"due": "", "version": "1.2.3"})
			}
			for _, name := range names {
				cluster.settle(name)
				cluster.takeEvents()
			}
			require.Len(b, cluster.view.Maintained(), 1)
			before := cluster.revision
			b.ReportAllocs()
			for b.Loop() {
				for _, name := range names {
					cluster.handle(b.Context(), name, cluster.Controller.config())
				}
			}
			require.Equal(b, before, cluster.revision, "a steady pass wrote")
		})
	}
}
