package system

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netlink"

	"github.com/nodefsm/nodefsm/actions"
)

func releaseServer(t *testing.T) string {
	mux := http.NewServeMux()
	mux.HandleFunc("/asset", func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, "from ", r.RequestURI) })
	mux.Handle("/moved", http.RedirectHandler("/asset", http.StatusFound))
	mux.Handle("/loop", http.RedirectHandler("/loop", http.StatusFound))
	mux.HandleFunc("/short", func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Content-Length", "9") })
	mux.HandleFunc("/mute", func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	mux.HandleFunc("/stalls", func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, "part")
		w.(http.Flusher).Flush()
		<-r.Context().Done()
	})
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	return server.URL
}

func fetch(ctx context.Context, stall time.Duration, r actions.Request) (string, error) {
	body, err := network{stall: stall}.Fetch(ctx, r)
	if err != nil {
		return "", err
	}
	defer body.Close()
	content, err := io.ReadAll(body)
	return string(content), err
}

func TestFetch(t *testing.T) {
	server := releaseServer(t)
	content, err := fetch(t.Context(), patience, actions.Request{URL: server + "/moved"})
	require.NoError(t, err)
	assert.Equal(t, "from /asset", content)

	for path, cause := range map[string]string{"/missing": "404 Not Found", "/loop": "more than 10 redirects", "/short": "unexpected EOF"} {
		_, err := fetch(t.Context(), patience, actions.Request{URL: server + path})
		assert.EqualError(t, err, "get "+server+path+": "+cause)
	}
	for _, path := range []string{"/mute", "/stalls"} {
		_, err := fetch(t.Context(), silence, actions.Request{URL: server + path})
		assert.EqualError(t, err, "get "+server+path+": nothing received for 150ms")
	}

	ctx, cancel := context.WithCancelCause(t.Context())
	cause := errors.New("wish withdrawn")
	cancel(cause)
	_, err = fetch(ctx, patience, actions.Request{URL: server + "/mute"})
	assert.ErrorIs(t, err, cause)
}

func TestFetch_SendsHeadersAndTellsNotFound(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Flavor") == "" {
			w.WriteHeader(http.StatusForbidden)
		} else {
			w.WriteHeader(http.StatusNotFound)
		}
	}))
	defer server.Close()
	_, err := fetch(t.Context(), patience, actions.Request{URL: server.URL, Header: map[string]string{"Flavor": "x"}})
	require.ErrorIs(t, err, actions.ErrNotFound)
	_, err = fetch(t.Context(), patience, actions.Request{URL: server.URL})
	require.ErrorContains(t, err, "403")
	assert.NotErrorIs(t, err, actions.ErrNotFound)
}

func TestFetch_Proxy(t *testing.T) {
	origin, proxy := releaseServer(t), releaseServer(t)
	content, err := fetch(t.Context(), patience, actions.Request{URL: origin + "/asset", Proxy: proxy})
	require.NoError(t, err)
	assert.Equal(t, "from "+origin+"/asset", content, "only a proxy is asked for a whole URL")

	_, err = fetch(t.Context(), patience, actions.Request{URL: origin, Proxy: "http://user:secret@127.0.0.1:port"})
	require.ErrorContains(t, err, "proxy")
	assert.NotContains(t, err.Error(), "secret")
}

func TestFetch_InsistsOnTLS(t *testing.T) {
	server := httptest.NewTLSServer(http.NotFoundHandler())
	defer server.Close()
	_, err := fetch(t.Context(), patience, actions.Request{URL: server.URL})
	require.ErrorContains(t, err, "certificate")

	secure, plain := httptest.NewRequest(http.MethodGet, "https://a.test", nil), httptest.NewRequest(http.MethodGet, "http://a.test", nil)
	require.Error(t, checkRedirect(plain, []*http.Request{secure}))
	require.NoError(t, checkRedirect(secure, []*http.Request{plain}))
}

func TestAccepts(t *testing.T) {
	path := filepath.Join(t.TempDir(), "s")
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	require.NoError(t, err)
	require.NoError(t, network{}.Accepts(t.Context(), path))
	listener.SetUnlinkOnClose(false)
	require.NoError(t, listener.Close())
	assert.ErrorContains(t, network{}.Accepts(t.Context(), path), path)
}

func TestListening(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	listening := func() bool {
		got, err := network{}.Listening(listener.Addr().(*net.TCPAddr).AddrPort().Port())
		require.NoError(t, err)
		return got
	}
	client, err := net.Dial("tcp", listener.Addr().String())
	require.NoError(t, err)
	defer client.Close()
	served, err := listener.Accept()
	require.NoError(t, err)
	defer served.Close()
	assert.True(t, listening())

	require.NoError(t, listener.Close())
	assert.False(t, listening(), "a connection that outlasts its listener is none")
}

func TestDeadEnd_IsHeardOfAndGivesWay(t *testing.T) {
	if !isolated(t) {
		return
	}
	var n network
	var changed actions.Signal
	address, services := netip.MustParseAddr("203.0.113.254"), netip.MustParsePrefix("10.43.0.0/16")
	held := func() bool {
		held, err := n.HasAddress(address)
		require.NoError(t, err)
		return held
	}
	source := func() string {
		routes, err := netlink.RouteGet(services.Addr().Next().AsSlice())
		require.NoError(t, err)
		return routes[0].Src.String()
	}
	require.False(t, held())
	require.NoError(t, n.WatchRoutes(t.Context(), &changed))
	heard := changed.Next()
	requirePermitted(t, n.EnsureDeadEnd("lone", address, services))
	require.NoError(t, n.EnsureDeadEnd("lone", address, services))
	<-heard
	assert.True(t, held())
	assert.Equal(t, address.String(), source())
	_, err := n.DefaultAddress()
	require.ErrorContains(t, err, "default route")

	other := &netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: "other", Flags: net.FlagUp}}
	require.NoError(t, netlink.LinkAdd(other))
	require.NoError(t, n.EnsureAddress("other", netip.MustParsePrefix("10.43.0.9/16")))
	assert.Equal(t, "10.43.0.9", source())
}

func TestLinksAndAddresses(t *testing.T) {
	if !isolated(t) {
		return
	}
	var n network
	_, err := n.DefaultAddress()
	require.ErrorContains(t, err, "default route")
	require.ErrorContains(t, n.EnsureAddress("eth0", netip.MustParsePrefix("192.0.2.1/24")), "eth0")

	for i, address := range []string{"192.0.2.10/24", "198.51.100.10/24"} {
		link := &netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: fmt.Sprint("eth", i), Flags: net.FlagUp}}
		requirePermitted(t, netlink.LinkAdd(link))
		prefix := netip.MustParsePrefix(address)
		require.NoError(t, n.EnsureAddress(link.Name, prefix))
		require.NoError(t, n.EnsureAddress(link.Name, prefix))
		require.NoError(t, netlink.RouteAdd(&netlink.Route{Gw: prefix.Addr().Next().AsSlice(), Priority: 10 - i}))
	}
	for _, best := range []struct{ link, address string }{{"eth1", "198.51.100.10"}, {"eth0", "192.0.2.10"}} {
		address, err := n.DefaultAddress()
		require.NoError(t, err)
		assert.Equal(t, best.address, address.String())
		require.NoError(t, n.DeleteLink(best.link))
		require.NoError(t, n.DeleteLink(best.link))
	}
}
