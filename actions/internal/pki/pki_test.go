package pki_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"io/fs"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/internal/pki"
)

const year = 365 * 24 * time.Hour

func newAuthority(t testing.TB, now time.Time) (pki.Pair, pki.Authority) {
	pair, err := pki.NewAuthority("ca", now, 10*year)
	require.NoError(t, err)
	authority, err := pair.Authority()
	require.NoError(t, err)
	return pair, authority
}

func TestIssue_VerifiesEvenOnASlowClock(t *testing.T) {
	now := time.Now()
	ca, authority := newAuthority(t, now)
	pair, err := authority.Issue(pkix.Name{CommonName: "user"}, now, year, "192.0.2.1", "node.example")
	require.NoError(t, err)
	issued, err := tls.X509KeyPair(pair.Certificate, pair.Key)
	require.NoError(t, err)

	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(ca.Certificate)
	for host, usage := range map[string]x509.ExtKeyUsage{"": x509.ExtKeyUsageClientAuth, "192.0.2.1": x509.ExtKeyUsageServerAuth, "node.example": x509.ExtKeyUsageServerAuth} {
		_, err = issued.Leaf.Verify(x509.VerifyOptions{Roots: roots, DNSName: host, KeyUsages: []x509.ExtKeyUsage{usage}, CurrentTime: now.Add(-time.Hour)})
		require.NoError(t, err)
	}
	assert.False(t, issued.Leaf.IsCA)
}

func TestIssued(t *testing.T) {
	now := time.Now()
	_, authority := newAuthority(t, now)
	_, namesake := newAuthority(t, now)
	pair, err := authority.Issue(pkix.Name{CommonName: "user"}, now, year)
	require.NoError(t, err)
	other, err := authority.Issue(pkix.Name{CommonName: "user"}, now, year)
	require.NoError(t, err)

	assert.True(t, authority.Issued(pair, now))
	assert.False(t, authority.Issued(pair, now.Add(2*year)))
	assert.False(t, authority.Issued(pki.Pair{Certificate: pair.Certificate, Key: other.Key}, now))
	assert.False(t, namesake.Issued(pair, now))
}

func TestLoad_TakesTheFirstOfAChain(t *testing.T) {
	actionstest.Run(t, func(_ context.Context, clock *actionstest.Clock) {
		fsys := actionstest.NewFS(clock, actionstest.NewDisk())
		signing, _ := newAuthority(t, clock.Now())
		root, _ := newAuthority(t, clock.Now())
		load := func(name string, content []byte) error {
			require.NoError(t, files.Write(fsys, name, content, 0o600))
			_, err := pki.Load(fsys, "/ca.crt", "/ca.key")
			return err
		}
		require.ErrorIs(t, load("/ca.crt", slices.Concat(signing.Certificate, root.Certificate)), fs.ErrNotExist)
		require.ErrorContains(t, load("/ca.key", root.Key), "/ca.crt and /ca.key")
		require.NoError(t, load("/ca.key", signing.Key))
	})
}
