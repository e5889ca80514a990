package notify

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"k8s.io/client-go/kubernetes"

	"github.com/nodefsm/nodefsm/cmd/internal/maintconfig"
	"github.com/nodefsm/nodefsm/cmd/nodemaint/internal/cluster"
)

type slackMessage struct {
	Text    string `json:"text"`
	Channel string `json:"channel"`
	Thread  string `json:"thread_ts,omitempty"`
}

func postToHook(ctx context.Context, to maintconfig.Slack, text string) error {
	reply, err := post(ctx, to.Hook, "", slackMessage{Text: text, Channel: to.Channel})
	if err == nil && string(bytes.TrimSpace(reply)) != "ok" {
		return fmt.Errorf("the webhook answered %.80q, not ok", reply)
	}
	return err
}

func postToThread(ctx context.Context, client kubernetes.Interface, to maintconfig.SlackThread, title, text string) error {
	lease, err := cluster.GetLease(ctx, client, to.Lease)
	if err != nil {
		return err
	}
	thread, _ := lease.Holder(time.Now())
	if thread == "" {
		if thread, err = postToChannel(ctx, to, title, ""); err != nil {
			return err
		}
		if err := lease.Take(ctx, thread, "a Slack thread", time.Now(), to.Period); err != nil {
			return err
		}
	}
	_, err = postToChannel(ctx, to, text, thread)
	return err
}

// postToChannel returns the timestamp by which Slack knows the new message.
func postToChannel(ctx context.Context, to maintconfig.SlackThread, text, thread string) (string, error) {
	text = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;").Replace(text)
	body, err := post(ctx, strings.TrimSuffix(to.API, "/")+"/chat.postMessage", to.Token, slackMessage{text, to.Channel, thread})
	if err != nil {
		return "", err
	}
	var reply struct {
		OK        bool
		Error, TS string
	}
	if err := json.Unmarshal(body, &reply); err != nil || !reply.OK || reply.TS == "" {
		return "", fmt.Errorf("chat.postMessage answered %.80q", cmp.Or(reply.Error, string(body)))
	}
	return reply.TS, nil
}

// post keeps the address out of its errors: a webhook's is a secret.
func post(ctx context.Context, address, token string, message slackMessage) (reply []byte, err error) {
	defer func() {
		if failure, ok := errors.AsType[*url.Error](err); ok {
			err = failure.Err
		}
	}()
	body, err := json.Marshal(message)
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, address, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json; charset=utf-8")
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	reply, err = io.ReadAll(io.LimitReader(response.Body, 1<<20))
	for _, part := range []string{request.URL.EscapedPath(), request.URL.RawQuery} {
		if len(part) > len("/") { // a server may repeat what it did not find
			reply = bytes.ReplaceAll(reply, []byte(part), []byte("..."))
		}
	}
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("the server answered %s: %.80q", response.Status, reply)
	}
	return reply, err
}
