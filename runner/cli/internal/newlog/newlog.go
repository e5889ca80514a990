// Package newlog tells EVE's controller where a node stands, through the log
// collector of that name. A node to which nothing happens says nothing.
package newlog

import (
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/runner"
	"github.com/nodefsm/nodefsm/runner/cli/report"
	"github.com/nodefsm/nodefsm/runner/node"
)

const (
	// A burst is enough for a first boot and a join. After it there is a line each period.
	burst, period = 100, 30 * time.Second
	// settle lets the runner take in what woke it.
	settle = 500 * time.Millisecond
	// recheck paces the looks at an action, which does not announce what it waits for.
	recheck = 2 * time.Second
)

// Teller writes the lines of one node.
type Teller struct {
	host    actions.Host
	machine string
	out     io.Writer

	mu           sync.Mutex
	lines, saves *rate.Limiter
	// told is the last status that was told, and entered the state that a line has told of since.
	told    Line
	entered fsm.State
	skipped int
	unsaved bool
}

// New returns the teller for a node whose main machine has this name. Writes to
// out must not block.
func New(host actions.Host, machine string, out io.Writer) *Teller {
	return &Teller{
		host: host, machine: machine, out: out,
		lines: rate.NewLimiter(rate.Every(period), burst), saves: rate.NewLimiter(rate.Every(period), burst),
	}
}

// Observe is a [node.Options.Observer]. It tells at once, since a reboot may follow.
func (t *Teller) Observe(e runner.Entry) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.unsaved = true; e.Machine != t.machine {
		return
	}
	line := Line{Level: Info, Message: e.Note, State: e.To}
	if e.To != "" {
		line.Message = fmt.Sprintf("%s -> %s, on %s after %v", e.From, e.To, e.On, e.Took.Round(time.Millisecond))
	}
	if e.Deed != "" {
		line.Level = Warning
	}
	if e.Error != "" {
		line.Level, line.Message = Warning, line.Message+": "+e.Error
	}
	// The last line that the rate allows is kept for a deed or the status, which say more.
	if t.lines.TokensAt(t.now()) < 2 && e.Deed == "" || !t.write(line) {
		t.skipped++
	} else if e.To != "" {
		t.told, t.entered = Line{}, e.To
	}
}

// Run tells each change of the status until ctx ends. It calls save, at the same
// bounded rate, whenever the status or the history has changed.
func (t *Teller) Run(ctx context.Context, status func() node.Status, save func(node.Status)) {
	var last Line
	for ctx.Err() == nil {
		wake := t.host.Changes.Next()
		t.host.Clock.Wait(ctx, settle, nil)
		s := status()
		line := describe(s)
		saving, behind := t.tell(line, line.Message == string(s.State)+": "+s.Doc && line.Level == Info, line != last)
		if last = line; saving && !s.Stalled {
			save(s)
		}
		pause := actions.Forever
		if behind || atWork(s) {
			pause = recheck
		}
		t.host.Clock.Wait(ctx, pause, wake)
	}
}

// tell reports whether it is time to save, and whether the rate holds anything back.
// A bare status says no more than the transition into its state.
func (t *Teller) tell(line Line, bare, changed bool) (save, behind bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if bare && line.State == t.entered && t.skipped == 0 || (line != t.told || t.skipped > 0) && t.write(line) {
		t.told, t.entered = line, ""
	}
	t.unsaved = t.unsaved || changed
	if save = t.unsaved && t.saves.AllowN(t.now(), 1); save {
		t.unsaved = false
	}
	return save, t.unsaved || line != t.told || t.skipped > 0
}

func (t *Teller) write(line Line) bool {
	if !t.lines.AllowN(t.now(), 1) {
		return false
	}
	line.Skipped, t.skipped = t.skipped, 0
	line.Write(t.out, t.host.Clock.Now())
	return true
}

// now is for the limiters, since the wall clock can jump.
func (t *Teller) now() time.Time { return time.Unix(0, 0).Add(t.host.Clock.Uptime()) }

func atWork(s node.Status) bool { return (s.State != node.Running || !s.Ready) && !s.Held }

func describe(s node.Status) Line {
	var problems, failing, remedies []string
	for _, p := range s.Problems {
		problems = append(problems, p.Path+": "+p.Message)
	}
	for _, name := range slices.Sorted(maps.Keys(s.Services)) {
		if service := s.Services[name]; service.CrashLoop {
			failing = append(failing, name+": "+service.LastError)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(s.Chores)) {
		if chore := s.Chores[name]; !chore.OK {
			failing = append(failing, name+": "+chore.LastError)
		}
	}
	for _, r := range s.Remedies() {
		remedies = append(remedies, string(r))
	}
	line := Line{
		Level: Info, Message: report.Headline(s), State: s.State, Degraded: strings.Join(s.Degraded, "; "),
		Problems: strings.Join(problems, "; "), Failing: strings.Join(failing, "; "), Remedy: strings.Join(remedies, "; "),
	}
	if s.WishWaitsFor != "" && s.State == node.Running {
		line.Message += " The cluster wish is unknown: waiting for " + s.WishWaitsFor
	}
	if s.Overdue || s.LastError+line.Degraded+line.Problems+line.Failing+line.Remedy != "" {
		line.Level = Warning
	}
	return line
}
