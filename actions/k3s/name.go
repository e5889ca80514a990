package k3s

import (
	"context"

	"go.yaml.in/yaml/v3"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/kube"
)

const (
	nameDropIn = "00-nodename.yaml"
	// By this, k3s knows that a Node has an etcd member to remove with it.
	etcdLabel   = "node-role.kubernetes.io/etcd"
	serverLabel = "node-role.kubernetes.io/control-plane"
)

// firstName is an [Owner] whose Node keeps the name with which k3s was last started.
type firstName struct {
	Owner
	fsys   actions.FS
	dropIn string
}

func (o firstName) NodeName() string {
	var last settings
	if content, err := files.Read(o.fsys, o.dropIn, ConfigLimit); err != nil || yaml.Unmarshal(content, &last) != nil || last.NodeName == "" {
		return o.Owner.NodeName()
	}
	return last.NodeName
}

// RetireNode deletes the Node that a server had under an earlier name. Its etcd member,
// which k3s would remove with it, stays.
func RetireNode(ctx context.Context, api actions.Kubernetes, name string) error {
	if err := kube.Set(ctx, api, kube.NodeRef(name), nil, "metadata", "labels", etcdLabel); err != nil {
		return kube.IgnoreNotFound(err)
	}
	return kube.Delete(ctx, api, kube.NodeRef(name))
}
