package kube

import (
	"context"
	"encoding/json"
	"net/netip"
	"time"

	"github.com/nodefsm/nodefsm/actions"
)

// Node is a Kubernetes Node.
type Node struct {
	Metadata
	// InternalIP is the first one that the kubelet reports, if any.
	InternalIP netip.Addr
	// Ready may date from an earlier boot or kubelet. BootID and Heartbeat tell.
	Ready     bool
	Heartbeat time.Time
	BootID    string
	Cordoned  bool
	// PodCIDR is the range of addresses given to its pods, if any.
	PodCIDR string
}

// UnmarshalJSON decodes a Node as the API serves it.
func (n *Node) UnmarshalJSON(raw []byte) error {
	var served struct {
		Object
		Spec struct {
			Unschedulable bool
			PodCIDR       string
		}
		Status struct {
			Conditions Conditions
			Addresses  []struct{ Type, Address string }
			NodeInfo   struct{ BootID string }
		}
	}
	if err := json.Unmarshal(raw, &served); err != nil {
		return err
	}
	status := served.Status
	*n = Node{Metadata: served.Metadata, Ready: status.Conditions.Hold("Ready"), BootID: status.NodeInfo.BootID, Cordoned: served.Spec.Unschedulable}
	n.PodCIDR, n.Heartbeat = served.Spec.PodCIDR, status.Conditions.find("Ready").LastHeartbeatTime
	for _, entry := range status.Addresses {
		if address, err := netip.ParseAddr(entry.Address); err == nil && entry.Type == "InternalIP" {
			n.InternalIP = address
			break
		}
	}
	return nil
}

// NodeRef returns the reference to a Node.
func NodeRef(name string) actions.Ref { return actions.Ref{Kind: NodeKind, Name: name} }

// Nodes lists all Nodes, in the order of their names.
func Nodes(ctx context.Context, api actions.Kubernetes) ([]Node, error) {
	return List[Node](ctx, api, actions.Query{Kind: NodeKind})
}

// AwaitNodeReady waits until a Node's kubelet has reported it Ready in the given boot.
func AwaitNodeReady(ctx context.Context, host actions.Host, name, bootID string) error {
	return awaitReady(ctx, host, name, "", func(n Node) bool { return n.BootID == bootID })
}

// AwaitHeartbeat waits until a Node's kubelet has reported it Ready since a
// given time. The condition outlives a kubelet that is restarted.
func AwaitHeartbeat(ctx context.Context, host actions.Host, name string, since time.Time) error {
	return awaitReady(ctx, host, name, ", by the word of the restarted kubelet", func(n Node) bool { return !n.Heartbeat.Before(since.Truncate(time.Second)) })
}

func awaitReady(ctx context.Context, host actions.Host, name, how string, fresh func(Node) bool) error {
	ref := NodeRef(name)
	return Await(ctx, host, actions.Forever, func() string {
		switch node, err := Get[Node](ctx, host.Kubernetes, ref); {
		case err != nil:
			return Explain(ref.String()+" to register", err)
		case !node.Ready || !fresh(node):
			return ref.String() + " to be Ready" + how
		}
		return ""
	}, Only(ref))
}
