//go:build linux

package watchdog

import (
	"fmt"
	"os"
	"regexp"
	"runtime/debug"

	"golang.org/x/sys/unix"
)

// mapping matches one in /proc/PID/smaps: its range, its access, and how much of
// it is in no file.
var mapping = regexp.MustCompile(`(?ms)^([0-9a-f]+-[0-9a-f]+) (\S+) .*?^Anonymous: +(\d+)`)

// shrink gives back the memory that starting up, or telling of a death, has taken:
// the heap's garbage, and the pages of the program that a watchdog never runs
// again. The kernel maps those anew if it does.
func shrink() {
	type advice struct{ from, to, what uintptr }
	var all []advice
	maps, _ := os.ReadFile("/proc/self/smaps") // without it, the pages stay
	for _, match := range mapping.FindAllStringSubmatch(string(maps), -1) {
		var from, to uintptr
		if _, err := fmt.Sscanf(match[1], "%x-%x", &from, &to); err != nil {
			continue
		}
		all = append(all, advice{from, to, unix.MADV_NOHUGEPAGE}) // one of those would undo all of this
		if (match[2] == "r-xp" || match[2] == "r--p") && match[3] == "0" {
			all = append(all, advice{from, to, unix.MADV_DONTNEED})
		}
	}
	debug.SetGCPercent(-1) // or the runtime would wake every two minutes to collect nothing
	debug.FreeOSMemory()
	for _, a := range all {
		_, _, _ = unix.Syscall(unix.SYS_MADVISE, a.from, a.to-a.from, a.what) // it is only advice
	}
}
