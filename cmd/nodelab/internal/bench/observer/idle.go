//go:build lab

package observer

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/standin/kube"
)

const (
	// IdleTime is how long [Idle] watches.
	IdleTime = 120 * time.Second

	// quietTime without a write or a process shows that a boot's work is over.
	quietTime = 5 * time.Second
	// choreRound is long enough for every frequent chore to run.
	choreRound = 65 * time.Second

	runnerCommand   = "noderunner-child run"
	watchdogCommand = "noderunner run"
	auditLog        = "/run/bench-audit.log"
)

// AuditFiles returns, by path, the files that make the API server log the
// administrator's writes for [Idle].
func AuditFiles() map[string]string {
	return map[string]string{
		"etc/rancher/k3s/config.yaml.d/50-audit.yaml": "kube-apiserver-arg+: [audit-policy-file=/etc/bench-audit.yaml, audit-log-path=" + auditLog + "]",
		"etc/bench-audit.yaml": `apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules: [{level: Metadata, users: ["system:admin"], verbs: [create, update, patch, delete, deletecollection]}]`,
	}
}

// Usage is what noderunner has used in some time: the runner and its watchdog together.
type Usage struct {
	StartedProcess       bool
	DiskBytes, APIWrites int
	// CPU is noderunner's, and KubernetesCPU that of k3s and containerd.
	CPU, KubernetesCPU time.Duration
	// ResidentKiB is the most in the last minute.
	ResidentKiB int
}

// Idle waits until noderunner has settled, and watches it for [IdleTime].
func Idle(ctx context.Context) (Usage, error) {
	// The descheduler's one run of a boot can come a minute after all else.
	if _, err := os.Stat("/etc/descheduler-job.yaml"); err == nil {
		if _, err := awaitFile(ctx, "/run/nodefsm/descheduler-ran"); err != nil {
			return Usage{}, err
		}
	}
	return settled(ctx, IdleTime)
}

// settled waits until noderunner has been quiet for a while, and then watches it.
func settled(ctx context.Context, d time.Duration) (Usage, error) {
	for {
		u, err := watch(ctx, quietTime)
		if err != nil {
			return u, err
		}
		if !u.StartedProcess && u.DiskBytes+u.APIWrites == 0 {
			return watch(ctx, d)
		}
	}
}

func watch(ctx context.Context, d time.Duration) (Usage, error) {
	before, err := readTotals()
	if err != nil {
		return Usage{}, err
	}
	after, most := before, 0
	for left := d; left > 0 && err == nil; left -= quietTime {
		if !kube.Pause(ctx, quietTime) {
			return Usage{}, context.Cause(ctx)
		}
		if after, err = readTotals(); left <= time.Minute {
			most = max(most, after.ResidentKiB)
		}
	}
	return Usage{
		StartedProcess: after.children != before.children,
		DiskBytes:      after.DiskBytes - before.DiskBytes, APIWrites: after.APIWrites - before.APIWrites,
		CPU: after.CPU - before.CPU, KubernetesCPU: after.KubernetesCPU - before.KubernetesCPU,
		ResidentKiB: most,
	}, err
}

// totals count from noderunner's start.
type totals struct {
	Usage
	// children changes when a child starts or ends.
	children struct{ pids, faults int }
}

// readTotals fails if a counter has missed first boot: its zero would prove nothing.
func readTotals() (t totals, err error) {
	runner, runnerErr := find(runnerCommand)
	watchdog, watchdogErr := find(watchdogCommand)
	k3s, k3sErr := find("k3s server")
	audit, auditErr := os.ReadFile(auditLog)
	if err := errors.Join(runnerErr, watchdogErr, k3sErr, auditErr); err != nil {
		return t, err
	}
	t.APIWrites, t.children.faults = bytes.Count(audit, []byte(`"userAgent":"nodefsm"`)), runner.childFaults+watchdog.childFaults
	for _, p := range processes() {
		if p.parent == runner.pid || p.parent == watchdog.pid {
			t.children.pids += p.pid
		}
		if p.parent == runner.pid || p.group == k3s.group {
			used, _ := p.cpu() // one that has just ended counts as a process started
			t.KubernetesCPU += used
		}
	}
	for _, p := range []process{runner, watchdog} {
		used, cpuErr := p.cpu()
		written, diskErr := p.number("io", "write_bytes")
		resident, memoryErr := p.number("status", "VmRSS")
		t.CPU, t.DiskBytes, t.ResidentKiB = t.CPU+used, t.DiskBytes+written, t.ResidentKiB+resident
		err = errors.Join(err, cpuErr, diskErr, memoryErr)
	}
	if err == nil && min(t.APIWrites, t.DiskBytes, t.children.faults) == 0 {
		err = fmt.Errorf("a counter does not work on this machine: %+v", t)
	}
	return t, err
}
