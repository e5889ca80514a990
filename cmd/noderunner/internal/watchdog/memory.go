//go:build linux

package watchdog

import (
	"fmt"
	"os"
	"regexp"
	"runtime/debug"

	"golang.org/x/sys/unix"
)

// cleanMapping matches, in /proc/PID/smaps, a read-only mapping of a file and its
// count of pages that differ from the file.
var cleanMapping = regexp.MustCompile(`(?ms)^([0-9a-f]+-[0-9a-f]+) r-.p [^\n]* /.*?^Anonymous: +(\d+)`)

// shrink gives back the memory that starting up, or telling of a death, has taken:
// the heap's garbage, and the pages of the program that a watchdog never runs
// again. The kernel maps those anew if it does.
func shrink() {
	maps, _ := os.ReadFile("/proc/self/smaps") // without it, the pages stay
	var clean [][2]uintptr
	for _, match := range cleanMapping.FindAllStringSubmatch(string(maps), -1) {
		var from, to uintptr
		if _, err := fmt.Sscanf(match[1], "%x-%x", &from, &to); err == nil && match[2] == "0" {
			clean = append(clean, [2]uintptr{from, to - from})
		}
	}
	debug.SetGCPercent(-1) // or the runtime would wake every two minutes to collect nothing
	debug.FreeOSMemory()
	for _, pages := range clean {
		_, _, _ = unix.Syscall(unix.SYS_MADVISE, pages[0], pages[1], unix.MADV_DONTNEED)
	}
}
