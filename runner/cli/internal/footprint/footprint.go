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
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// mapping matches one in /proc/PID/smaps: its range, its access, and how much of
// it is in no file.
var mapping = regexp.MustCompile(`(?ms)^([0-9a-f]+-[0-9a-f]+) (\S+) .*?^Anonymous: +(\d+)`)

// quietFor is how long without a line in the log shows that a burst of work is over. Checks that
// log nothing follow a burst and come back now and then, so the process is tidied again after
// afterChecks, and then as often as the runtime would collect its garbage anyway.
const quietFor, afterChecks, atRest = 3 * time.Second, 30 * time.Second, 2 * time.Minute

// Garbage may grow to so many percent of the live heap. A process at work needs its
// processor, and one at rest its memory.
const garbageAtWork, garbageAtRest = 100, 30

// Tidier is a sink for a log. It calls [Shrink] while the log is silent, and keeps the
// process to a small heap and one processor until the next line.
type Tidier struct {
	mu      sync.Mutex
	timer   *time.Timer
	resting bool
}

// NewTidier returns one that takes the start of the process for work.
func NewTidier() *Tidier {
	t := new(Tidier)
	t.mu.Lock()
	defer t.mu.Unlock()
	debug.SetGCPercent(garbageAtWork)
	t.timer = time.AfterFunc(quietFor, t.tidy)
	return t
}

func (t *Tidier) tidy() {
	t.mu.Lock()
	if t.resting {
		t.timer.Reset(atRest)
	} else {
		t.resting = true
		t.timer.Reset(afterChecks)
		debug.SetGCPercent(garbageAtRest)
		runtime.GOMAXPROCS(1) // or each timer would wake a second thread to look for work
	}
	t.mu.Unlock()
	Shrink()
}

func (t *Tidier) Write(line []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.timer.Reset(quietFor); t.resting {
		t.resting = false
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
