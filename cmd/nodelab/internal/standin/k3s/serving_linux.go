package k3s

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/standin/kube"
	"github.com/nodefsm/nodefsm/runner/sim/model/pki"
)

const (
	dynamicCert = tlsDir + "/dynamic-cert.json"
	// servingCheck is how often a running server looks at the certificate's end.
	servingCheck = 6 * time.Hour
)

// serving is port 6443's certificate, which k3s's dynamiclistener keeps in a
// file and in a Secret that all servers share. It only ever gains names, and
// nothing checks which CA signed it.
type serving struct {
	mu   sync.Mutex
	pair pki.Pair
	// err is why the file could not be read. It is not made again.
	err error
	// shared is the last certificate that this run found in the Secret or put there.
	shared []byte
}

// servingData is the Secret's data, in the API and in the file.
type servingData struct {
	Cert []byte `json:"tls.crt"`
	Key  []byte `json:"tls.key"`
}

// loadServing reads the file, and renews what it holds if that is due or lacks a host.
func loadServing(hosts []string) *serving {
	var secret struct{ Data servingData }
	content, err := os.ReadFile(dynamicCert)
	if err == nil {
		err = json.Unmarshal(content, &secret)
	}
	s := &serving{pair: pki.Pair(secret.Data), err: ignoreMissing(err)}
	if s.err == nil {
		s.err = s.cover(hosts)
	}
	return s
}

func (s *serving) certificate(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err != nil {
		return nil, s.err
	}
	cert, err := s.pair.TLS()
	return &cert, err
}

// cover issues a certificate for the present one's hosts and these, unless it serves them.
func (s *serving) cover(hosts []string) error {
	if s.pair.Serves(hosts) {
		return nil
	}
	ca, err := serverCA.read()
	if err != nil {
		return err
	}
	hosts = slices.Compact(slices.Sorted(slices.Values(slices.Concat(hosts, s.pair.Hosts()))))
	pair, err := ca.Issue(pki.Subject{Name: "k3s", Groups: []string{"k3s"}, Hosts: hosts})
	if err != nil {
		return err
	}
	return s.use(pair)
}

func (s *serving) use(pair pki.Pair) error {
	s.pair = pair
	content, err := json.Marshal(map[string]servingData{"data": servingData(pair)})
	return errors.Join(err, write(dynamicCert, content))
}

// keep follows the Secret and the certificate's end until ctx ends.
func (s *serving) keep(ctx context.Context, api *kube.Client) {
	failed := waiting("Failed to save TLS secret for kube-system/k3s-serving")
	go kube.Keep(ctx, 5*time.Second, failed, func(ctx context.Context) error { return s.share(ctx, api) })
	kube.Keep(ctx, servingCheck, failed, func(context.Context) error {
		s.mu.Lock()
		defer s.mu.Unlock()
		return s.cover(nil)
	})
}

// share merges the certificate with the Secret's, which wins if it is not due
// and lacks no host. A deleted Secret stays away until there is a new certificate or a start.
func (s *serving) share(ctx context.Context, api *kube.Client) error {
	secret, err := api.Get(ctx, kube.Secret.In("kube-system", "k3s-serving"))
	missing := errors.Is(err, kube.ErrNotFound)
	if err != nil && !missing {
		return err
	}
	merged, err := s.merge(pki.Pair{Cert: secret.Data["tls.crt"], Key: secret.Data["tls.key"]})
	if err != nil || missing && bytes.Equal(merged.Cert, s.shared) {
		return err
	}
	if !bytes.Equal(merged.Cert, secret.Data["tls.crt"]) {
		err = api.Apply(ctx, fmt.Sprintf(
			"{apiVersion: v1, kind: Secret, metadata: {name: k3s-serving, namespace: kube-system}, type: kubernetes.io/tls, stringData: {tls.crt: %q, tls.key: %q}}",
			merged.Cert, merged.Key))
	}
	if err == nil {
		s.shared = merged.Cert
	}
	return err
}

func (s *serving) merge(theirs pki.Pair) (_ pki.Pair, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case bytes.Equal(theirs.Cert, s.pair.Cert):
	case theirs.Serves(s.pair.Hosts()):
		err = s.use(theirs)
	default:
		err = s.cover(theirs.Hosts())
	}
	return s.pair, err
}
