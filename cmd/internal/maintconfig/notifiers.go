package maintconfig

import (
	"cmp"
	"net"
	"net/mail"
	"text/template"
	"time"
)

// Notifier is a named message, with when and where to send it.
type Notifier struct {
	Name     string
	Message  *template.Template
	Schedule Schedule
	To       Destination
}

// Destination is a [Slack], [SlackThread] or [Mail].
type Destination interface{ isDestination() }

type (
	// Slack is an incoming webhook.
	Slack struct{ Hook, Channel string }
	// SlackThread is one thread per period, whose timestamp a Lease remembers.
	SlackThread struct {
		API, Token, Channel string
		Title               *template.Template
		Lease               Lease
		Period              time.Duration
	}
	// Mail is an SMTP server and an envelope.
	Mail struct {
		Address, Subject         string
		From                     *mail.Address
		To                       []*mail.Address
		Auth                     bool
		Identity, User, Password string
	}
)

func (Slack) isDestination()       {}
func (SlackThread) isDestination() {}
func (Mail) isDestination()        {}

func notifierTypes() types[Notifier] {
	with := func(destination func(*mapping) Destination) func(*mapping) Notifier {
		return func(m *mapping) Notifier { return Notifier{Message: m.need("message").template(), To: destination(m)} }
	}
	return types[Notifier]{"slack": with(slack), "slackThread": with(slackThread), "mail": with(mailServer)}
}

func slack(m *mapping) Destination { return Slack{m.need("hook").url(), m.need("channel").text()} }

func slackThread(m *mapping) Destination {
	return SlackThread{
		API:   cmp.Or(m.get("apiURL").url(), "https://slack.com/api"),
		Token: m.need("token").text(), Channel: m.need("channel").text(), Title: m.need("title").template(),
		Lease: m.lease(), Period: m.need("period").duration(0),
	}
}

func mailServer(m *mapping) Destination {
	return Mail{
		Address: m.need("address").usable("host:port", func(text string) bool {
			_, _, err := net.SplitHostPort(text)
			return err == nil
		}),
		Subject: m.need("subject").text(), From: m.need("from").mailbox(), To: each(m.need("to"), value.mailbox),
		Auth: m.get("auth").flag(), Identity: m.get("identity").text(), User: m.get("user").text(), Password: m.get("password").text(),
	}
}

func (v value) mailbox() (address *mail.Address) {
	v.usable("a mail address such as ops@example.com", func(text string) bool {
		address, _ = mail.ParseAddress(text)
		return address != nil
	})
	return cmp.Or(address, &mail.Address{})
}
