//go:build linux

// Package footprint keeps a process that mostly sleeps from holding on to the memory
// that its bursts of work have taken.
package footprint

import (
	"fmt"
	"os"
	"regexp"
	"runtime"
	"runtime/debug"
	"time"

	"golang.org/x/sys/unix"
)

// mapping matches one in /proc/PID/smaps: its range, its access, and how much of
// it is in no file.
var mapping = regexp.MustCompile(`(?ms)^([0-9a-f]+-[0-9a-f]+) (\S+) .*?^Anonymous: +(\d+)`)

// quietFor is how long without a line in the log shows that a burst of work is over.
const quietFor = 3 * time.Second

// Garbage may grow to so many percent of the live heap. A process at work needs its
// processor, and one at rest its memory.
const garbageAtWork, garbageAtRest = 200, 30

// Tidier is a sink for a log. It calls [Shrink] each time that the log has fallen silent, and
// keeps the heap small and to one processor until the next line.
type Tidier struct{ timer *time.Timer }

// NewTidier returns one that takes the start of the process for work.
func NewTidier() Tidier {
	debug.SetGCPercent(garbageAtWork)
	return Tidier{time.AfterFunc(quietFor, func() {
		debug.SetGCPercent(garbageAtRest)
		runtime.GOMAXPROCS(1) // or each timer would wake a second thread to look for work
		Shrink()
	})}
}

func (t Tidier) Write(line []byte) (int, error) {
	if atWork := t.timer.Reset(quietFor); !atWork {
		debug.SetGCPercent(garbageAtWork)
		runtime.SetDefaultGOMAXPROCS()
	}
	return len(line), nil
}

// Shrink gives back the heap's garbage, and unmaps the pages of the program, most of
// which ran only once. The kernel maps anew those that run again.
func Shrink() {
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
	debug.FreeOSMemory()
	for _, a := range all {
		_, _, _ = unix.Syscall(unix.SYS_MADVISE, a.from, a.to-a.from, a.what) // it is only advice
	}
}
