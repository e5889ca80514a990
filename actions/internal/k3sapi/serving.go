package k3sapi

import (
	"context"
	"errors"
	"net/http"
	"net/netip"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/internal/pki"
)

// DeleteServingSecret deletes the Secret in which the local server keeps the certificate of
// its [Port]. That certificate is not checked, since it may be what has lapsed. Nothing
// secret is sent.
func DeleteServingSecret(ctx context.Context, host actions.Host, client pki.Pair) error {
	s := Server{Host: host, Address: netip.MustParseAddr("127.0.0.1")}
	_, err := s.fetch(ctx, actions.Request{
		Method: http.MethodDelete, URL: s.URL() + "/api/v1/namespaces/kube-system/secrets/k3s-serving",
		TLS: actions.TLS{Unverified: true, Certificate: client.Certificate, Key: client.Key},
	})
	if errors.Is(err, actions.ErrNotFound) {
		return nil
	}
	return err
}
