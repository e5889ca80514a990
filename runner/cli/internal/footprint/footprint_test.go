//go:build linux

package footprint

import (
	"fmt"
	"os"
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestShrink_GivesBackGarbageAndKeepsWhatIsInUse(t *testing.T) {
	const size = 64 << 20
	resident := func() int {
		var total, pages int
		statm, err := os.ReadFile("/proc/self/statm")
		require.NoError(t, err)
		_, err = fmt.Sscan(string(statm), &total, &pages)
		require.NoError(t, err)
		return pages * os.Getpagesize()
	}
	kept, garbage := slices.Repeat([]byte{7}, 1<<20), slices.Repeat([]byte{1}, size)
	before := resident()
	runtime.KeepAlive(garbage)
	Shrink()
	require.Less(t, resident(), before-size/2)
	require.False(t, slices.ContainsFunc(kept, func(b byte) bool { return b != 7 }))
}
