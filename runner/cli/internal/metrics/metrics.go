// Package metrics serves a node's status to Prometheus, and to probes.
//
// It writes the text format itself. Prometheus's client library would add over
// 5 MiB to a binary that has to stay under 20, for a dozen lines of output.
package metrics

import (
	"context"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/runner"
	"github.com/nodefsm/nodefsm/runner/cli/cmdline"
	"github.com/nodefsm/nodefsm/runner/node"
	"github.com/nodefsm/nodefsm/states/service"
)

// Exporter counts a node's transitions. Its labels are names that the machines
// declare, and its replies hold no other text, so they are bounded and harmless.
type Exporter struct {
	clock   actions.Clock
	machine *fsm.Table

	mu          sync.Mutex
	transitions map[labels]float64
	spent       map[labels]float64
	deeds       map[labels]float64
}

// labels is what follows a metric's name, braces and all.
type labels string

func label[T ~string](pairs ...T) labels {
	var parts []string
	for pair := range slices.Chunk(pairs, 2) {
		value := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`).Replace(string(pair[1]))
		parts = append(parts, fmt.Sprintf(`%s="%s"`, pair[0], value))
	}
	return labels("{" + strings.Join(parts, ",") + "}")
}

// New returns the exporter for a node with this main machine.
func New(clock actions.Clock, machine *fsm.Table) *Exporter {
	return &Exporter{clock: clock, machine: machine, transitions: map[labels]float64{}, spent: map[labels]float64{}, deeds: map[labels]float64{}}
}

// Observe is a [node.Options.Observer].
func (x *Exporter) Observe(e runner.Entry) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if e.Deed != "" {
		x.deeds[label("deed", e.Deed)]++
	}
	if e.Machine != x.machine.Name() || e.To == "" {
		return
	}
	x.transitions[label("from", string(e.From), "on", string(e.On), "to", string(e.To))]++
	x.spent[label("state", e.From)] += e.Took.Seconds()
}

// Handler serves /metrics, /healthz and /readyz.
func (x *Exporter) Handler(status func() node.Status) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /metrics", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
		x.write(w, status())
	})
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) {
		if status().Stalled {
			http.Error(w, "the runner has stalled", http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if s := status(); !ready(s) {
			http.Error(w, "not ready, in state "+string(s.State), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
	return mux
}

// ready holds for every profile, since each calls its state of rest the same.
func ready(s node.Status) bool { return s.State == node.Running && s.Ready }

func held(s node.Status) bool {
	for _, d := range s.Services {
		if d.State == service.Held {
			return true
		}
	}
	return s.Held || s.Paused
}

func (x *Exporter) write(w io.Writer, s node.Status) {
	family := func(name, kind, help string, samples map[labels]float64) {
		fmt.Fprintf(w, "# HELP nodefsm_%s %s\n# TYPE nodefsm_%[1]s %[3]s\n", name, help, kind)
		for _, l := range slices.Sorted(maps.Keys(samples)) {
			fmt.Fprintf(w, "nodefsm_%s%s %g\n", name, l, samples[l])
		}
	}
	gauge := func(name, help string, l labels, value float64) {
		family(name, "gauge", help, map[labels]float64{l: value})
	}

	healthy, restarts, failing := map[labels]float64{}, map[labels]float64{}, map[labels]float64{}
	for name, d := range s.Services {
		if restarts[label("service", name)] = float64(d.Restarts); d.State != service.Stopped && d.State != service.Held {
			healthy[label("service", name)] = number(d.State == service.Healthy)
		}
	}
	for name, c := range s.Chores {
		failing[label("chore", name)] = number(!c.OK)
	}
	cured := map[labels]float64{}
	for _, cure := range s.Cures {
		if !cure.Time.IsZero() {
			cured[label("cure", cure.Name, "part", string(cure.For.Part))] = float64(cure.Time.Unix())
		}
	}
	x.mu.Lock()
	transitions, spent, deeds := maps.Clone(x.transitions), maps.Clone(x.spent), maps.Clone(x.deeds)
	x.mu.Unlock()
	state := label("state", s.State)

	gauge("build_info", "The version of noderunner, and its main machine.", label("machine", s.Machine, "version", cmdline.Version()), 1)
	gauge("ready", "Whether the node is running, and its daemons, API, Node and add-ons work.", "", number(ready(s)))
	gauge("paused", "Whether an operator has paused the machine.", "", number(s.Paused))
	gauge("held", "Whether an operator holds the node: by a pause, a breakpoint or the stop flag.", "", number(held(s)))
	gauge("overdue", "Whether the current state is past its deadline.", "", number(s.Overdue))
	gauge("stalled", "Whether the runner's loop hangs. Pauses, inputs, services and chores are then unknown.", "", number(s.Stalled))
	gauge("state_age_seconds", "Time in the current state, which the label names.", state, x.clock.Now().Sub(s.Since).Round(time.Millisecond).Seconds())
	gauge("state_failures", "Failed attempts in the current state.", state, float64(s.Failures))
	gauge("degraded", "Things that are missing or were lost.", "", float64(len(s.Degraded)))
	gauge("losses", "Spans of time whose writes are lost, for as long as the datastore that had them is listed.", "", float64(len(s.Lost)))
	family("deeds_total", "counter", "Cures, add-ons that were put back, and removals by force.", deeds)
	family("last_cure_timestamp_seconds", "gauge", "When each of the latest cures was last used. It outlasts a reboot.", cured)
	family("runner_deaths_total", "counter", "Runners that have died or stalled, and were replaced.", map[labels]float64{"": float64(s.Deaths.Count)})
	gauge("unusable_inputs", "Inputs that cannot be used.", "", float64(len(s.Problems)))
	family("transitions_total", "counter", "Transitions of the main machine.", transitions)
	family("state_seconds_total", "counter", "Time in each state, counted on leaving it.", spent)
	family("service_healthy", "gauge", "Whether a service is healthy. One that is not wanted, or is held, has no sample.", healthy)
	family("service_restarts_total", "counter", "Failures of a service.", restarts)
	family("chore_failing", "gauge", "Whether a chore's last run failed.", failing)
}

func number(b bool) float64 {
	if b {
		return 1
	}
	return 0
}

// Serve serves a handler at an address until ctx ends. An address that cannot be
// bound may only be late, as at boot, so it is reported and tried again.
func Serve(ctx context.Context, clock actions.Clock, address string, handler http.Handler, report func(error)) {
	const patience = 10 * time.Second
	server := &http.Server{Handler: handler, ReadTimeout: patience, WriteTimeout: patience, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 16 << 10}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	for reported := ""; ctx.Err() == nil; clock.Wait(ctx, patience, nil) {
		listener, err := net.Listen("tcp", address)
		if err == nil {
			err = server.Serve(listener)
		}
		if ctx.Err() == nil && err.Error() != reported {
			reported = err.Error()
			report(err)
		}
	}
}
