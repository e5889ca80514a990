package kubeclient

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
)

const (
	patience = 20 * time.Second
	pod      = `{"apiVersion":"v1","kind":"Pod","metadata":{"name":"p","generation":9007199254740993}}`
)

// apiServer answers as it is told to, under an authority of its own, and notes
// what it is asked.
type apiServer struct {
	*http.ServeMux
	kubeconfig string

	mu       sync.Mutex
	requests []string
}

func newAPIServer(t *testing.T) *apiServer {
	s := &apiServer{ServeMux: http.NewServeMux()}
	public, private, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	require.NoError(t, err)

	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		s.mu.Lock()
		s.requests = append(s.requests, strings.TrimSpace(fmt.Sprint(r.Method, " ", r.URL, " ", r.Header.Get("Content-Type"), " ", string(body))))
		s.mu.Unlock()
		s.ServeHTTP(w, r)
	}))
	server.EnableHTTP2 = true
	server.TLS = &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: private}}}
	server.StartTLS()
	t.Cleanup(server.Close)

	authority := base64.StdEncoding.EncodeToString(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}))
	s.kubeconfig = fmt.Sprintf(`apiVersion: v1
clusters: [{name: c, cluster: {server: %q, certificate-authority-data: %s}}]
contexts: [{name: c, context: {cluster: c, user: u}}]
current-context: c
kind: Config
users: [{name: u, user: {token: secret}}]`, server.URL, authority)
	s.answer("/api/v1", http.StatusOK, `{"resources":[{"name":"nodes","kind":"Node"},
		{"name":"pods","kind":"Pod","namespaced":true},{"name":"pods/status","kind":"Pod","namespaced":true}]}`)
	return s
}

func (s *apiServer) answer(pattern string, status int, body string) {
	s.HandleFunc(pattern, func(w http.ResponseWriter, _ *http.Request) {
		if strings.HasPrefix(body, "{") {
			w.Header().Set("Content-Type", "application/json")
		}
		if status == http.StatusTooManyRequests {
			w.Header().Set("Retry-After", "10")
		}
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	})
}

func (s *apiServer) refuse(pattern string, status int, message string) {
	s.answer(pattern, status, fmt.Sprintf(`{"kind":"Status","apiVersion":"v1","status":"Failure","code":%d,"message":%q}`, status, message))
}

// stream serves a watch that sends an event for each value sent to it: true for
// a change, false to hang up.
func (s *apiServer) stream(pattern string) chan<- bool {
	events := make(chan bool)
	s.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		for {
			w.(http.Flusher).Flush()
			select {
			case <-r.Context().Done():
				return
			case more := <-events:
				if !more {
					return
				}
				fmt.Fprintf(w, `{"type":"MODIFIED","object":%s}`, pod)
			}
		}
	})
	return events
}

func (s *apiServer) asked() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.requests
}

func newClient(t *testing.T, kubeconfig string) *Client {
	c := New(filepath.Join(t.TempDir(), "k3s.yaml"))
	rewrite(t, c, kubeconfig)
	return c
}

func rewrite(t *testing.T, c *Client, kubeconfig string) {
	require.NoError(t, os.WriteFile(c.kubeconfig, []byte(kubeconfig), 0o600))
}

func TestRequests(t *testing.T) {
	s := newAPIServer(t)
	s.answer("/api/v1/pods", http.StatusOK, `{"apiVersion":"v1","kind":"PodList","items":[{"metadata":{"name":"p"}}]}`)
	s.answer("/api/v1/", http.StatusOK, pod)
	c, ctx := newClient(t, s.kubeconfig), t.Context()
	ref := actions.Ref{Kind: "v1/Pod", Namespace: "ns", Name: "p"}

	object, err := c.Get(ctx, ref)
	require.NoError(t, err)
	assert.Contains(t, string(object), `"generation":9007199254740993`)
	items, err := c.List(ctx, actions.Query{Kind: "v1/Pod", Labels: "a=b", Fields: "c=d"})
	require.NoError(t, err)
	assert.Equal(t, []json.RawMessage{[]byte(`{"apiVersion":"v1","kind":"Pod","metadata":{"name":"p"}}`)}, items)
	require.NoError(t, c.Apply(ctx, actions.Ref{Kind: "v1/Pod", Name: "p"}, []byte(`{"a":1}`)))
	require.NoError(t, c.Patch(ctx, actions.Ref{Kind: "v1/Node", Namespace: "ignored", Name: "n"}, []byte(`{"b":2}`)))
	require.NoError(t, c.Delete(ctx, ref))
	require.NoError(t, c.Evict(ctx, ref))
	require.Error(t, c.Delete(ctx, actions.Ref{Kind: "v1/Pod", Namespace: "ns"}), "no name must not mean every pod")

	assert.Equal(t, []string{
		`GET /api/v1`,
		`GET /api/v1/namespaces/ns/pods/p`,
		`GET /api/v1/pods?fieldSelector=c%3Dd&labelSelector=a%3Db`,
		`PATCH /api/v1/namespaces/default/pods/p?fieldManager=nodefsm&force=true application/apply-patch+yaml {"a":1}`,
		`PATCH /api/v1/nodes/n?fieldManager=nodefsm application/merge-patch+json {"b":2}`,
		`DELETE /api/v1/namespaces/ns/pods/p application/json {"kind":"DeleteOptions","apiVersion":"v1","propagationPolicy":"Background"}`,
		`POST /api/v1/namespaces/ns/pods/p/eviction application/json {"kind":"Eviction","apiVersion":"policy/v1","metadata":{"name":"p","namespace":"ns"}}`,
	}, s.asked())
	session, err := c.connect()
	require.NoError(t, err)
	assert.Nil(t, session.rest.GetRateLimiter())
}

func TestNotFoundMeansThatTheServerSaidSo(t *testing.T) {
	s := newAPIServer(t)
	s.refuse("/api/v1/namespaces/ns/pods/p", http.StatusNotFound, `namespaces "ns" not found`)
	s.refuse("/apis/broken.io/v1", http.StatusServiceUnavailable, "no backend")
	c, ctx := newClient(t, s.kubeconfig), t.Context()

	err := c.Apply(ctx, actions.Ref{Kind: "v1/Pod", Namespace: "ns", Name: "p"}, []byte(pod))
	require.ErrorIs(t, err, actions.ErrNotFound)
	require.EqualError(t, err, `apply Pod ns/p: namespaces "ns" not found`)

	_, err = c.List(ctx, actions.Query{Kind: "broken.io/v1/Thing"})
	require.NotErrorIs(t, err, actions.ErrNotFound)
	require.EqualError(t, err, "list Thing: look up broken.io/v1: no backend")

	late := actions.Ref{Kind: "late.io/v1/Thing", Name: "t"}
	_, err = c.Get(ctx, late)
	require.ErrorIs(t, err, actions.ErrNotFound)
	s.answer("/apis/late.io/v1", http.StatusOK, `{"resources":[{"name":"things","kind":"Thing"}]}`)
	s.answer("/apis/late.io/v1/things/t", http.StatusOK, pod)
	_, err = c.Get(ctx, late)
	require.NoError(t, err)
}

func TestEvict_RefusalComesAtOnce(t *testing.T) {
	s := newAPIServer(t)
	s.refuse("/api/v1/namespaces/", http.StatusTooManyRequests, "disruption budget")
	err := newClient(t, s.kubeconfig).Evict(t.Context(), actions.Ref{Kind: "v1/Pod", Namespace: "ns", Name: "p"})
	require.EqualError(t, err, "evict Pod ns/p: disruption budget")
	assert.Len(t, s.asked(), 1)
}

func TestReady_SaysWhyNotInOneLine(t *testing.T) {
	for report, want := range map[string]string{
		"[+]ping ok\n[-]etcd failed: reason withheld\nreadyz check failed\n": "failed checks: etcd",
		"[-]a failed\n[-]b failed\n[-]c failed\n[-]d failed\n[-]e failed\n":  "failed checks: a, b, c and 2 more",
		"starting": "503 Service Unavailable",
	} {
		s := newAPIServer(t)
		s.answer("/readyz", http.StatusServiceUnavailable, report)
		assert.EqualError(t, newClient(t, s.kubeconfig).Ready(t.Context()), "API server is not ready: "+want)
	}
}

func TestCall_HasATimeLimit(t *testing.T) {
	s := newAPIServer(t)
	s.HandleFunc("/readyz", func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	err := newClient(t, s.kubeconfig).call(t.Context(), "probe", 200*time.Millisecond, func(ctx context.Context, s *session) error {
		return s.rest.Get().AbsPath("/readyz").Do(ctx).Error()
	})
	require.ErrorIs(t, err, context.DeadlineExceeded)
	assert.ErrorContains(t, err, "probe: no answer in 200ms")
}

func TestClient_FollowsTheKubeconfig(t *testing.T) {
	standalone, joined := newAPIServer(t), newAPIServer(t)
	standalone.answer("/readyz", http.StatusOK, "ok")
	joined.answer("/readyz", http.StatusOK, "ok")
	c := newClient(t, standalone.kubeconfig)
	require.NoError(t, c.Ready(t.Context()))

	require.NoError(t, os.Remove(c.kubeconfig))
	require.ErrorIs(t, c.Ready(t.Context()), os.ErrNotExist)
	for size := range len(joined.kubeconfig) {
		rewrite(t, c, joined.kubeconfig[:size])
		err := c.Ready(t.Context())
		require.ErrorContains(t, err, c.kubeconfig, "with %d bytes", size)
		require.NotErrorIs(t, err, actions.ErrNotFound)
		require.NotContains(t, err.Error(), "secret")
	}

	rewrite(t, c, "\ufeff# saved by hand\r\n"+strings.ReplaceAll(joined.kubeconfig, "\n", "\r\n"))
	require.NoError(t, c.Ready(t.Context()))
	assert.Len(t, standalone.asked(), 1)
	assert.Len(t, joined.asked(), 1)
}

func TestWatch_OutlastsKindsServersAndCredentials(t *testing.T) {
	const things = `{"resources":[{"name":"things","kind":"Thing"}]}`
	first, second := newAPIServer(t), newAPIServer(t)
	events := first.stream("/apis/late.io/v1/things")
	second.stream("/apis/late.io/v1/things")
	second.answer("/apis/late.io/v1", http.StatusOK, things)
	c := newClient(t, first.kubeconfig)
	var changed actions.Signal
	notices := func(what string, change func()) {
		next := changed.Next()
		change()
		select {
		case <-next:
		case <-time.After(patience):
			require.Fail(t, "not notified", what)
		}
	}

	c.Watch(t.Context(), actions.Query{Kind: "late.io/v1/Thing", Labels: "a"}, &changed)
	require.Eventually(t, func() bool { return len(first.asked()) > 0 }, patience, time.Millisecond)
	notices("the kind appears", func() { first.answer("/apis/late.io/v1", http.StatusOK, things) })
	notices("an object changes", func() { events <- true })
	notices("the server hangs up", func() { events <- false })
	notices("the kubeconfig changes", func() {
		rewrite(t, c, second.kubeconfig)
		_ = c.Ready(t.Context())
	})
	assert.EventuallyWithT(t, func(c *assert.CollectT) { // the last notice may have been of the first server
		assert.Contains(c, second.asked(), "GET /apis/late.io/v1/things?labelSelector=a&watch=true")
	}, patience, time.Millisecond)
}
