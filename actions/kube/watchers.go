package kube

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/nodefsm/nodefsm/actions"
)

const (
	roleBinding        actions.Kind = "rbac.authorization.k8s.io/v1/RoleBinding"
	clusterRoleBinding actions.Kind = "rbac.authorization.k8s.io/v1/ClusterRoleBinding"
)

type accountPod struct {
	Pod
	Spec struct{ ServiceAccountName string }
}

type binding struct {
	Object
	Subjects []struct{ Kind, Namespace, Name string }
}

// Watchers lists, as namespace/name, a node's pods that may watch the API and
// that a controller replaces. Those that run a virtual machine or serve a volume
// are not among them.
func Watchers(ctx context.Context, api actions.Kubernetes, node string) ([]string, error) {
	pods, podsErr := List[accountPod](ctx, api, PodsOn(node, "", ""))
	local, localErr := List[binding](ctx, api, actions.Query{Kind: roleBinding})
	global, globalErr := List[binding](ctx, api, actions.Query{Kind: clusterRoleBinding})
	if err := errors.Join(podsErr, localErr, globalErr); err != nil {
		return nil, err
	}
	// The namespaces whose default account has rights, or is taken to.
	entitled := []string{"kube-system", "kubevirt", "cdi", "longhorn-system"}
	for _, b := range slices.Concat(local, global) {
		for _, subject := range b.Subjects {
			if subject.Kind == "ServiceAccount" && subject.Name == "default" {
				entitled = append(entitled, cmp.Or(subject.Namespace, b.Namespace))
			}
		}
	}
	var watchers []string
	for _, pod := range pods {
		mayWatch := cmp.Or(pod.Spec.ServiceAccountName, "default") != "default" || slices.Contains(entitled, pod.Namespace)
		if mayWatch && pod.replaceable() && !pod.Deleting() {
			watchers = append(watchers, pod.Namespace+"/"+pod.Name)
		}
	}
	return watchers, nil
}

// replaceable is false for the pods of KubeVirt's machines and of Longhorn's
// instance and share managers, which have other owners, and for Longhorn's engine
// image, which takes the engine's program with it.
func (p Pod) replaceable() bool {
	return p.Labels["longhorn.io/component"] != "engine-image" && slices.ContainsFunc(p.OwnerReferences, func(owner struct{ Kind string }) bool {
		return slices.Contains([]string{"ReplicaSet", "DaemonSet", "StatefulSet"}, owner.Kind)
	})
}
