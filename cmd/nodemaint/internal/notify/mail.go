package notify

import (
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"mime"
	"mime/quotedprintable"
	"net"
	"net/smtp"
	"strings"
	"time"

	"github.com/nodefsm/nodefsm/cmd/internal/maintconfig"
)

// sendMail is [smtp.SendMail] with a context, which a silent server would outlast.
func sendMail(ctx context.Context, to maintconfig.Mail, text string) error {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", to.Address)
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()

	host, _, _ := net.SplitHostPort(to.Address)
	client, err := smtp.NewClient(conn, host)
	if err == nil {
		err = converse(client, host, to, compose(to, text))
	}
	if err != nil {
		return fmt.Errorf("mail server %s: %w", to.Address, cause(ctx, err))
	}
	return nil
}

func cause(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return err
}

func converse(client *smtp.Client, host string, to maintconfig.Mail, message []byte) error {
	if offered, _ := client.Extension("STARTTLS"); offered {
		if err := client.StartTLS(&tls.Config{ServerName: host}); err != nil {
			return err
		}
	}
	if to.Auth {
		if err := client.Auth(smtp.PlainAuth(to.Identity, to.User, to.Password, host)); err != nil {
			return err
		}
	}
	if err := client.Mail(to.From.Address); err != nil {
		return err
	}
	for _, recipient := range to.To {
		if err := client.Rcpt(recipient.Address); err != nil {
			return err
		}
	}
	data, err := client.Data()
	if err != nil {
		return err
	}
	if _, err := data.Write(message); err != nil {
		return err
	}
	if err := data.Close(); err != nil {
		return err
	}
	_ = client.Quit() // the mail has been accepted, and must not be sent again
	return nil
}

func compose(to maintconfig.Mail, text string) []byte {
	var recipients []string
	for _, recipient := range to.To {
		recipients = append(recipients, recipient.String())
	}
	var message bytes.Buffer
	for _, header := range [][2]string{
		{"From", to.From.String()},
		{"To", strings.Join(recipients, ", ")},
		{"Subject", mime.QEncoding.Encode("utf-8", to.Subject)},
		{"Date", time.Now().Format(time.RFC1123Z)},
		{"MIME-Version", "1.0"},
		{"Content-Type", "text/plain; charset=utf-8"},
		{"Content-Transfer-Encoding", "quoted-printable"},
	} {
		fmt.Fprintf(&message, "%s: %s\r\n", header[0], header[1])
	}
	message.WriteString("\r\n")
	body := quotedprintable.NewWriter(&message)
	fmt.Fprint(body, text)
	body.Close()
	return message.Bytes()
}
