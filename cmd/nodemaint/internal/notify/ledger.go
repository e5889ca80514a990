package notify

import (
	"maps"
	"sync"
	"time"
)

// ledger knows, by node and notifier, when the latest message was due.
type ledger struct {
	mu sync.Mutex
	// accepted has the messages on their way as well.
	accepted, delivered times
}

type times map[string]map[string]time.Time

func (t *times) advance(m *Message) {
	if *t == nil {
		*t = times{}
	}
	if (*t)[m.node] == nil {
		(*t)[m.node] = map[string]time.Time{}
	}
	if byNotifier := (*t)[m.node]; m.due.After(byNotifier[m.notifier]) {
		byNotifier[m.notifier] = m.due
	}
}

func (l *ledger) posted(m *Message) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.accepted.advance(m)
}

// settled takes note of a message's last attempt. One that failed is due again.
func (l *ledger) settled(m *Message, arrived bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if arrived {
		l.delivered.advance(m)
	} else if l.accepted[m.node][m.notifier].Equal(m.due) {
		delete(l.accepted[m.node], m.notifier)
	}
}

// Accepted returns when the latest message that was not given up was due, or zero.
func (l *ledger) Accepted(node, notifier string) time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.accepted[node][notifier]
}

// Delivered returns, by notifier, when the latest message that arrived was due.
func (l *ledger) Delivered(node string) map[string]time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	return maps.Clone(l.delivered[node])
}

// Forget drops what is known of a node that is gone.
func (l *ledger) Forget(node string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.accepted, node)
	delete(l.delivered, node)
}
