package k3s

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/runner/sim/model/kube"
)

const (
	// KubeletHealthPort is where a kubelet answers /healthz.
	KubeletHealthPort = "10248"

	leaseNamespace = "kube-node-lease"
	renewEvery     = 10 * time.Second
)

// Renews returns nil if the server's kubelet can renew its Lease now.
func (s *Server) Renews() error {
	switch d := s.Datastore; {
	case !s.kubeletUp || s.KubeletStuck:
		return errors.New("the kubelet does not work")
	case s.Cluster.corruption() != nil:
		return s.Cluster.corruption()
	case d.full():
		return errNoSpace
	case d.broken != nil:
		return d.broken
	}
	return s.Datastore.Refusal("leases")
}

// nodeLease works the Lease out when it is asked for, since a write every 10 s would be
// most of what the simulator does.
func (s *Server) nodeLease(ref actions.Ref) (json.RawMessage, error) {
	if s.Renews() == nil {
		s.renewed = s.Now().Truncate(renewEvery)
	} else if s.renewed.IsZero() {
		return nil, fmt.Errorf("%v: %w", ref, actions.ErrNotFound)
	}
	return json.Marshal(kube.At(kube.Doc{"renewTime": s.renewed, "leaseDurationSeconds": 40}, "spec"))
}

// Refusal is the answer to a write of a resource, such as "nodes", that a validating webhook
// is asked about. Each fails closed, and is served by the Deployment that is named as its Service is.
func (d *Datastore) Refusal(resource string) error {
	for _, configuration := range d.Of(kube.ValidatingWebhook) {
		var c struct {
			Webhooks []struct {
				Name         string
				Rules        []struct{ Resources []string }
				ClientConfig struct {
					Service struct{ Namespace, Name string }
				}
			}
		}
		if configuration.Doc["webhooks"] == nil || json.Unmarshal(configuration.JSON(), &c) != nil {
			continue
		}
		for _, hook := range c.Webhooks {
			service := hook.ClientConfig.Service
			asked := slices.ContainsFunc(hook.Rules, func(r struct{ Resources []string }) bool { return slices.Contains(r.Resources, resource) })
			if asked && !d.Available(service.Namespace+"/"+service.Name) {
				return fmt.Errorf("internal error occurred: failed calling webhook %q: no endpoints available for service %q", hook.Name, service.Name)
			}
		}
	}
	return nil
}

// Rehearse implements [actions.Rehearser].
func (c *Client) Rehearse(ctx context.Context, w actions.Rehearsal) error {
	d, err := c.open(ctx, "", w.Ref)
	if err != nil {
		return err
	}
	return d.Refusal(strings.ToLower(w.Kind.Name()) + "s")
}

// Boot implements [kube.Kubelets].
func (d *Datastore) Boot(node string) string {
	if s := d.kubelet(node); s != nil {
		return s.ID
	}
	return ""
}
