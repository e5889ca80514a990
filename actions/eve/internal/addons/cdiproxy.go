package addons

import (
	"context"
	"errors"
	"net/netip"

	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
	"github.com/nodefsm/nodefsm/actions/kube"
)

// Pods reach pillar's management proxy at this address on their bridge.
const (
	podProxyAddress = "169.254.100.1"
	podBridge       = "cni0"
)

type importProxy struct {
	HTTPSProxy string `json:"HTTPSProxy"`
	NoProxy    string `json:"noProxy"`
}

// KeepCDIProxy sends CDI's imports through pillar's management proxy, for as
// long as the node's own downloads go that way.
func (s *Steps) KeepCDIProxy(ctx context.Context) error {
	if !s.keepsKubeVirt() {
		return nil
	}
	err := s.setImportProxy(ctx) // first: with no way to the proxy an import fails, but does not go around it
	if s.d.Since(device.June) || s.d.Proxied() {
		err = errors.Join(err, s.d.Network.EnsureAddress(podBridge, netip.MustParsePrefix(podProxyAddress+"/32")))
	}
	return err
}

// setImportProxy writes a setting of the whole cluster, so only a standalone
// node takes it back: the other members would put it in again.
func (s *Steps) setImportProxy(ctx context.Context) error {
	wanted := s.d.Proxied()
	if !wanted && s.d.Memory().Stage.Clustered() {
		return nil
	}
	pillars := importProxy{ // to the letter as EVE's script has it, or a node that it made would be patched
		HTTPSProxy: "http://" + podProxyAddress + ":5443",
		NoProxy:    "10.42.0.0/16,10.43.0.0/16,127.0.0.0/8,localhost,.svc,.cluster.local,169.254.0.0/16",
	}
	object, err := kube.Get[struct {
		Spec struct {
			Config struct{ ImportProxy importProxy }
		}
	}](ctx, s.api(), cdi().object)
	if err != nil || wanted == (object.Spec.Config.ImportProxy == pillars) {
		return kube.IgnoreNotFound(err)
	}
	var setting *importProxy // nil removes it
	if wanted {
		setting = &pillars
	}
	return kube.Set(ctx, s.d.Kubernetes, cdi().object, setting, "spec", "config", "importProxy")
}
