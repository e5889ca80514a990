package controller

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"go.uber.org/zap"

	"github.com/nodefsm/nodefsm/cmd/internal/maintconfig"
	"github.com/nodefsm/nodefsm/cmd/nodemaint/internal/check"
	"github.com/nodefsm/nodefsm/cmd/nodemaint/internal/cluster"
	"github.com/nodefsm/nodefsm/cmd/nodemaint/internal/drain"
	"github.com/nodefsm/nodefsm/cmd/nodemaint/internal/notify"
	"github.com/nodefsm/nodefsm/states/maintenance"
)

// pass is one look at one node.
type pass struct {
	*term
	now    time.Time
	stored *cluster.Node
	draft  *draft
	// announcements tell the world of the draft, once it has been saved. A patch
	// that fails thus sends nothing, and its repetition sends nothing twice.
	announcements []func()
	// unsaved is the failure of a patch, which ends the pass.
	unsaved error
	// draining asks for the next pass soon.
	draining bool
}

func (t *term) newPass(node *cluster.Node, config *maintconfig.Config) *pass {
	p := &pass{term: t, now: time.Now().UTC(), stored: node, draft: newDraft(node, config)}
	stays := p.draft.Record.Profiles
	maps.DeleteFunc(stays, func(name string, _ cluster.Stay) bool { return !node.Has(name) })
	for _, profile := range p.draft.profiles {
		if _, ok := stays[profile.Name]; !ok {
			stays[profile.Name] = cluster.Stay{Transition: p.now, Current: maintenance.Operational, Previous: maintenance.Operational}
		}
	}
	p.draft.readCordon()
	return p
}

// run gives each profile its step, and saves the node. One profile's failure does
// not stop the others.
func (p *pass) run(ctx context.Context) ([]profileInfo, error) {
	infos := []profileInfo{}
	for _, profile := range p.draft.profiles {
		if p.unsaved != nil {
			break
		}
		state := p.draft.Record.Profiles[profile.Name].Current
		info := profileInfo{Name: profile.Name, State: state, Applied: applied{Next: state, Transitions: []transitionInfo{}}}
		if err := p.step(ctx, profile, &info.Applied); err != nil && p.unsaved == nil {
			info.Applied.Error = err.Error()
			p.fail(profile.Name, state, err)
		}
		infos = append(infos, info)
	}
	p.save(ctx)
	return infos, p.unsaved
}

// step enters the state, notifies, and takes at most one transition.
func (p *pass) step(ctx context.Context, profile *maintconfig.Profile, result *applied) error {
	stay := p.draft.Record.Profiles[profile.Name]
	state := profile.States[stay.Current]
	first := stay.Previous != stay.Current
	if first {
		err := p.trigger(ctx, profile.Name, state.Enter)
		if errors.As(err, new(drain.Unfinished)) {
			result.WaitingFor = err.Error()
			return nil
		} else if err != nil {
			return err
		}
		stay.Previous = stay.Current
		p.draft.Record.Profiles[profile.Name] = stay
	}
	p.notify(profile.Name, state.Notify, first)

	seen := p.observe(ctx, profile)
	result.Transitions = seen.describe(state.Transitions)
	taken, moves := profile.Machine.Decide(seen.Observation)
	if !moves {
		return seen.err()
	}
	transition := state.Transitions[taken]
	if err := p.claim(ctx, profile.Name, transition.Checks, seen.Checks); err != nil {
		return err
	}
	if err := p.trigger(ctx, profile.Name, transition.Triggers); err != nil {
		return err
	}
	p.draft.Record.Profiles[profile.Name] = cluster.Stay{Transition: p.now, Current: transition.Next, Previous: stay.Current}
	result.Next = transition.Next
	p.announcements = append(p.announcements, func() { p.moved(ctx, profile.Name, stay.Current, transition.Next) })
	return nil
}

func (p *pass) subject(profile string) check.Subject {
	return check.Subject{Node: p.draft.Node, Profile: profile, Now: p.now}
}

// claim takes the leases of the stagger checks that passed.
func (p *pass) claim(ctx context.Context, profile string, checks []*maintconfig.Check, passed map[string]bool) error {
	for _, c := range checks {
		stagger, ok := c.Options.(maintconfig.Stagger)
		if !ok || !passed[c.Name] {
			continue
		}
		if p.save(ctx); p.unsaved != nil { // the claim names the stay, which may be new
			return p.unsaved
		}
		if err := p.checks.Claim(ctx, stagger, p.subject(profile)); err != nil {
			return fmt.Errorf("check %s: %w", c.Name, err)
		}
	}
	return nil
}

func (p *pass) trigger(ctx context.Context, profile string, triggers []*maintconfig.Trigger) error {
	for _, trigger := range triggers {
		switch t := trigger.Options.(type) {
		case maintconfig.AlterLabel:
			edit(p.draft.Labels, t.Edit)
		case maintconfig.AlterAnnotation:
			edit(p.draft.Annotations, t.Edit)
		case maintconfig.AlterFinalizer:
			p.draft.editFinalizer(t.Edit)
		case maintconfig.Cordon:
			p.draft.cordon(profile)
		case maintconfig.Uncordon:
			p.draft.uncordon(profile)
		case maintconfig.Drain:
			if err := p.drain(ctx, profile, t.Force); err != nil {
				p.draining = true
				return fmt.Errorf("trigger %s: %w", trigger.Name, err)
			}
		}
	}
	return nil
}

func (p *pass) drain(ctx context.Context, profile string, force bool) error {
	p.draft.cordon(profile)
	if p.save(ctx); p.unsaved != nil { // or an evicted pod could come straight back
		return p.unsaved
	}
	return drain.Drainer{Client: p.Client, Events: p.events}.Step(ctx, p.stored.Name, force)
}

func (p *pass) notify(profile string, notifiers []*maintconfig.Notifier, first bool) {
	stay, sent := p.draft.Record.Profiles[profile], p.draft.Record.Notifications
	for _, n := range notifiers {
		due := n.Schedule(maintconfig.Occasion{State: stay.Current, First: first, Since: stay.Transition, LastSent: sent[n.Name], Now: p.now})
		p.detail("schedule evaluated", zap.String("profile", profile), zap.String("notifier", n.Name), zap.Bool("due", due))
		if !due {
			continue
		}
		sent[n.Name] = p.now
		message, err := notify.Render(n, notify.Fields{
			Node: p.draft.Node.Node, State: string(stay.Current), Profile: profile,
			InMaintenance: p.draft.busy(""), LastTransition: stay.Transition,
		})
		if err != nil {
			p.metrics.notificationFailed(n.Name)
			p.Log.Error("message not rendered", zap.String("notifier", n.Name), zap.String("node", p.stored.Name), zap.Error(err))
			continue
		}
		p.announcements = append(p.announcements, func() { p.outbox.Post(message) })
	}
}

// detail logs only for a node that asks for it.
func (p *pass) detail(message string, fields ...zap.Field) {
	if p.stored.Labels[cluster.LogDetailsLabel] == "true" {
		p.Log.Info(message, append(fields, zap.String("node", p.stored.Name))...)
	}
}
