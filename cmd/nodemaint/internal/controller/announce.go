package controller

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodefsm/nodefsm/cmd/nodemaint/internal/cluster"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/states/maintenance"
)

const failedReason = "ChangeMaintenanceStateFailed"

// moved announces a transition.
func (p *pass) moved(ctx context.Context, profile string, from, to fsm.State) {
	log := p.Log.With(zap.String("node", p.stored.Name), zap.String("profile", profile))
	log.Info("state changed", zap.String("from", string(from)), zap.String("to", string(to)))
	p.event(p.stored, corev1.EventTypeNormal, "ChangedMaintenanceState", profile, fmt.Sprintf("Profile %s has moved the node to the %s state", profile, to))
	if to == maintenance.InMaintenance {
		if err := p.metrics.shuffles.count(ctx, p.Client, p.stored.Name, profile); err != nil {
			log.Warn("shuffled pods not counted", zap.Error(err))
		}
	}
}

// fail counts each failure of a profile's step. It tells only of a new one, so a
// node that is stuck causes no writes.
func (p *pass) fail(profile string, state fsm.State, err error) {
	p.metrics.transitionFailures.WithLabelValues(profile).Inc()
	if p.board.Get(p.stored.Name).Failure(profile) == err.Error() {
		return
	}
	p.Log.Error("state not changed", zap.String("node", p.stored.Name), zap.String("profile", profile), zap.Error(err))
	p.event(p.stored, corev1.EventTypeNormal, failedReason, profile, fmt.Sprintf("Profile %s leaves the node in the %s state: %v", profile, state, err))
}

// warning is something about a node that may need a person.
type warning struct {
	// reason and note are for the Event, and message is for the log.
	reason, note, message string
	// about names a profile, notifier or budget.
	about zap.Field
}

// warn puts a warning into the node's status. It tells of it only if the last pass did not.
func (p *pass) warn(w warning) {
	if slices.Contains(p.status.Warnings, w.note) {
		return
	}
	p.status.Warnings = append(p.status.Warnings, w.note)
	if !slices.Contains(p.board.Get(p.stored.Name).Warnings, w.note) {
		p.announcements = append(p.announcements, func() {
			p.Log.Warn(w.message, zap.String("node", p.stored.Name), w.about, zap.String("note", w.note))
			p.event(p.stored, corev1.EventTypeWarning, w.reason, w.about.String, w.note)
		})
	}
}

func (t *term) event(node *cluster.Node, kind, reason, about, note string) {
	const maxNote = 1024 // the API's limit, in bytes
	// The recorder folds events that differ only in their note into one.
	related := &corev1.ObjectReference{Kind: "Maintenance", Name: about}
	t.events.Eventf(node.Node, related, kind, reason, "ChangeMaintenanceState",
		"%s", strings.ToValidUTF8(note[:min(len(note), maxNote)], ""))
}
