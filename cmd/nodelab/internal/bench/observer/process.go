//go:build lab

package observer

import (
	"bytes"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// process is what /proc says of one.
type process struct {
	pid, parent, group int
	command            string
	// childFaults counts the page faults of the children that have ended, so
	// that no process can come and go without changing it.
	childFaults int
}

// processes lists the node's, but for those that end meanwhile.
func processes() (all []process) {
	dirs, _ := filepath.Glob("/proc/[0-9]*") // the pattern is well formed
	for _, dir := range dirs {
		stat, _ := os.ReadFile(dir + "/stat")
		command, _ := os.ReadFile(dir + "/cmdline")
		p := process{command: strings.ReplaceAll(string(command), "\x00", " ")}
		var skipped string
		fields := path.Base(dir) + string(stat[bytes.LastIndexByte(stat, ')')+1:])
		if _, err := fmt.Sscan(fields, &p.pid, &skipped, &p.parent, &p.group, &skipped, &skipped, &skipped, &skipped, &skipped, &p.childFaults); err == nil {
			all = append(all, p)
		}
	}
	return all
}

// find returns a process of the node by the start of its command line, less the directory.
func find(command string) (process, error) {
	pattern := regexp.MustCompile(`^(\S*/)?` + regexp.QuoteMeta(command))
	for _, p := range processes() {
		if pattern.MatchString(p.command) {
			return p, nil
		}
	}
	return process{}, fmt.Errorf("no process runs %q", command)
}

// cpu reads the process's own clock, which is finer than the ticks in /proc.
func (p process) cpu() (time.Duration, error) {
	const scheduled = 2 // CPUCLOCK_SCHED
	var used unix.Timespec
	err := unix.ClockGettime(int32(^p.pid<<3|scheduled), &used)
	return time.Duration(used.Nano()), err
}

// number returns a field of a file such as status or io.
func (p process) number(file, field string) (int, error) {
	name := fmt.Sprintf("/proc/%d/%s", p.pid, file)
	content, err := os.ReadFile(name)
	if err != nil {
		return 0, err
	}
	match := regexp.MustCompile(`(?m)^` + field + `:\s*(\d+)`).FindSubmatch(content)
	if match == nil {
		return 0, fmt.Errorf("%s has no %s", name, field)
	}
	return strconv.Atoi(string(match[1]))
}
