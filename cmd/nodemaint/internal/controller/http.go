package controller

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/nodefsm/nodefsm/cmd/internal/maintconfig"
	"github.com/nodefsm/nodefsm/cmd/nodemaint/internal/cluster"
	"github.com/nodefsm/nodefsm/cmd/nodemaint/internal/page"
)

const (
	infoPath = "/api/v1/info"
	// relayedHeader keeps a request from going round between replicas.
	relayedHeader = "Nodemaint-Relayed"
	relayTimeout  = 10 * time.Second
)

var errNoLeader = errors.New("no controller is leading")

func probeHandler() *http.ServeMux {
	mux := http.NewServeMux()
	for _, path := range []string{"/healthz", "/readyz"} {
		mux.HandleFunc("GET "+path, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	}
	return mux
}

func (c *Controller) handler() http.Handler {
	mux := probeHandler()
	mux.HandleFunc("GET /metrics", c.serveMetrics)
	mux.HandleFunc("GET "+infoPath, c.serveInfo)
	// Browsers remember that sapcc/maintenance-controller has moved / to /static for good.
	for _, path := range []string{"/{$}", "/static", "/static/{$}"} {
		mux.HandleFunc("GET "+path, c.servePage)
	}
	return mux
}

func (c *Controller) serveMetrics(w http.ResponseWriter, r *http.Request) {
	if t := c.current.Load(); t != nil {
		c.metrics.shuffles.start(r.Context(), t)
	}
	c.metrics.shuffles.scraped.Store(true)
	c.metrics.shuffles.fresh.Store(false)
	promhttp.HandlerFor(c.metrics.registry, promhttp.HandlerOpts{}).ServeHTTP(w, r)
}

func (c *Controller) serveInfo(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	if t := c.current.Load(); t != nil {
		_ = json.NewEncoder(w).Encode(t.board.List()) // fails only if the client has gone
	} else if err := c.relay(w, r); err != nil {
		w.WriteHeader(http.StatusServiceUnavailable)
		_ = json.NewEncoder(w).Encode(map[string]string{"error": err.Error()})
	}
}

func (c *Controller) servePage(w http.ResponseWriter, r *http.Request) {
	if t := c.current.Load(); t != nil {
		nodes := t.board.List()
		page.Serve(w, r, page.Cluster{Config: c.config(), Nodes: nodes, Unseen: len(t.view.All()) - len(nodes), Leader: c.Host, Now: time.Now()})
	} else if err := c.relay(w, r); err != nil {
		page.Unavailable(w, err)
	}
}

// relay answers with the leader's answer. After an error, it has written nothing.
func (c *Controller) relay(w http.ResponseWriter, r *http.Request) error {
	if r.Header.Get(relayedHeader) != "" {
		return errNoLeader
	}
	ctx, cancel := context.WithTimeout(r.Context(), relayTimeout)
	defer cancel()
	lease, err := cluster.GetLease(ctx, c.Client, maintconfig.Lease{Namespace: c.Namespace, Name: leaderLease})
	if err != nil {
		return err
	}
	leader, _ := lease.Holder(time.Now())
	if leader == "" {
		return errNoLeader
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+addressOf(leader)+r.URL.RequestURI(), nil)
	if err != nil {
		return err
	}
	request.Header.Set(relayedHeader, "true")
	direct := http.Transport{DisableKeepAlives: true} // not through the proxy that Slack may need
	response, err := direct.RoundTrip(request)
	if err != nil {
		return fmt.Errorf("ask the leader: %w", err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("ask the leader: it answers %s", response.Status)
	}
	maps.Copy(w.Header(), response.Header)
	_, _ = io.Copy(w, response.Body)
	return nil
}
