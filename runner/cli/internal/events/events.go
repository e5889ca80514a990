// Package events posts a node's transitions and new failures as Kubernetes
// Events on its Node. A node to which nothing happens posts nothing.
package events

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/runner"
	"github.com/nodefsm/nodefsm/runner/cli/cmdline"
	"github.com/nodefsm/nodefsm/runner/node"
)

const (
	// backlog is how many Events wait for the API server. The oldest are dropped.
	// It is also how many may be posted in a burst, after which one a minute is.
	backlog = 64
	// quiet is the least time between two Events about the failures of one thing.
	quiet = 10 * time.Minute
	// settle lets the runner take in what woke it, and paces the looks at it.
	settle       = 500 * time.Millisecond
	messageLimit = 1000
)

// Poster posts the Events of one node.
type Poster struct {
	host    actions.Host
	machine string
	log     *zap.Logger
	limiter *rate.Limiter
	// told is what was last said of each thing that has failed.
	told    map[string]telling
	posted  int
	refused bool

	mu      sync.Mutex
	pending []event
}

type event struct {
	time            time.Time
	warning         bool
	reason, message string
}

type telling struct {
	message string
	at      time.Duration
}

// New returns the poster for a node whose main machine has this name.
func New(host actions.Host, machine string, log *zap.Logger) *Poster {
	return &Poster{host: host, machine: machine, log: log, limiter: rate.NewLimiter(rate.Every(time.Minute), backlog), told: map[string]telling{}}
}

// Observe is a [node.Options.Observer]. It never waits.
func (p *Poster) Observe(e runner.Entry) {
	if e.Deed != "" {
		p.add(event{e.Time, true, string(e.Deed), e.Note})
	}
	if e.Machine != p.machine || e.To == "" {
		return
	}
	message := fmt.Sprintf("%s -> %s, on %s after %v", e.From, e.To, e.On, e.Took.Round(time.Millisecond))
	if e.Error != "" {
		message += ": " + e.Error
	}
	p.add(event{e.Time, e.On == fsm.Failed || e.On == fsm.Timeout, "Transition", message})
}

func (p *Poster) add(e event) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.pending = append(p.pending[max(0, len(p.pending)+1-backlog):], e)
}

// Run posts until ctx ends. It sleeps for as long as the runner does.
func (p *Poster) Run(ctx context.Context, status func() node.Status) {
	for ctx.Err() == nil {
		wake := p.host.Changes.Next()
		p.host.Clock.Wait(ctx, settle, nil)
		s := status()
		p.noteFailures(s)
		pause := actions.Forever
		if !p.flush(ctx, s.Node) {
			pause = time.Minute
		}
		p.host.Clock.Wait(ctx, pause, wake)
	}
}

func (p *Poster) noteFailures(s node.Status) {
	failing := map[string]event{}
	note := func(reason, what, failure string) {
		if failure != "" {
			failing[what] = event{p.host.Clock.Now(), true, reason, what + ": " + failure}
		}
	}
	note("StateFailed", "state "+string(s.State), s.LastError)
	for name, service := range s.Services {
		note("ServiceFailed", "service "+name, service.LastError)
	}
	for name, chore := range s.Chores {
		note("ChoreFailed", "chore "+name, chore.LastError)
	}
	note("Degraded", "the node is degraded", strings.Join(s.Degraded, " "))
	for _, problem := range s.Problems {
		note("InputUnusable", problem.Path, problem.Message)
	}

	now := p.host.Clock.Uptime()
	maps.DeleteFunc(p.told, func(what string, last telling) bool { return failing[what].message == "" && now-last.at >= quiet })
	for _, what := range slices.Sorted(maps.Keys(failing)) {
		e := failing[what]
		if last, known := p.told[what]; !known || last.message != e.message && now-last.at >= quiet {
			p.told[what] = telling{e.message, now}
			p.add(e)
		}
	}
}

// flush reports whether nothing is left to post. An Event that a ready server
// refuses is dropped, so that a lasting refusal causes no lasting traffic.
func (p *Poster) flush(ctx context.Context, nodeName string) bool {
	for {
		p.mu.Lock()
		waiting := len(p.pending)
		p.mu.Unlock()
		if waiting == 0 {
			return true
		}
		now := time.Unix(0, 0).Add(p.host.Clock.Uptime()) // the wall clock can jump
		if nodeName == "" || p.limiter.TokensAt(now) < 1 || p.host.Kubernetes.Ready(ctx) != nil {
			return false
		}
		p.limiter.AllowN(now, 1)
		p.mu.Lock()
		e := p.pending[0]
		p.pending = p.pending[1:]
		p.mu.Unlock()

		err := p.post(ctx, nodeName, e)
		if err != nil && !p.refused && ctx.Err() == nil {
			p.log.Warn("cannot post an Event", zap.Error(err))
		}
		p.refused = err != nil
	}
}

func (p *Poster) post(ctx context.Context, nodeName string, e event) error {
	type fields map[string]string
	p.posted++
	ref := actions.Ref{Kind: "v1/Event", Namespace: "default", Name: fmt.Sprintf("%.200s.%x%04x", nodeName, e.time.UnixMilli(), p.posted)}
	kind, when := "Normal", e.time.UTC().Format(time.RFC3339)
	if e.warning {
		kind = "Warning"
	}
	object, err := json.Marshal(struct {
		APIVersion string `json:"apiVersion"`
		Kind       string `json:"kind"`
		Metadata   fields `json:"metadata"`
		Involved   fields `json:"involvedObject"`
		Source     fields `json:"source"`
		Type       string `json:"type"`
		Reason     string `json:"reason"`
		Message    string `json:"message"`
		First      string `json:"firstTimestamp"`
		Last       string `json:"lastTimestamp"`
		Count      int    `json:"count"`
	}{
		APIVersion: ref.Kind.APIVersion(), Kind: ref.Kind.Name(), Metadata: fields{"name": ref.Name, "namespace": ref.Namespace},
		// As the kubelet does, give the name for a UID: "kubectl describe node" looks for that.
		Involved: fields{"apiVersion": "v1", "kind": "Node", "name": nodeName, "uid": nodeName},
		Source:   fields{"component": "noderunner", "host": nodeName},
		Type:     kind, Reason: e.reason, Message: fmt.Sprintf("%.*s", messageLimit, cmdline.Plain(e.message)), First: when, Last: when, Count: 1,
	})
	if err != nil {
		return err
	}
	return p.host.Kubernetes.Apply(ctx, ref, object)
}
