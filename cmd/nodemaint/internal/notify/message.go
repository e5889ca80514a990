// Package notify renders messages and delivers them to Slack or by mail.
package notify

import (
	"context"
	"fmt"
	"strings"
	"text/template"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/nodefsm/nodefsm/cmd/internal/maintconfig"
)

// sendTimeout bounds one attempt.
const sendTimeout = 15 * time.Second

// Fields is what a template can refer to.
type Fields struct {
	Node           *corev1.Node
	State, Profile string
	InMaintenance  bool
	LastTransition time.Time
}

// Message is ready to be sent.
type Message struct {
	notifier, node string
	// due is the time of the pass that made it.
	due         time.Time
	to          maintconfig.Destination
	title, text string
}

// Render fills in a notifier's templates.
func Render(n *maintconfig.Notifier, due time.Time, fields Fields) (*Message, error) {
	m := &Message{notifier: n.Name, node: fields.Node.Name, due: due, to: n.To}
	var err error
	if m.text, err = execute(n.Message, fields); err != nil {
		return nil, err
	}
	if thread, ok := n.To.(maintconfig.SlackThread); ok {
		m.title, err = execute(thread.Title, fields)
	}
	return m, err
}

func execute(t *template.Template, fields Fields) (string, error) {
	var text strings.Builder
	err := t.Execute(&text, fields)
	return text.String(), err
}

// send makes one attempt.
func (m *Message) send(ctx context.Context, client kubernetes.Interface) error {
	ctx, cancel := context.WithTimeout(ctx, sendTimeout)
	defer cancel()
	switch to := m.to.(type) {
	case maintconfig.Slack:
		return postToHook(ctx, to, m.text)
	case maintconfig.SlackThread:
		return postToThread(ctx, client, to, m.title, m.text)
	case maintconfig.Mail:
		return sendMail(ctx, to, m.text)
	default:
		return fmt.Errorf("%T is not a destination", to)
	}
}
