package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"go.uber.org/zap"

	"github.com/nodefsm/nodefsm/cmd/internal/maintconfig"
	"github.com/nodefsm/nodefsm/cmd/nodemaint/internal/check"
	"github.com/nodefsm/nodefsm/cmd/nodemaint/internal/cluster"
	"github.com/nodefsm/nodefsm/cmd/nodemaint/internal/drain"
	"github.com/nodefsm/nodefsm/cmd/nodemaint/internal/status"
	"github.com/nodefsm/nodefsm/states/maintenance"
)

// pass is one look at one node.
type pass struct {
	*term
	now    time.Time
	stored *cluster.Node
	draft  *draft
	status status.Node
	// queued holds the notifiers of the messages among the announcements.
	queued map[string]time.Time
	// announcements tell the world of the draft, once it has been saved. A patch
	// that fails thus sends nothing, and its repetition sends nothing twice.
	announcements []func()
	// unsaved is the failure of a patch, which ends the pass.
	unsaved error
	// draining asks for the next pass soon.
	draining bool
}

func (t *term) newPass(node *cluster.Node, config *maintconfig.Config) *pass {
	now := time.Now().UTC()
	p := &pass{term: t, now: now, stored: node, draft: newDraft(node, config, now), queued: map[string]time.Time{}}
	p.status = status.Node{Name: node.Name, Labels: map[string]string{}, Updated: now, Profiles: []status.Profile{}}
	for _, key := range config.LabelFilter {
		if value, ok := node.Labels[key]; ok {
			p.status.Labels[key] = value
		}
	}
	for notifier, due := range t.outbox.Delivered(node.Name) {
		p.draft.Record.Notifications[notifier] = later(p.draft.Record.Notifications[notifier], due)
	}
	return p
}

// run gives each profile its step, and saves the node. One profile's failure does
// not stop the others.
func (p *pass) run(ctx context.Context) error {
	if p.stored.Unreadable != nil {
		return p.stored.Unreadable
	}
	p.status.Stranded = p.draft.stranded
	for _, name := range p.draft.stranded {
		p.warn(warning{
			reason: "ProfileMissing", message: "profile not in the config", about: zap.String("profile", name),
			note: fmt.Sprintf("Profile %s is not in the config, so its state %s no longer counts. What it did to the node is not undone",
				name, p.draft.Record.Profiles[name].Current),
		})
	}
	for _, profile := range p.draft.profiles {
		state := p.draft.Record.Profiles[profile.Name].Current
		result := status.Applied{Next: state, Transitions: []status.Transition{}}
		if p.unsaved == nil {
			if err := p.step(ctx, profile, &result); err != nil && p.unsaved == nil {
				result.Error = err.Error()
				p.fail(profile.Name, state, err)
			}
		}
		p.status.Profiles = append(p.status.Profiles, status.Profile{Name: profile.Name, State: state, Held: profile.Held != "", Applied: result})
	}
	p.save(ctx)
	p.status.Cordoned, p.status.CordonedBy = p.stored.Spec.Unschedulable, p.draft.cordoners
	for i, profile := range p.status.Profiles {
		stay := p.stored.Record.Profiles[profile.Name]
		p.status.Profiles[i].Current, p.status.Profiles[i].Since = cmp.Or(stay.Current, maintenance.Operational), stay.Transition
	}
	return p.unsaved
}

// step enters the state, notifies, and takes at most one transition.
func (p *pass) step(ctx context.Context, profile *maintconfig.Profile, result *status.Applied) error {
	if profile.Held != "" {
		return fmt.Errorf("the profile is held: %s", profile.Held)
	}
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
	result.Transitions = seen.describe(profile)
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
			p.uncordon(profile)
		case maintconfig.Drain:
			if err := p.drain(ctx, profile, t.Force); err != nil {
				p.draining = true
				return fmt.Errorf("trigger %s: %w", trigger.Name, err)
			}
		}
	}
	return nil
}

func (p *pass) drain(ctx context.Context, profile string, force bool) (err error) {
	p.draft.cordon(profile)
	if p.save(ctx); p.unsaved != nil { // or an evicted pod could come straight back
		return p.unsaved
	}
	node := p.stored.Name
	if p.drains[node] == nil {
		p.drains[node] = &drain.Drain{Client: p.Client, Events: p.events, Node: node}
	}
	p.status.Drain, err = p.drains[node].Step(ctx, force)
	for _, pod := range p.status.Drain {
		if pod.Budget != "" {
			p.warn(warning{
				reason: "DrainBlocked", message: "drain blocked", about: zap.String("budget", pod.Budget),
				note: "The drain waits for the disruption budget " + pod.Budget,
			})
		}
	}
	return err
}

func (p *pass) uncordon(profile string) {
	if p.draft.uncordon(profile); p.draft.foreignCordon() {
		p.warn(warning{
			reason: "CordonKept", message: "cordon kept", about: zap.String("profile", profile),
			note: fmt.Sprintf("Profile %s leaves the node cordoned, because that cordon was not set during its maintenance", profile),
		})
	}
}

// detail logs only for a node that asks for it.
func (p *pass) detail(message string, fields ...zap.Field) {
	if p.stored.Labels[cluster.LogDetailsLabel] == "true" {
		p.Log.Info(message, append(fields, zap.String("node", p.stored.Name))...)
	}
}
