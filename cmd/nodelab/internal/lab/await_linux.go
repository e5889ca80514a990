package lab

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"
)

// progressInterval is how often Await asks each node for its status.
const progressInterval = 500 * time.Millisecond

// runnerStatus is the part of `noderunner status --json` that Await shows.
type runnerStatus struct {
	State, WaitingFor, LastError string
	Ready                        bool
	Degraded                     []string
	Services                     map[string]struct{ State string }
}

// usable holds for a degraded node too, which may never be ready.
func (s runnerStatus) usable() bool {
	serves := s.Services["k3s"].State == "healthy" || s.Services["kubelet"].State == "healthy"
	return s.State == "running" && serves && (s.Ready || len(s.Degraded) > 0)
}

func (s runnerStatus) String() string {
	if detail := cmp.Or(s.LastError, s.WaitingFor); detail != "" {
		return s.State + ": " + strings.Join(strings.Fields(detail), " ")
	}
	if len(s.Degraded) > 0 {
		return s.State + ", degraded: " + strings.Join(s.Degraded, " ")
	}
	return s.State
}

// Await prints each node's state as it changes, until all are running, and ready
// or degraded. It gives up when ctx ends or a node's entrypoint fails.
func (l Lab) Await(ctx context.Context, progress io.Writer) error {
	r, err := l.load()
	if err != nil {
		return err
	}
	start, shown := time.Now(), map[string]string{}
	for tick := time.Tick(progressInterval); ; {
		for _, n := range slices.Clone(r.Nodes) {
			status, err := l.status(ctx, r, n)
			if err != nil {
				return err
			}
			if line := status.String(); line != "" && line != shown[n.Name] {
				shown[n.Name] = line
				fmt.Fprintf(progress, "%6.1fs  %s  %s\n", time.Since(start).Seconds(), n.Name, line)
			}
			if status.usable() {
				r.Nodes = slices.DeleteFunc(r.Nodes, func(other node) bool { return other == n })
			}
		}
		if len(r.Nodes) == 0 {
			return nil
		}
		select {
		case <-tick:
		case <-ctx.Done():
			n := r.Nodes[0]
			return fmt.Errorf("%s is not running (%s): %w", n.Name, cmp.Or(shown[n.Name], "no runner answers"), context.Cause(ctx))
		}
	}
}

// status is zero while the runner does not answer but still might.
func (l Lab) status(ctx context.Context, r record, n node) (runnerStatus, error) {
	var status runnerStatus
	ask := exec.CommandContext(ctx, r.Tools["nodelab"], "exec", n.Name, "--", "noderunner", "status", "--json")
	ask.Cancel = func() error { return ask.Process.Signal(syscall.SIGTERM) }
	if out, err := ask.Output(); err == nil && json.Unmarshal(out, &status) == nil {
		return status, nil
	}
	found, err := l.call(request{Verb: verbFind, Node: n.Name})
	if found.Error != "" { // it is off, and may be booted again
		return status, nil
	} else if err != nil {
		return status, err
	}
	if failure, _ := os.ReadFile(fmt.Sprintf("/proc/%d/root%s", found.PID, failureFile)); len(failure) > 0 {
		console, _ := os.ReadFile(l.console(n))
		lines := bytes.SplitAfter(bytes.TrimSpace(console), []byte("\n"))
		return status, fmt.Errorf("%s: %s; %s ends:\n%s", n.Name, failure, l.console(n), bytes.Join(lines[max(0, len(lines)-10):], nil))
	}
	return status, nil
}
