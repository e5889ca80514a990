package k3sapi_test

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/internal/k3sapi"
	"github.com/nodefsm/nodefsm/actions/internal/pki"
	"github.com/nodefsm/nodefsm/actions/system"
)

// elsewhere is the real network, with a test's server in place of port 6443.
type elsewhere struct {
	actions.Network
	url string
}

func (e elsewhere) Fetch(ctx context.Context, r actions.Request) (io.ReadCloser, error) {
	r.URL = strings.Replace(r.URL, "https://127.0.0.1:6443", e.url, 1)
	return e.Network.Fetch(ctx, r)
}

func newCA(t *testing.T) pki.Pair {
	t.Helper()
	ca, err := pki.NewAuthority("ca", time.Now(), time.Hour)
	require.NoError(t, err)
	return ca
}

// serve starts a server with a certificate from ca that claims to have another
// bundle, and counts the passwords that it is sent.
func serve(t *testing.T, ca pki.Pair, claims, proof []byte) (actions.Host, *atomic.Int32) {
	t.Helper()
	heard := new(atomic.Int32)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, password, given := r.BasicAuth()
		if given {
			heard.Add(1)
		}
		switch {
		case r.URL.Path == "/cacerts":
			_, _ = w.Write(claims)
		case r.URL.Path == k3sapi.ProofPath && proof == nil:
			w.WriteHeader(http.StatusNotFound)
		case r.URL.Path == k3sapi.ProofPath:
			_, _ = w.Write(proof)
		case password != "right":
			w.WriteHeader(http.StatusUnauthorized)
		default:
			fmt.Fprint(w, `{"ClusterDomain": "edge.local", "ClusterIPRanges": [{"IP": "10.42.0.0", "Mask": "//8AAA=="}]}`)
		}
	}))
	authority, err := ca.Authority()
	require.NoError(t, err)
	leaf, err := authority.Issue(pkix.Name{CommonName: "k3s"}, time.Now(), time.Hour, "127.0.0.1")
	require.NoError(t, err)
	certificate, err := tls.X509KeyPair(leaf.Certificate, leaf.Key)
	require.NoError(t, err)
	server.TLS, server.Config.ErrorLog = &tls.Config{Certificates: []tls.Certificate{certificate}}, log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	host := system.New(system.Config{RunDir: t.TempDir()})
	host.Network = elsewhere{host.Network, server.URL}
	return host, heard
}

func TestServer_GetsThePasswordOnlyIfItHasTheTokensCA(t *testing.T) {
	ours, other := newCA(t), newCA(t)
	root, _ := pem.Decode(ours.Certificate)
	full := fmt.Sprintf("K10%x::server:right", sha256.Sum256(ours.Certificate))
	ofRoot := fmt.Sprintf("K10%x::server:right", sha256.Sum256(root.Bytes))
	proof, both := k3sapi.Proof(nil, ours.Certificate, "right"), slices.Concat(ours.Certificate, other.Certificate)
	for name, c := range map[string]struct {
		has                  pki.Pair
		claims, proof, known []byte
		token, want          string
	}{
		"short token and a proof": {has: ours, claims: ours.Certificate, proof: proof, token: "right"},
		"a CA that is known":      {has: ours, claims: ours.Certificate, known: ours.Certificate, token: "right"},
		"full token":              {has: ours, claims: ours.Certificate, token: full},
		"chain, by its root":      {has: ours, claims: slices.Concat(ours.Certificate, ours.Certificate), token: ofRoot},
		"another CA":              {has: other, claims: other.Certificate, token: full, want: "its CA is not the one"},
		"claims the CA":           {has: other, claims: ours.Certificate, token: full, want: "unknown authority"},
		"adds its own to chain":   {has: other, claims: both, token: ofRoot, want: "its CA is not the one"},
		"claims none":             {has: other, token: "right", want: "its CA is not known"},
		"no proof":                {has: other, claims: other.Certificate, known: ours.Certificate, token: "right", want: "no proof"},
		"a copied proof":          {has: other, claims: other.Certificate, proof: proof, token: "right", want: "refuses the token"},
		"a copied proof and CA":   {has: other, claims: both, proof: proof, token: "right", want: "no proof"},
		"another token's proof":   {has: ours, claims: ours.Certificate, proof: proof, token: "wrong", want: "refuses the token"},
	} {
		t.Run(name, func(t *testing.T) {
			host, heard := serve(t, c.has, c.claims, c.proof)
			var shared k3sapi.Shared
			server, err := k3sapi.Server{Host: host, Address: netip.MustParseAddr("127.0.0.1")}.Meet(t.Context(), c.token, c.known)
			if err == nil {
				shared, err = server.Shared(t.Context())
			}
			if c.want != "" {
				require.ErrorContains(t, err, c.want)
				assert.Zero(t, heard.Load())
				return
			}
			require.NoError(t, err)
			assert.Equal(t, k3sapi.Shared{"cluster-domain": "edge.local"}, shared.Unlike(k3sapi.Defaults()))

			server.Password = "wrong"
			assert.ErrorIs(t, server.RotateToken(t.Context(), "next"), k3sapi.ErrWrongToken)
		})
	}
}
