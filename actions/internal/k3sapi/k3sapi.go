// Package k3sapi is a client of a k3s server's port 6443, for one who has the
// cluster's token and need not be a member.
package k3sapi

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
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

// ErrWrongToken says that a server has another password.
var ErrWrongToken = errors.New("it refuses the token")

// Server is one k3s server. Nothing is sent to it unless it shows a certificate
// from Authority.
type Server struct {
	Host    actions.Host
	Address netip.Addr
	// Endpoint, if set, is a host and port to use in place of Address and [Port].
	Endpoint string
	// Authority is the cluster's server CA, in PEM.
	Authority []byte
	// Password is the token's short form.
	Password string

	client pki.Pair // in place of the password, for Kubernetes's API
}

// URL is the server's, as the setting "server" takes it.
func (s Server) URL() string {
	return "https://" + cmp.Or(s.Endpoint, netip.AddrPortFrom(s.Address, Port).String())
}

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
	if method == http.MethodPatch {
		r.Header["Content-Type"] = "application/merge-patch+json"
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
