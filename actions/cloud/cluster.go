package cloud

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/cloud/internal/kubeenv"
	"github.com/nodefsm/nodefsm/actions/cloud/internal/pods"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/kube"
)

// These annotations list the labels that came from kube-env, and the taints that the Node was created with.
const labelsKey, taintsKey = "nodefsm.github.io/labels", "nodefsm.github.io/taints"

// cniFile sorts last, so that any add-on's configuration wins over it.
const cniFile = "/etc/cni/net.d/99-nodefsm.conflist"

// cniConfig suits GCE: its network routes each node's range, and has this MTU.
const cniConfig = `{"cniVersion": "1.0.0", "name": "pods", "plugins": [
  {"type": "ptp", "mtu": 1460, "ipam": {"type": "host-local", "subnet": "%v",
    "routes": [{"dst": "0.0.0.0/0"}], "dataDir": "/run/cni-ipam"}},
  {"type": "portmap", "capabilities": {"portMappings": true}}
]}
`

// AwaitControlPlane implements [actions.CloudCluster].
func (n *instance) AwaitControlPlane(ctx context.Context) error {
	c, err := n.components(n.env())
	if err != nil {
		return err
	}
	if err := n.awaitPods(ctx, c.node, c.controlPlane()); err != nil {
		return err
	}
	if err := n.tellOfRestore(ctx); err != nil {
		return err
	}
	if proven := n.know().proven; proven != nil && !bytes.Equal(proven.Server.Encryption.Config, c.Server.Encryption.Config) {
		return n.awaitReadable(ctx)
	}
	return nil
}

// awaitPods waits until the API shows static pods ready, as they are now configured.
func (n *instance) awaitPods(ctx context.Context, node string, wanted []pods.Pod) error {
	return kube.Await(ctx, n.host, actions.Forever, func() string {
		if err := n.host.Kubernetes.Ready(ctx); err != nil {
			return kube.Explain("the API server, whose log is under /var/log/pods on the server", err)
		}
		var missing []string
		for _, pod := range wanted {
			ref := actions.Ref{Kind: kube.PodKind, Namespace: pods.Namespace, Name: pod.Name + "-" + node}
			mirror, err := kube.Get[kube.Pod](ctx, n.host.Kubernetes, ref)
			if mirror.Annotations[pods.FingerprintKey] != n.podFingerprint(pod) || !mirror.Status.Conditions.Hold("Ready") {
				missing = append(missing, kube.Explain(ref.String(), err))
			}
		}
		return kube.All(missing...)
	}, kube.PodsOn(node, pods.Namespace, ""))
}

// Register implements [actions.CloudCluster].
func (n *instance) Register(ctx context.Context) error {
	env := n.env()
	ref := kube.NodeRef(n.name(env))
	var node kube.Node
	err := kube.Await(ctx, n.host, actions.Forever, func() string {
		var err error
		switch node, err = kube.Get[kube.Node](ctx, n.host.Kubernetes, ref); {
		case err != nil:
			return kube.Explain(ref.String()+" to register", err)
		case node.PodCIDR == "" && !node.Ready && !env.OwnCNI && !env.AliasRange.IsValid():
			return ref.String() + " to be given a range for its pods"
		}
		return ""
	}, kube.Only(ref))
	if err != nil {
		return err
	}
	if err := n.setLabels(ctx, env, node); err != nil {
		return err
	}
	subnet, _ := netip.ParsePrefix(node.PodCIDR)
	if subnet = cmp.Or(subnet, env.AliasRange); !subnet.IsValid() || env.OwnCNI {
		return files.Remove(n.host.FS, cniFile)
	}
	return files.Update(n.host.FS, cniFile, fmt.Appendf(nil, cniConfig, subnet), 0o644)
}

// setLabels does what the kubelet does only when it creates its Node, and also
// removes the labels that an earlier kube-env had.
func (n *instance) setLabels(ctx context.Context, env *kubeenv.Env, node kube.Node) error {
	labels := map[string]*string{}
	for name := range strings.FieldsSeq(node.Annotations[labelsKey]) {
		labels[name] = nil
	}
	for name, value := range env.Kubelet.Labels {
		labels[name] = &value
	}
	annotations := map[string]string{labelsKey: strings.Join(slices.Sorted(maps.Keys(env.Kubelet.Labels)), " ")}
	if _, noted := node.Annotations[taintsKey]; !noted {
		annotations[taintsKey] = strings.Join(env.Kubelet.Taints, " ")
	}
	return kube.Set(ctx, n.host.Kubernetes, kube.NodeRef(node.Name), map[string]any{"labels": labels, "annotations": annotations}, "metadata")
}

// AwaitReady implements [actions.CloudCluster].
func (n *instance) AwaitReady(ctx context.Context) error {
	c, err := n.components(n.env())
	if err != nil {
		return err
	}
	if err := kube.AwaitNodeReady(ctx, n.host, c.node, n.text(actions.BootIDFile)); err != nil {
		return err
	}
	if k := n.know(); k.trial != nil && k.proven != nil {
		if err := n.awaitHeartbeat(ctx, c.node); err != nil {
			return err
		}
	}
	if err := n.awaitPods(ctx, c.node, c.staticProxy()); err != nil {
		return err
	}
	return n.awaitHealth(ctx)
}

// awaitHeartbeat waits until the present kubelet has called its Node Ready. What
// its predecessor said proves nothing about a push.
func (n *instance) awaitHeartbeat(ctx context.Context, node string) error {
	launched, err := n.host.FS.Stat(launchedFile)
	if err != nil {
		return err
	}
	return kube.AwaitHeartbeat(ctx, n.host, node, launched.ModTime())
}
