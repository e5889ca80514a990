package controller

import (
	"context"
	"fmt"
	"time"

	"go.uber.org/zap"

	"github.com/nodefsm/nodefsm/cmd/internal/maintconfig"
	"github.com/nodefsm/nodefsm/cmd/nodemaint/internal/notify"
	"github.com/nodefsm/nodefsm/states/maintenance"
)

// notify queues the messages that are due. A later pass records those that arrive.
func (p *pass) notify(profile string, notifiers []*maintconfig.Notifier, first bool) {
	stay := p.draft.Record.Profiles[profile]
	for _, n := range notifiers {
		last := later(p.draft.Record.Notifications[n.Name], later(p.outbox.Accepted(p.stored.Name, n.Name), p.queued[n.Name]))
		// Only in operational does the stay not tell that a message is owed: a new node begins there, having entered nothing.
		sent, owedKey := p.draft.Record.Notifications, "owed/"+profile+"/"+n.Name
		if !sent[n.Name].Before(sent[owedKey]) {
			delete(sent, owedKey)
		}
		owed := last.Before(stay.Transition) && sent[owedKey].Equal(stay.Transition)
		due := n.Schedule(maintconfig.Occasion{State: stay.Current, First: first || owed, Since: stay.Transition, LastSent: last, Now: p.now})
		p.detail("schedule evaluated", zap.String("profile", profile), zap.String("notifier", n.Name), zap.Bool("due", due))
		if !due {
			continue
		}
		if first && stay.Current == maintenance.Operational {
			sent[owedKey] = stay.Transition
		}
		message, err := notify.Render(n, p.now, notify.Fields{
			Node: p.draft.Node.Node, State: string(stay.Current), Profile: profile,
			InMaintenance: p.draft.busy(""), LastTransition: stay.Transition,
		})
		if err != nil {
			p.metrics.notificationFailed(n.Name)
			p.warn(warning{
				reason: "MessageNotSent", message: "message not rendered", about: zap.String("notifier", n.Name),
				note: fmt.Sprintf("The message of notifier %s cannot be rendered: %v", n.Name, err),
			})
			continue
		}
		p.queued[n.Name] = p.now
		p.announcements = append(p.announcements, func() { p.outbox.Post(message) })
	}
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

// recordDeliveries stores what has arrived since each node's last pass, so that the
// next leader does not send it again. It is for the end of a term.
func (t *term) recordDeliveries(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	config := t.config()
	for _, node := range t.view.All() {
		if config != nil && node.Unreadable == nil && len(t.outbox.Delivered(node.Name)) > 0 {
			t.newPass(node, config).save(ctx)
		}
	}
}
