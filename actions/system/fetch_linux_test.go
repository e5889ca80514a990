package system

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/dns/dnsmessage"

	"github.com/nodefsm/nodefsm/actions"
)

// nameServer returns the address of one that gives every name the loopback
// address, or that never answers.
func nameServer(t *testing.T, answers bool) string {
	conn, err := net.ListenPacket("udp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	go func() {
		for packet := make([]byte, 1500); answers; {
			n, client, err := conn.ReadFrom(packet)
			var m dnsmessage.Message
			if err != nil || m.Unpack(packet[:n]) != nil {
				return
			}
			m.Response, m.Authoritative, m.Additionals = true, true, nil
			if q := m.Questions[0]; q.Type == dnsmessage.TypeA {
				m.Answers = []dnsmessage.Resource{{
					Header: dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class}, Body: &dnsmessage.AResource{A: [4]byte{127, 0, 0, 1}},
				}}
			}
			reply, _ := m.Pack()
			_, _ = conn.WriteTo(reply, client)
		}
	}()
	return conn.LocalAddr().String()
}

// timeoutOption gives a query the time that resolv.conf would, whatever the host's says.
type timeoutOption struct{ *net.UDPConn }

func (c timeoutOption) SetDeadline(time.Time) error {
	return c.UDPConn.SetDeadline(time.Now().Add(connectLimit))
}

func TestFetch_FirstNameServerIsSilent(t *testing.T) {
	t.Parallel()
	silent, working := nameServer(t, false), nameServer(t, true)
	firstTry := sync.OnceValue(time.Now)
	resolver := &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		server := working
		if time.Since(firstTry()) < connectLimit {
			server = silent
		}
		conn, err := net.Dial("udp", server)
		if err != nil {
			return nil, err
		}
		return timeoutOption{conn.(*net.UDPConn)}, nil
	}}
	url := strings.Replace(releaseServer(t), "127.0.0.1", "releases.test", 1) + "/asset"
	body, err := network{stall: connectLimit - time.Second, resolver: resolver}.Fetch(t.Context(), actions.Request{URL: url})
	require.NoError(t, err)
	require.NoError(t, body.Close())
}

// tunnelOnly is a proxy like pillar's. It finds the way to every host at origin,
// after a delay, or with no origin to none.
func tunnelOnly(t *testing.T, origin string, delay time.Duration) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodConnect || origin == "" {
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		time.Sleep(delay)
		far, err := net.Dial("tcp", strings.TrimPrefix(origin, "http://"))
		if !assert.NoError(t, err) {
			return
		}
		defer far.Close()
		near, _, _ := http.NewResponseController(w).Hijack()
		defer near.Close()
		_, _ = io.WriteString(near, "HTTP/1.1 200 OK\r\n\r\n")
		go func() { _, _ = io.Copy(far, near) }()
		_, _ = io.Copy(near, far)
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func TestFetch_PlainHTTPThroughAProxyThatOnlyTunnels(t *testing.T) {
	request := actions.Request{URL: "http://mirror.test/moved", Proxy: tunnelOnly(t, releaseServer(t), 0), Tunnel: true}
	content, err := fetch(t.Context(), patience, request)
	require.NoError(t, err)
	assert.Equal(t, "from /asset", content)

	request.Proxy = tunnelOnly(t, "", 0)
	_, err = fetch(t.Context(), patience, request)
	assert.EqualError(t, err, "get http://mirror.test/moved: the proxy makes no tunnel: 502 Bad Gateway")
}

func TestFetch_ProxyIsSlowToFindAWay(t *testing.T) {
	t.Parallel()
	const stall = 2 * time.Second
	request := actions.Request{URL: "http://mirror.test/asset", Proxy: tunnelOnly(t, releaseServer(t), stall+time.Second), Tunnel: true}
	content, err := fetch(t.Context(), stall, request)
	require.NoError(t, err)
	assert.Equal(t, "from /asset", content)
}

func TestFetch_OverAUnixSocketSpeaksHTTP2(t *testing.T) {
	socket := t.TempDir() + "/s"
	listener, err := net.Listen("unix", socket)
	require.NoError(t, err)
	server := &http.Server{Protocols: new(http.Protocols), Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, r.Proto)
	})}
	server.Protocols.SetUnencryptedHTTP2(true)
	go func() { _ = server.Serve(listener) }()
	defer server.Close()

	body, err := network{stall: time.Minute}.Fetch(t.Context(), actions.Request{Method: http.MethodPost, URL: "http://daemon/call", Socket: socket})
	require.NoError(t, err)
	defer body.Close()
	answer, err := io.ReadAll(body)
	require.NoError(t, err)
	assert.Equal(t, "HTTP/2.0", string(answer))
}

func TestFetch_FromAnOffset(t *testing.T) {
	const content = "0123456789"
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/ignores-ranges":
			r.Header.Del("Range")
		case "/mistakes-ranges":
			r.Header.Set("Range", "bytes=1-")
		}
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader(content))
	}))
	defer server.Close()
	for _, name := range []string{"/knows-ranges", "/ignores-ranges"} {
		for from, want := range map[int64]string{0: content, 4: "456789", 10: "", 11: ""} {
			got, err := fetch(t.Context(), patience, actions.Request{URL: server.URL + name, From: from})
			require.NoError(t, err)
			assert.Equal(t, want, got, "%s from %d", name, from)
		}
	}
	_, err := fetch(t.Context(), patience, actions.Request{URL: server.URL + "/mistakes-ranges", From: 4})
	assert.ErrorContains(t, err, "206 Partial Content")
}
