// Package k3sapi is a client of a k3s server's port 6443, for one who has the
// cluster's token and need not be a member.
package k3sapi

import (
	"context"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/internal/pki"
)

// Port is where a server has its own paths, and Kubernetes's API.
const Port = 6443

const answerLimit, callLimit = 16 << 20, 30 * time.Second

var (
	// ErrWrongToken says that a server has refused the password.
	ErrWrongToken = errors.New("it refuses the token")
	// ErrWrongAuthority says that a server's CA is not the one that a full token names.
	ErrWrongAuthority = errors.New("its CA is not the one that the token names")
)

// Server is one k3s server. Nothing is sent to it unless it shows a certificate
// from Authority.
type Server struct {
	Host    actions.Host
	Address netip.Addr
	// Authority is the cluster's server CA, in PEM.
	Authority []byte
	// Password is the token's short form.
	Password string

	client pki.Pair // in place of the password, for Kubernetes's API
}

// Meet learns a server's CA from the server itself, as a joining k3s does. Only a
// full token says whether that is the right one. Nothing secret is sent.
func Meet(ctx context.Context, host actions.Host, address netip.Addr, token string) (Server, error) {
	s := Server{Host: host, Address: address, Password: token}
	var want string
	if full, ok := strings.CutPrefix(token, "K10"); ok {
		want, full, _ = strings.Cut(full, "::")
		_, s.Password, _ = strings.Cut(full, ":")
	}
	var err error
	s.Authority, err = s.fetch(ctx, actions.Request{URL: s.URL() + "/cacerts", TLS: actions.TLS{Unverified: true}})
	if err == nil && want != "" && want != fingerprint(s.Authority) {
		err = ErrWrongAuthority
	}
	return s, err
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

// URL is the server's, as the setting "server" takes it.
func (s Server) URL() string { return "https://" + netip.AddrPortFrom(s.Address, Port).String() }

// RotateToken changes the cluster's password. It is what "k3s token rotate" does,
// which takes the new one nowhere but in its arguments.
func (s Server) RotateToken(ctx context.Context, password string) error {
	_, err := s.call(ctx, http.MethodPut, "/v1-k3s/token", "server", encode(map[string]string{"newToken": password}))
	return err
}

// Member is an entry of etcd's member list. One that has never started has no Name.
type Member struct {
	Name     string
	PeerURLs []string
}

// Node returns the name of the Node that the member was made for.
func (m Member) Node() string { return m.Name[:max(0, strings.LastIndex(m.Name, "-"))] }

// Address returns the one by which its peers know the member.
func (m Member) Address() (address netip.Addr) {
	if len(m.PeerURLs) > 0 {
		if u, err := url.Parse(m.PeerURLs[0]); err == nil {
			address, _ = netip.ParseAddr(u.Hostname()) // a name is nobody's address
		}
	}
	return address
}

// Members lists the members of the server's etcd.
func (s Server) Members(ctx context.Context) ([]Member, error) {
	info, err := get[struct{ Members []Member }](ctx, s, "/db/info", "server")
	return info.Members, err
}

func get[T any](ctx context.Context, s Server, path, user string) (answer T, err error) {
	body, err := s.call(ctx, http.MethodGet, path, user, nil)
	if err == nil && json.Unmarshal(body, &answer) != nil {
		err = fmt.Errorf("%s%s: the answer is not the JSON that k3s gives", s.URL(), path) // the decoder might quote a key
	}
	return answer, err
}

// call makes a request as one of k3s's two users, or with no user by certificate.
func (s Server) call(ctx context.Context, method, path, user string, body []byte) ([]byte, error) {
	if len(s.Authority) == 0 {
		return nil, fmt.Errorf("%s: its CA is not known", s.URL())
	}
	r := actions.Request{
		Method: method, URL: s.URL() + path, Body: body, Header: map[string]string{"Content-Type": "application/json"},
		TLS: actions.TLS{Authority: s.Authority, Certificate: s.client.Certificate, Key: s.client.Key},
	}
	if user != "" {
		r.Header["Authorization"] = "Basic " + base64.StdEncoding.EncodeToString([]byte(user+":"+s.Password))
	}
	answer, err := s.fetch(ctx, r)
	if user != "" && errors.Is(err, actions.ErrUnauthorized) {
		err = ErrWrongToken
	}
	return answer, err
}

func (s Server) fetch(ctx context.Context, r actions.Request) ([]byte, error) {
	ctx, cancel := actions.WithTimeout(ctx, s.Host.Clock, callLimit)
	defer cancel()
	body, err := s.Host.Network.Fetch(ctx, r)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	return io.ReadAll(io.LimitReader(body, answerLimit))
}

func encode[T any](value T) []byte {
	body, _ := json.Marshal(value) // only strings are sent
	return body
}
