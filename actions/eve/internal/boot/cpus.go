package boot

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"sync"

	"github.com/spf13/afero"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/internal/input"
)

// The cpusets of cgroup version 1, in which none may have a CPU that its parent lacks.
const (
	allCPUs      = "/sys/fs/cgroup/cpuset"
	eveCPUs      = allCPUs + "/eve"
	servicesCPUs = eveCPUs + "/services"
	cpusFile     = "/cpuset.cpus"
)

// loanFile holds a [loan]. A reboot ends both.
const loanFile = actions.RunDir + "/cpu-loan.json"

type loan struct {
	Lent string `json:"lent"`
	// Before has the CPUs of each cpuset that was widened, by its directory.
	Before map[string]string `json:"before"`
}

// Lender implements [actions.CPULender].
type Lender struct {
	*device.Device
	// mu keeps a loan that is being cancelled from overtaking its return.
	mu sync.Mutex
}

// LendCPUs gives EVE's services all CPUs, if they are confined to fewer.
func (l *Lender) LendCPUs(ctx context.Context) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	all := l.Text(allCPUs + cpusFile)
	if all == "" || ctx.Err() != nil {
		return context.Cause(ctx)
	}
	narrow := map[string]string{}
	for _, group := range l.cpusets(eveCPUs) {
		lends := group == eveCPUs || group == servicesCPUs || path.Dir(group) == servicesCPUs
		if cpus := l.Text(group + cpusFile); lends && cpus != all && cpus != "" {
			narrow[group] = cpus
		}
	}
	if len(narrow) == 0 {
		return nil
	}
	if err := l.note(all, narrow); err != nil {
		return err
	}
	var errs []error
	for _, group := range slices.Sorted(maps.Keys(narrow)) { // parents first
		errs = append(errs, l.set(group, all))
	}
	return errors.Join(errs...)
}

func (l *Lender) note(all string, narrow map[string]string) error {
	earlier, err := input.ReadJSON[loan](l.FS, loanFile)
	if files.IgnoreMissing(err) != nil {
		return err
	}
	before := map[string]string{}
	maps.Copy(before, earlier.Before)
	maps.Copy(before, narrow)
	content, err := json.Marshal(loan{Lent: all, Before: before})
	if err != nil {
		return err
	}
	return files.Update(l.FS, loanFile, content, 0o644)
}

// ReturnCPUs undoes [Lender.LendCPUs], also in cpusets that were made since and
// have inherited the loan. One that someone else has set meanwhile stays so.
func (l *Lender) ReturnCPUs(context.Context) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	owed, err := input.ReadJSON[loan](l.FS, loanFile)
	if err != nil {
		return files.IgnoreMissing(err)
	}
	var errs []error
	for _, group := range slices.Backward(l.cpusets(eveCPUs)) {
		if cpus := owed.dueTo(group); cpus != "" && l.Text(group+cpusFile) == owed.Lent {
			errs = append(errs, l.set(group, cpus))
		}
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}
	return files.Remove(l.FS, loanFile)
}

// dueTo returns the CPUs that a cpuset had, or else its nearest widened ancestor, or "".
func (l loan) dueTo(group string) string {
	for ; group != allCPUs; group = path.Dir(group) {
		if cpus, ok := l.Before[group]; ok {
			return cpus
		}
	}
	return ""
}

// cpusets lists top and all below it, parents first.
func (l *Lender) cpusets(top string) (groups []string) {
	// One that vanishes under the walk needs nothing done to it.
	_ = afero.Walk(l.FS, top, func(name string, info fs.FileInfo, err error) error {
		if err == nil && info.IsDir() {
			groups = append(groups, name)
		}
		return nil
	})
	return groups
}

func (l *Lender) set(group, cpus string) error {
	if err := afero.WriteFile(l.FS, group+cpusFile, []byte(cpus+"\n"), 0o644); err != nil {
		return fmt.Errorf("give a cpuset the CPUs %s: %w", cpus, err)
	}
	return nil
}
