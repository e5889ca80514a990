package k3s

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/nodefsm/nodefsm/runner/sim/model/pki"
)

// peer is a server's port 6443, reached with a token.
type peer struct {
	url, password string
	http          *http.Client
}

func httpClient(settings *tls.Config) *http.Client {
	dialer := net.Dialer{Timeout: 3 * time.Second}
	return &http.Client{Timeout: 15 * time.Second, Transport: &http.Transport{TLSClientConfig: settings, DialContext: dialer.DialContext}}
}

// dialPeer learns a server's CA from the server itself. Only a full token says
// whether that is the right one.
func dialPeer(ctx context.Context, url string, t token) (peer, error) {
	p := peer{url: url, http: httpClient(&tls.Config{InsecureSkipVerify: true})}
	ca, err := p.call(ctx, http.MethodGet, "", "/cacerts", nil)
	switch {
	case err != nil:
		return p, fmt.Errorf("failed to get CA certs: %w", err)
	case t.caHash == "":
		logf("warning", "Cluster CA certificate is not trusted by the host CA bundle, but the token does not include a CA hash")
	case t.caHash != hashCA(ca):
		return p, errors.New("token CA hash does not match the Cluster CA certificate hash")
	}
	return peer{url, t.password, httpClient(&tls.Config{RootCAs: pki.Pool(ca)})}, nil
}

func (p peer) get(ctx context.Context, user, path string, into any) error {
	data, err := p.call(ctx, http.MethodGet, user, path, nil)
	if err != nil {
		return err
	}
	return json.Unmarshal(data, into)
}

func (p peer) call(ctx context.Context, method, user, path string, body []byte) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, method, p.url+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	if user != "" {
		request.SetBasicAuth(user, p.password)
	}
	return send(p.http, request)
}

func send(client *http.Client, request *http.Request) ([]byte, error) {
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		if refusal := (status{}); json.Unmarshal(data, &refusal) == nil && refusal.Kind == "Status" {
			return nil, errors.New(refusal.Message)
		}
		return nil, fmt.Errorf("%s: %s: %.300s", request.URL, response.Status, bytes.TrimSpace(data))
	}
	return data, err
}
