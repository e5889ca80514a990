//go:build lab

package main

import (
	"fmt"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/bench/observer"
)

// The lines between which a page holds the table.
const tableStart, tableEnd = "<!-- make bench -->\n", "<!-- end -->\n"

// samples has one time for each run.
type samples []time.Duration

func (s samples) median() time.Duration {
	sorted := slices.Sorted(slices.Values(s))
	return (sorted[len(s)/2] + sorted[(len(s)-1)/2]) / 2
}

func (s samples) String() string {
	format, unit := "%.2f s (%.2f-%.2f)", float64(time.Second)
	if s.median() < time.Second {
		format, unit = "%.0f ms (%.0f-%.0f)", float64(time.Millisecond)
	}
	return fmt.Sprintf(format, float64(s.median())/unit, float64(slices.Min(s))/unit, float64(slices.Max(s))/unit)
}

// row is one target, and how it went.
type row struct {
	what, figure, against, ratio, target string
	met                                  bool
}

func againstFloor(what string, runner, floor samples, limit float64) row {
	return against("floor", what, runner, floor, limit)
}

func against(name, what string, runner, other samples, limit float64) row {
	ratio := float64(runner.median()) / float64(other.median())
	return row{what, runner.String(), name + ": " + other.String(), fmt.Sprintf("%.2f", ratio), fmt.Sprintf("at most %v", limit), ratio <= limit}
}

func (r results) healingRows() []row {
	small, large := r.backups.Small, r.backups.Large
	ratio := float64(large.Took) / float64(small.Took)
	return []row{
		against("healthy", "Boot with a ruined datastore, to ready", r.ruined, r.healthy, 2),
		{"Backup of 1 GiB", seconds(large.Took), "100 MiB: " + seconds(small.Took), fmt.Sprintf("%.1f", ratio), "at most 15", ratio <= 15},
		{what: "The longest API write meanwhile", figure: seconds(large.LongestRequest), target: "at most 1 s", met: large.LongestRequest <= time.Second},
		{what: "Memory that it adds", figure: mib(float64(large.AddedKiB) / 1024), target: "at most 64 MiB", met: large.AddedKiB <= 64<<10},
	}
}

func (r results) slowLinkRow() row {
	link, took := slowLink(), r.slow.firstBoot.median()
	least := time.Duration(float64(r.slowBytes) / link.BytesPerSecond() * float64(time.Second))
	ratio := float64(took) / float64(least)
	return row{
		fmt.Sprintf("First boot at %d Mbit/s and %d ms", link.Megabits, link.RoundTrip.Milliseconds()), seconds(took),
		fmt.Sprintf("%.0f MB at that rate: %s", float64(r.slowBytes)/1e6, seconds(least)), fmt.Sprintf("%.2f", ratio), "at most 1.15", ratio <= 1.15,
	}
}

func (r results) crowdRows() []row {
	u, without := r.crowded, float64(r.idle.ResidentKiB)/1024
	resident := float64(u.ResidentKiB) / 1024
	return []row{
		{
			what:   fmt.Sprintf("Idle, with %d times the pods and add-on objects", observer.Times),
			figure: fmt.Sprintf("%s processes, %d bytes and %d API writes, %s", processes(u), u.DiskBytes, u.APIWrites, mib(resident)),
			target: "no process, no write, 30 MiB", met: !u.StartedProcess && u.DiskBytes+u.APIWrites == 0 && resident <= 30,
		},
		{
			fmt.Sprintf("The same, which has %d unrelated pods too", observer.Pods), mib(resident), "without: " + mib(without),
			fmt.Sprintf("%.2f", resident/without), "at most 1.2", resident <= 1.2*without,
		},
	}
}

func processes(u observer.Usage) string {
	if u.StartedProcess {
		return "1 or more"
	}
	return "0"
}

func seconds(d time.Duration) string { return fmt.Sprintf("%.2f s", d.Seconds()) }

func mib(size float64) string { return fmt.Sprintf("%.1f MiB", size) }

func underOnePercent(what, figure, against string, part, whole time.Duration) row {
	percent := 100 * float64(part) / float64(whole)
	return row{what, figure, against, fmt.Sprintf("%.2f%%", percent), "under 1%", percent < 1}
}

func none(what string, count int) row {
	return row{what: what, figure: fmt.Sprint(count), target: "none", met: count == 0}
}

func (r results) rows() []row {
	idling := fmt.Sprintf("Idle for %.0f s: ", observer.IdleTime.Seconds())
	resident, binary := float64(r.idle.ResidentKiB)/1024, float64(r.binaryBytes)/(1<<20)
	return slices.Concat([]row{
		againstFloor("First boot, to Node Ready after the snapshot", r.runner.firstBoot, r.floor.firstBoot, 0.8),
		r.slowLinkRow(),
		againstFloor("Reboot, to every service up", r.runner.reboot, r.floor.reboot, 1.05),
		againstFloor("k3s killed, to API ready", r.runner.kill, r.floor.kill, 1.05),
		against("bare restart", "API down during an update", r.updated, r.restarted, 1.2),
		underOnePercent("Cluster status written, to first action", r.firstAction.String(), "conversion: "+r.conversion.String(),
			r.firstAction.median(), r.conversion.median()),
		{what: idling + "processes started", figure: processes(r.idle), target: "none", met: !r.idle.StartedProcess},
		none(idling+"bytes written to disk", r.idle.DiskBytes),
		none(idling+"API writes", r.idle.APIWrites),
		underOnePercent(idling+"CPU", fmt.Sprintf("%d ms", r.idle.CPU.Milliseconds()), fmt.Sprintf("Kubernetes: %.2f s", r.idle.KubernetesCPU.Seconds()),
			r.idle.CPU, r.idle.KubernetesCPU),
		{what: "Resident memory", figure: mib(resident), target: "at most 30 MiB", met: resident <= 30},
	}, r.crowdRows(), []row{{what: "Binary", figure: mib(binary), target: "at most 26 MiB", met: binary <= 26}}, r.healingRows())
}

func (r results) markdown(machine string) string {
	var b strings.Builder
	b.WriteString("| | `noderunner` | Against | Ratio | Target | Met |\n|---|---|---|---|---|---|\n")
	for _, row := range r.rows() {
		met := map[bool]string{true: "yes", false: "**no**"}[row.met]
		fmt.Fprintf(&b, "| %s | %s | %s | %s | %s | %s |\n", row.what, row.figure, row.against, row.ratio, row.target, met)
	}
	b.WriteString("\n| Part of first boot | `noderunner` | Floor |\n|---|---|---|\n")
	for i, phase := range r.runner.phases[0] {
		fmt.Fprintf(&b, "| %s | %s | %s |\n", phase.Name, r.runner.phase(i), r.floor.phase(i))
	}
	fmt.Fprintf(&b, "\nMedian (range) of %d runs, on %s.\n", len(r.runner.firstBoot), machine)
	return b.String()
}

func (t timings) phase(i int) (s samples) {
	for _, run := range t.phases {
		s = append(s, run[i].Took)
	}
	return s
}

// describeMachine includes the load, which tells a quiet machine from a busy one.
func describeMachine() string {
	field := func(file, pattern string) string {
		content, _ := os.ReadFile(file) // it is only a description
		if match := regexp.MustCompile(pattern).FindSubmatch(content); match != nil {
			return string(match[1])
		}
		return "unknown"
	}
	return fmt.Sprintf("%d cores (%s, %s) with %s, at a load average of %s before the first run", runtime.NumCPU(), runtime.GOARCH,
		field("/proc/cpuinfo", `model name\s*: (.*)`), runtime.Version(), field("/proc/loadavg", `^(\S+)`))
}

func replaceTable(page, table string) error {
	content, err := os.ReadFile(page)
	if err != nil {
		return err
	}
	before, rest, _ := strings.Cut(string(content), tableStart)
	_, after, found := strings.Cut(rest, tableEnd)
	if !found {
		return fmt.Errorf("%s has no lines %q and %q", page, tableStart, tableEnd)
	}
	return os.WriteFile(page, []byte(before+tableStart+table+tableEnd+after), 0o644)
}
