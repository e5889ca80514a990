package system

import (
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/nodefsm/nodefsm/actions"
)

// Work implements [actions.Meter].
func (d *daemon) Work() (work actions.Work) {
	d.mu.Lock()
	id, remains := d.id, d.process.Remains
	d.mu.Unlock()
	if !remains {
		return work
	}
	members, _ := id.members() // what cannot be read shows no work
	for _, p := range members {
		work.CPU += p.cpu
		counters, _ := os.ReadFile(fmt.Sprintf("/proc/%d/io", p.pid))
		for line := range strings.Lines(string(counters)) {
			if name, value, _ := strings.Cut(strings.TrimSpace(line), ": "); name == "read_bytes" || name == "write_bytes" {
				bytes, _ := strconv.ParseUint(value, 10, 64)
				work.Bytes += bytes
			}
		}
	}
	return work
}
