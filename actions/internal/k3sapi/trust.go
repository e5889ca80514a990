package k3sapi

import (
	"bytes"
	"context"
	"crypto/pbkdf2"
	"crypto/sha256"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"strings"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
)

// ProofPath is where a server shows its [Proof]. k3s gives anyone the files that lie
// under that name in its server directory.
const ProofPath = "/static/nodefsm-proof"

// proofRounds is what k3s spends on the key that it derives from the same password.
const proofRounds = 4096

var (
	// ErrWrongAuthority says that a server's CA is not the one that a full token names.
	ErrWrongAuthority = errors.New("its CA is not the one that the token names")
	// ErrUnproven says that nothing ties a server's CA to a short token.
	ErrUnproven = errors.New("it shows no proof that it holds the token")
)

// Authority returns the server CA, in PEM, that a server claims to have.
func Authority(ctx context.Context, host actions.Host, address netip.Addr) ([]byte, error) {
	return Server{Host: host, Address: address}.claimedAuthority(ctx)
}

func (s Server) claimedAuthority(ctx context.Context) ([]byte, error) {
	return s.fetch(ctx, actions.Request{URL: s.URL() + "/cacerts", TLS: actions.TLS{Unverified: true}})
}

// Meet returns the server if its CA is the cluster's: a full token names it, or the caller
// knows it already, or the server has a [Proof] for it. Nothing secret is sent.
func (s Server) Meet(ctx context.Context, token string, known []byte) (_ Server, err error) {
	s.Password = token
	if s.Authority, err = s.claimedAuthority(ctx); err != nil {
		return Server{}, err
	}
	if strings.HasPrefix(token, "K10") {
		_, credentials, _ := strings.Cut(token, "::")
		if _, s.Password, _ = strings.Cut(credentials, ":"); !Names(token, s.Authority) {
			return Server{}, ErrWrongAuthority
		}
		return s, nil
	}
	if len(known) > 0 && bytes.Equal(known, s.Authority) {
		return s, nil
	}
	switch proof, err := s.call(ctx, http.MethodGet, ProofPath, "", nil); {
	case errors.Is(err, actions.ErrNotFound), fingerprint(s.Authority) == "":
		return Server{}, ErrUnproven
	case err != nil:
		return Server{}, err
	case !bytes.Equal(proof, Proof(s.Host.FS, s.Authority, s.Password)):
		return Server{}, ErrWrongToken
	}
	return s, nil
}

// Proof ties a CA to a password, and only one who has that can make it. A copy is of no
// use to a server that lacks the CA's key.
func Proof(fsys actions.FS, authority []byte, password string) []byte {
	type proof string
	derived, _ := files.Decode(fsys, fmt.Appendf(nil, "%q %s", password, authority), func([]byte) (proof, error) {
		key, err := pbkdf2.Key(sha256.New, password, []byte(ProofPath+fingerprint(authority)), proofRounds, sha256.Size)
		return proof(fmt.Sprintf("%x\n", key)), err // only for an invalid length
	})
	return []byte(derived)
}

// Names reports whether a full token is for this CA.
func Names(token string, authority []byte) bool {
	return strings.HasPrefix(token, "K10"+fingerprint(authority)+"::")
}

// FullToken returns the form of a token with which k3s trusts that CA alone.
func FullToken(authority []byte, password string) string {
	return "K10" + fingerprint(authority) + "::server:" + password
}

// fingerprint is the hash in a full token: that of the whole file for a single
// certificate, and for a chain that of its root.
func fingerprint(bundle []byte) string {
	var chain []*x509.Certificate
	for block, rest := pem.Decode(bundle); block != nil; block, rest = pem.Decode(rest) {
		if cert, err := x509.ParseCertificate(block.Bytes); err == nil {
			chain = append(chain, cert)
		}
	}
	if len(chain) < 2 {
		return fmt.Sprintf("%x", sha256.Sum256(bundle))
	}
	// Every certificate in the bundle is trusted, so all must lead to the root.
	var root *x509.Certificate
	for _, cert := range chain {
		top := rootOf(cert, chain)
		if root != nil && !root.Equal(top) {
			return ""
		}
		root = top
	}
	return fmt.Sprintf("%x", sha256.Sum256(root.Raw))
}

func rootOf(cert *x509.Certificate, chain []*x509.Certificate) *x509.Certificate {
	for range chain {
		for _, parent := range chain {
			if cert.CheckSignatureFrom(parent) == nil {
				cert = parent
				break
			}
		}
	}
	return cert
}
