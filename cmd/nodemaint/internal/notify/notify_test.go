package notify

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"mime"
	"mime/quotedprintable"
	"net"
	"net/http"
	"net/http/httptest"
	"net/mail"
	"net/textproto"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/nodefsm/nodefsm/cmd/internal/maintconfig"
)

// slackServer answers each message with what reply returns.
func slackServer(t *testing.T, reply func(*http.Request, slackMessage) (int, string)) *httptest.Server {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var m slackMessage
		assert.NoError(t, json.NewDecoder(r.Body).Decode(&m))
		status, body := reply(r, m)
		w.WriteHeader(status)
		fmt.Fprint(w, body)
	}))
	t.Cleanup(server.Close)
	return server
}

func TestSlack(t *testing.T) {
	const text = "\"n1\" <b>\n€"
	for _, c := range []struct {
		status     int
		body, want string
	}{{200, "ok", ""}, {200, "invalid_payload", `answered "invalid_payload", not ok`}, {404, "no_service", `404 Not Found: "no_service"`}} {
		server := slackServer(t, func(_ *http.Request, m slackMessage) (int, string) {
			assert.Equal(t, slackMessage{Text: text, Channel: "#nodes"}, m)
			return c.status, c.body
		})
		m := Message{to: maintconfig.Slack{Hook: server.URL + "/secret", Channel: "#nodes"}, text: text}
		if err := m.send(t.Context(), nil); c.want == "" {
			assert.NoError(t, err)
		} else {
			assert.ErrorContains(t, err, c.want)
		}
		server.Close()
		err := m.send(t.Context(), nil)
		require.Error(t, err)
		assert.NotContains(t, err.Error(), "secret")
	}
}

func TestSlack_AnAnswerThatRepeatsTheHook(t *testing.T) {
	for _, status := range []int{200, 404} {
		server := slackServer(t, func(r *http.Request, _ slackMessage) (int, string) { return status, "no route for " + r.RequestURI })
		for _, path := range []string{"/hooks/secret", "/?key=secret"} {
			err := (&Message{to: maintconfig.Slack{Hook: server.URL + path}}).send(t.Context(), nil)
			require.ErrorContains(t, err, "no route for")
			assert.NotContains(t, err.Error(), "secret")
		}
	}
}

func TestSlackThread(t *testing.T) {
	var posts []string
	server := slackServer(t, func(r *http.Request, m slackMessage) (int, string) {
		if r.URL.Path != "/chat.postMessage" || r.Header.Get("Authorization") != "Bearer good" {
			return 200, `{"ok":false,"error":"invalid_auth"}`
		}
		posts = append(posts, m.Thread+" "+m.Text)
		return 200, fmt.Sprintf(`{"ok":true,"ts":"%d.0"}`, len(posts))
	})
	api := fake.NewSimpleClientset()
	send := func(token, text string) error {
		to := maintconfig.SlackThread{API: server.URL, Token: token, Lease: maintconfig.Lease{Namespace: "ns", Name: "thread"}, Period: time.Hour}
		return (&Message{to: to, title: "title", text: text}).send(t.Context(), api)
	}
	assert.ErrorContains(t, send("bad", "lost"), "invalid_auth")
	require.NoError(t, send("good", "a"))
	require.NoError(t, send("good", "<b>"))

	leases := api.CoordinationV1().Leases("ns")
	lease, err := leases.Get(t.Context(), "thread", metav1.GetOptions{})
	require.NoError(t, err)
	assert.Equal(t, "1.0", *lease.Spec.HolderIdentity)
	lease.Spec.RenewTime.Time = time.Now().Add(-61 * time.Minute)
	_, err = leases.Update(t.Context(), lease, metav1.UpdateOptions{})
	require.NoError(t, err)
	require.NoError(t, send("good", "c"))
	assert.Equal(t, []string{" title", "1.0 a", "1.0 &lt;b&gt;", " title", "4.0 c"}, posts)
}

// mailServer takes one mail, refusing the given command. Its transcript holds the
// commands, then the mail.
func mailServer(t *testing.T, refused string) (address string, transcript <-chan []string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	done := make(chan []string, 1)
	go func() {
		var lines []string
		defer func() { done <- lines }()
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		defer conn.Close()
		text := textproto.NewConn(conn)
		for reply := "220 ready"; text.PrintfLine("%s", reply) == nil; {
			line, err := text.ReadLine()
			if err != nil {
				return
			}
			lines = append(lines, line)
			verb, _, _ := strings.Cut(line, " ")
			replies := map[string]string{"EHLO": "250-hello\r\n250 AUTH PLAIN", "AUTH": "235 ok", "MAIL": "250 ok", "RCPT": "250 ok", "QUIT": "221 bye"}
			if replies[refused] = "550 refused"; verb == "DATA" {
				assert.NoError(t, text.PrintfLine("354 go on"))
				body, _ := text.ReadDotBytes()
				lines = append(lines, string(body))
			}
			if reply = replies[verb]; reply == "" {
				reply = "250 ok"
			}
		}
	}()
	return listener.Addr().String(), done
}

func envelope(address string) maintconfig.Mail {
	return maintconfig.Mail{
		Address: address, Subject: "Wartung ü\r\nBcc: x@example.com", Auth: true, User: "user", Password: "hunter2",
		From: &mail.Address{Address: "from@example.com"}, To: []*mail.Address{{Address: "a@example.com"}, {Name: "Ops", Address: "b@example.com"}},
	}
}

func TestMail(t *testing.T) {
	address, transcript := mailServer(t, "")
	const text = "n1 is due €\n.\nmore\n"
	require.NoError(t, (&Message{to: envelope(address), text: text}).send(t.Context(), nil))
	lines := <-transcript
	assert.Equal(t, []string{
		"AUTH PLAIN " + base64.StdEncoding.EncodeToString([]byte("\x00user\x00hunter2")),
		"MAIL FROM:<from@example.com>", "RCPT TO:<a@example.com>", "RCPT TO:<b@example.com>", "DATA",
	}, lines[1:6])

	message, err := mail.ReadMessage(strings.NewReader(lines[6]))
	require.NoError(t, err)
	subject, err := new(mime.WordDecoder).DecodeHeader(message.Header.Get("Subject"))
	require.NoError(t, err)
	assert.Equal(t, envelope("").Subject, subject)
	assert.Empty(t, message.Header.Get("Bcc"))
	body, err := io.ReadAll(quotedprintable.NewReader(message.Body))
	require.NoError(t, err)
	assert.Equal(t, text, string(body))
}

func TestMail_Refused(t *testing.T) {
	for _, command := range []string{"AUTH", "MAIL", "RCPT", "DATA"} {
		address, _ := mailServer(t, command)
		err := (&Message{to: envelope(address)}).send(t.Context(), nil)
		assert.Regexp(t, "^mail server "+address+`: 550 "?refused"?$`, err, command)
	}
}

func TestSend_GivesUpOnASilentServer(t *testing.T) {
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer silent.Close()
	for _, to := range []maintconfig.Destination{envelope(silent.Addr().String()), maintconfig.Slack{Hook: "http://" + silent.Addr().String()}} {
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
		assert.ErrorIs(t, (&Message{to: to}).send(ctx, nil), context.DeadlineExceeded)
		cancel()
	}
}

func TestOutbox_RetriesWithoutHoldingUpOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var mu sync.Mutex
		tries := map[string]int{}
		outbox := NewOutbox(nil, zap.NewNop(), func(string) {}, func(string) {})
		defer outbox.Close()
		outbox.send = func(m *Message) error {
			if m.text == "dead" {
				time.Sleep(sendTimeout)
			}
			mu.Lock()
			defer mu.Unlock()
			if tries[m.text]++; m.text == "dead" || m.text == "flaky" && tries[m.text] < 3 {
				return errors.New("down")
			}
			return nil
		}
		after := func(d time.Duration, want map[string]int) {
			time.Sleep(d)
			mu.Lock()
			defer mu.Unlock()
			assert.Equal(t, want, tries)
		}
		due := time.Now()
		outbox.Post(&Message{notifier: "mail", text: "dead", due: due})
		outbox.Post(&Message{notifier: "chat", text: "flaky", due: due})
		outbox.Post(&Message{notifier: "chat", text: "fine"})
		after(time.Millisecond, map[string]int{"flaky": 1, "fine": 1})
		assert.Equal(t, due, outbox.Accepted("", "mail"))
		after(time.Hour, map[string]int{"dead": attempts, "flaky": 3, "fine": 1})
		assert.Zero(t, outbox.Accepted("", "mail"), "it is due again")
		assert.Equal(t, map[string]time.Time{"chat": due}, outbox.Delivered(""))
	})
}
