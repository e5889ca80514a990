package controller

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"go.uber.org/zap"

	"github.com/nodefsm/nodefsm/cmd/internal/maintconfig"
	"github.com/nodefsm/nodefsm/cmd/nodemaint/internal/check"
	"github.com/nodefsm/nodefsm/cmd/nodemaint/internal/status"
	"github.com/nodefsm/nodefsm/states/maintenance"
)

// observation is what the machine decides on, and how it was found.
type observation struct {
	maintenance.Observation
	findings []finding
}

type finding struct {
	*maintconfig.Check
	check.Result
	err error
}

// observe evaluates each check of the profile's state, once.
func (p *pass) observe(ctx context.Context, profile *maintconfig.Profile) observation {
	stay := p.draft.Record.Profiles[profile.Name]
	o := observation{Observation: maintenance.Observation{
		State: stay.Current, Entered: stay.Previous == stay.Current, Busy: p.draft.busy(profile.Name), Checks: map[string]bool{},
	}}
	for _, t := range profile.States[stay.Current].Transitions {
		for _, c := range t.Checks {
			if slices.ContainsFunc(o.findings, func(f finding) bool { return f.Check == c }) {
				continue
			}
			result, err := p.checks.Evaluate(ctx, c.Options, p.subject(profile.Name))
			if err == nil {
				o.Checks[c.Name] = result.Passed
			} else {
				result = check.Result{Reason: err.Error()}
				err = fmt.Errorf("check %s: %w", c.Name, err)
			}
			o.findings = append(o.findings, finding{c, result, err})
			p.detail("check evaluated", zap.String("profile", profile.Name), zap.String("check", c.Name),
				zap.Bool("passed", result.Passed), zap.String("reason", result.Reason))
		}
	}
	return o
}

func (o observation) err() (err error) {
	for _, f := range o.findings {
		err = errors.Join(err, f.err)
	}
	return err
}

func (o observation) describe(profile *maintconfig.Profile) []status.Transition {
	transitions := profile.States[o.State].Transitions
	infos := make([]status.Transition, len(transitions))
	for i, t := range transitions {
		info := status.Transition{
			Target: t.Next, Obstacles: profile.Machine.Obstacles(o.Observation, i),
			Chain: status.Chain{Expression: t.If.String(), Checks: map[string]status.Check{}},
		}
		for _, f := range o.findings {
			if slices.Contains(t.Checks, f.Check) {
				info.Chain.Checks[f.Name] = status.Check{Type: f.Type, Passed: f.Passed, Finding: status.Finding{Reason: f.Reason}}
				if f.err != nil {
					info.Error = f.err.Error()
				}
			}
		}
		info.Chain.Passed = info.Error == "" && t.If.Holds(o.Checks)
		occupied := o.Busy || o.State == maintenance.InMaintenance
		info.Passed = info.Chain.Passed && (t.Next != maintenance.InMaintenance || !occupied)
		infos[i] = info
	}
	return infos
}
