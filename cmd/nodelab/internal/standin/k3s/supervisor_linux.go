package k3s

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httputil"
	"strings"

	"github.com/nodefsm/nodefsm/runner/sim/model/pki"
)

const (
	supervisorURL = "https://127.0.0.1:6443"
	apiPort       = "6444"
	apiHost       = "127.0.0.1:" + apiPort
)

// listen opens port 6443: k3s's own paths, and the API server behind the rest.
func (s *server) listen(context.Context) error {
	ca, caErr := serverCA.read()
	api, err := newAPIProxy()
	if err := errors.Join(caErr, err); err != nil {
		return err
	}
	mux := http.NewServeMux()
	mux.Handle("/", api)
	mux.HandleFunc("/ping", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "pong") })
	mux.HandleFunc("/cacerts", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintf(w, "%s", ca.Cert) })
	mux.Handle("/static/", http.FileServer(http.Dir(serverDir)))
	mux.Handle("/v1-k3s/readyz", s.as("node", s.serveReady))
	mux.Handle("/v1-k3s/config", s.as("node", s.serveConfig))
	mux.Handle("/v1-k3s/server-bootstrap", s.as("server", s.serveBootstrap))
	mux.Handle("GET /db/info", s.as("server", s.serveMembers))
	mux.Handle("POST /db/snapshot", s.as("server", s.serveSnapshot))
	mux.Handle("PUT /v1-k3s/token", s.as("server", s.serveRotation))
	s.serveAgents(mux)

	s.serving = loadServing(s.apiHosts())
	listener, err := tls.Listen("tcp", ":6443", &tls.Config{
		ClientAuth: tls.RequestClientCert, NextProtos: []string{"h2", "http/1.1"}, GetCertificate: s.serving.certificate,
	})
	if err != nil {
		return err
	}
	go func() { s.end(http.Serve(listener, mux)) }()
	return nil
}

// as admits one user, with the password that this run started with.
func (s *server) as(user string, next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		switch name, password, given := r.BasicAuth(); {
		case given && password != s.token.password:
			refuse(w, "not authorized", http.StatusUnauthorized)
		case name != user:
			refuse(w, "forbidden", http.StatusForbidden)
		default:
			next(w, r)
		}
	}
}

// status is the body of a refusal. k3s's client gives its message alone as the error.
type status struct {
	Kind    string `json:"kind"`
	Message string `json:"message"`
	Code    int    `json:"code"`
}

func refuse(w http.ResponseWriter, message string, code int) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(status{"Status", message, code}) // the client's loss
}

func unavailable(w http.ResponseWriter) {
	http.Error(w, "apiserver not ready", http.StatusServiceUnavailable)
}

func (s *server) serveReady(w http.ResponseWriter, _ *http.Request) {
	if !s.ready.Load() {
		unavailable(w)
		return
	}
	fmt.Fprint(w, "ok")
}

func (s *server) serveConfig(w http.ResponseWriter, _ *http.Request) {
	_ = json.NewEncoder(w).Encode(s.config.control()) // the client's loss
}

func (s *server) serveMembers(w http.ResponseWriter, r *http.Request) {
	if s.member == "" || !s.bootstrapped.Load() {
		refuse(w, "failed to get etcd MemberList: etcd not started", http.StatusInternalServerError)
	} else if members, err := s.store.members(r.Context()); err != nil {
		refuse(w, "failed to get etcd MemberList: "+err.Error(), http.StatusInternalServerError)
	} else {
		_ = json.NewEncoder(w).Encode(map[string][]member{"members": members}) // the client's loss
	}
}

func (s *server) serveBootstrap(w http.ResponseWriter, _ *http.Request) {
	if s.member == "" {
		refuse(w, "etcd disabled", http.StatusBadRequest)
		return
	}
	data, err := readBootstrap()
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	_ = json.NewEncoder(w).Encode(data) // the client's loss
}

func (s *server) serveRotation(w http.ResponseWriter, r *http.Request) {
	var request rotateRequest
	if err := json.NewDecoder(r.Body).Decode(&request); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
	} else if !s.bootstrapped.Load() {
		unavailable(w)
	} else if err := s.rotate(context.WithoutCancel(r.Context()), request.NewToken); err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
	}
}

// newAPIProxy returns a handler that checks a client's certificate and tells
// the API server whose it is. Bearer tokens pass through.
func newAPIProxy() (http.HandlerFunc, error) {
	settings, err := proxyClient.client(serverCA)
	ca, caErr := clientCA.read()
	if err := errors.Join(err, caErr); err != nil {
		return nil, err
	}
	proxy := &httputil.ReverseProxy{
		Rewrite:       func(r *httputil.ProxyRequest) { r.Out.URL.Scheme, r.Out.URL.Host = "https", apiHost },
		Transport:     &http.Transport{TLSClientConfig: settings, MaxIdleConnsPerHost: 16, DisableCompression: true},
		FlushInterval: -1,
		ErrorLog:      log.New(io.Discard, "", 0),
		ErrorHandler:  func(w http.ResponseWriter, _ *http.Request, _ error) { unavailable(w) },
	}
	trusted := x509.VerifyOptions{Roots: pki.Pool(ca.Cert), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}
	return func(w http.ResponseWriter, r *http.Request) {
		r = r.Clone(r.Context())
		r.Header.Del("X-Remote-User")
		r.Header.Del("X-Remote-Group")
		if certs := r.TLS.PeerCertificates; len(certs) > 0 {
			if _, err := certs[0].Verify(trusted); err == nil {
				r.Header.Set("X-Remote-User", certs[0].Subject.CommonName)
				r.Header["X-Remote-Group"] = certs[0].Subject.Organization
			}
		}
		if r.Header.Get("X-Remote-User") == "" && !strings.HasPrefix(r.Header.Get("Authorization"), "Bearer ") {
			http.Error(w, "Unauthorized", http.StatusUnauthorized)
			return
		}
		proxy.ServeHTTP(w, r)
	}, nil
}
