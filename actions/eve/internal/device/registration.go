package device

import (
	"context"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/kube"
)

// AddonRef is k3s's record of a manifest in its directory.
func AddonRef(name string) actions.Ref {
	return actions.Ref{Kind: "k3s.cattle.io/v1/Addon", Namespace: "kube-system", Name: name}
}

// Registered reports whether the cluster has applied a manager's registration.
func (d *Device) Registered(ctx context.Context) (bool, error) {
	return kube.Exists(ctx, d.Kubernetes, AddonRef("persist-registration"))
}
