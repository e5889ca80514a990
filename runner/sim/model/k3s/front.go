package k3s

import (
	"encoding/json"
	"errors"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/runner/sim/model/kube"
)

const (
	dynamicCert       = TLSDir + "/dynamic-cert.json"
	servingSecretPath = "/api/v1/namespaces/kube-system/secrets/k3s-serving"
)

func servingSecret() actions.Ref { return kube.Ref(kube.Secret, "kube-system/k3s-serving") }

// frontCertificate is that of port 6443. The zero value is valid at any time.
type frontCertificate struct{ *pair }

func (f frontCertificate) validAt(now time.Time) error {
	if f.pair == nil {
		return nil
	}
	return f.pair.validAt(now)
}

// cachedFront is the Secret, as dynamiclistener keeps it in a file.
type cachedFront struct {
	Metadata struct {
		Annotations map[string]string `json:"annotations"`
	} `json:"metadata"`
	Data map[string][]byte `json:"data"`
}

// ensureFront renews a cached certificate that is due. It keeps one that has ended, as some releases have.
func (s *Server) ensureFront() error {
	text, err := s.Read(dynamicCert)
	var cached cachedFront
	switch {
	case err != nil:
		return s.takeFront(s.serving)
	case json.Unmarshal([]byte(text), &cached) != nil:
		return hang{errors.New("http: TLS handshake error from 127.0.0.1: unexpected end of JSON input")}
	case cached.Metadata.Annotations["issuer"] != s.serving.issuer.hash:
		return hang{errors.New("failed to get CA certs: tls: failed to verify certificate: x509: certificate signed by unknown authority")}
	}
	s.front.pair = s.fleet.cache.parse(string(cached.Data["tls.crt"]))
	if s.front.validAt(s.Now()) == nil && s.front.validAt(s.Now().Add(renewal)) != nil {
		return s.takeFront(s.serving)
	}
	return nil
}

func (s *Server) takeFront(p *pair) error {
	s.front.pair = p
	cached := cachedFront{Data: map[string][]byte{"tls.crt": []byte(p.certPEM)}}
	cached.Metadata.Annotations = map[string]string{"issuer": p.issuer.hash}
	text, _ := encode(cached) // strings always encode
	return s.Write(dynamicCert, text, 0o600)
}

// shareFront is dynamiclistener's merge. The Secret wins unless it is near its end, even
// if it is not valid yet.
func (s *Server) shareFront() {
	shared := s.fleet.cache.parse(kube.Field[string](s.Datastore.Get(servingSecret()), "data", "tls.crt"))
	switch {
	case s.front.pair == nil, shared == s.front.pair:
	case shared != nil && shared.issuer.hash == s.serving.issuer.hash && shared.cert.NotAfter.Sub(s.Now()) > renewal:
		_ = s.takeFront(shared)
	default:
		s.Datastore.Remove(servingSecret())
		s.Datastore.Create(servingSecret(), noOwner(), kube.At(s.front.certPEM, "data", "tls.crt"))
	}
}

// deleteServingSecret works whatever the dates of the server's own certificates.
func (s *Server) deleteServingSecret(r actions.Request) error {
	if !s.apiUp || !s.quorate() {
		return errUnavailable
	} else if !s.isAdmin(r.TLS.Certificate) {
		return actions.ErrUnauthorized
	}
	return s.Datastore.Delete(servingSecret())
}

// ServesUntil returns the end of the first of the server's certificates to end.
func (s *Server) ServesUntil() time.Time {
	if s.front.pair != nil && s.front.cert.NotAfter.Before(s.serving.cert.NotAfter) {
		return s.front.cert.NotAfter
	}
	return s.serving.cert.NotAfter
}
