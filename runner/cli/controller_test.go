//go:build linux

package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
)

// controllerLine has the fields of newlog's Loginfo that are used, and ours.
type controllerLine struct {
	Level, Source, Msg                  string
	Time                                time.Time
	State                               string
	Degraded, Problems, Failing, Remedy string
}

// lines returns what the controller has heard, by the rules of memlogd and newlog.
func (r *rig) lines() (lines []controllerLine) {
	for text := range strings.Lines(r.told.String()) {
		line := decode[controllerLine](r.t, text[:min(len(text), 1024)])
		require.Equal(r.t, "noderunner", line.Source)
		require.Contains(r.t, []string{"info", "warning", "error"}, line.Level)
		lines = append(lines, line)
	}
	return lines
}

func (r *rig) lastLine() controllerLine {
	lines := r.lines()
	require.NotEmpty(r.t, lines)
	return lines[len(lines)-1]
}

func (r *rig) read(name string) string {
	content, err := files.Read(r.host.FS, name, 1<<20)
	require.NoError(r.t, err)
	return string(content)
}

// register makes the Node. Without one, the runner restarts k3s now and then.
func (r *rig) register() {
	require.NoError(r.t, r.api.Put(actions.Ref{Kind: "v1/Node", Name: "edge-1"}, `{}`))
}

// scripted is a first boot whose step is the test's.
type scripted struct {
	actions.AddOnInstaller
	step func(context.Context) error
}

func (s scripted) ReadyNode(ctx context.Context) error { return s.step(ctx) }

func (r *rig) firstBootDoes(step func(context.Context) error) {
	r.remove("/var/lib/all_components_initialized", savedDir)
	r.replace = func(steps *actions.EVE) { steps.AddOnInstaller = scripted{steps.AddOnInstaller, step} }
}

func TestController_HearsOfANodeThatCannotDownload(t *testing.T) {
	withRig(t, func(r *rig) {
		r.remove("/var/lib", savedDir)
		r.start()
		var states []string
		for _, line := range r.lines() {
			states = append(states, line.State)
		}
		assert.Subset(t, states, []string{"identity", "vault-wait", "mount", "resume", "adopt", "k3s-install"})
		last := r.lastLine()
		assert.Equal(t, "warning", last.Level)
		assert.Contains(t, last.Msg, "cannot download")
		assert.Contains(t, last.Remedy, "Release server down")
		assert.Contains(t, r.read("/persist/kubelog/"+statusReport), "cannot download")
		assert.Contains(t, r.read("/persist/kubelog/"+historyReport), "done -> k3s-install")
	})
}

func TestController_HearsOfABadOverrideOnceAndOfItsCure(t *testing.T) {
	withRig(t, func(r *rig) {
		r.register()
		r.start()
		r.write(override, "a: b\n c: d\n")
		r.pass(10 * time.Minute)
		assert.Contains(t, r.lastLine().Problems, "not applied: yaml: line 2")
		assert.Contains(t, r.lastLine().Remedy, "Override not valid")

		heard, report := r.told.Len(), r.read("/persist/kubelog/"+statusReport)
		r.pass(time.Hour)
		assert.Equal(t, heard, r.told.Len())
		assert.Equal(t, report, r.read("/persist/kubelog/"+statusReport), "an idle node writes nothing")

		r.remove(override)
		r.pass(time.Second)
		assert.Empty(t, r.lastLine().Problems)
	})
}

func TestController_HearsOfAWaitThatKeepsChangingAtABoundedRate(t *testing.T) {
	withRig(t, func(r *rig) {
		r.firstBootDoes(func(ctx context.Context) error {
			for n := range 3600 {
				actions.Waiting(ctx, fmt.Sprint("byte ", n))
				actions.Progressed(ctx)
				r.pass(time.Second)
			}
			actions.Waiting(ctx, "the last byte")
			return actions.Sleep(ctx, r.clock, actions.Forever)
		})
		r.start()
		assert.Contains(t, r.lastLine().Msg, "waiting for byte")
		r.pass(time.Hour + time.Minute)
		assert.LessOrEqual(t, len(r.lines()), 100+2*62)
		assert.Contains(t, r.lastLine().Msg, "waiting for the last byte")
	})
}

func TestController_ALongErrorStillFitsOneLine(t *testing.T) {
	withRig(t, func(r *rig) {
		r.firstBootDoes(func(context.Context) error {
			return errors.New("first words " + strings.Repeat(`"é\u009b31m`+"\n", 2000) + " last words")
		})
		r.start()
		assert.Regexp(t, `first words.*last words`, r.lastLine().Msg)
		assert.NotContains(t, r.told.String(), `\u009b`, "newlog would cut that out of the JSON")
	})
}

// lacking is a node that is without something.
type lacking struct {
	actions.Observer
	sentence string
	lost     bool
}

func (l lacking) Observe() actions.Observation {
	seen := l.Observer.Observe()
	if l.lost {
		seen.Lost = []string{l.sentence}
	} else {
		seen.Degraded = []string{l.sentence}
	}
	return seen
}

func TestDegraded_ShowsEverywhere(t *testing.T) {
	for sentence, verdict := range map[string]actions.Verdict{
		"KubeVirt is missing: Pod kubevirt/virt-operator cannot pull the image virt-operator":                 actions.Failed,
		"Writes from 2026-03-01T10:00:00Z to 2026-03-01T11:00:00Z are lost: the datastore is set aside as x.": actions.Warned,
	} {
		withRig(t, func(r *rig) {
			r.replace = func(steps *actions.EVE) {
				steps.Observer = lacking{steps.Observer, sentence, verdict == actions.Warned}
			}
			r.start()
			assert.Contains(t, r.ok("noderunner status"), "\nDegraded\n  "+sentence+"\n")
			assert.Equal(t, sentence, r.lastLine().Degraded)
			assert.Contains(t, r.metrics(), "nodefsm_degraded 1")
			f, _ := r.finding("degraded")
			assert.Equal(t, verdict, f.Verdict)
		})
	}
}
