package k3sapi

import (
	"context"
	"crypto/x509/pkix"
	"fmt"
	"net/http"
	"net/netip"
	"slices"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/internal/pki"
)

const nodesPath = "/api/v1/nodes"

// Admin reaches the Nodes of a server's cluster.
type Admin struct{ server Server }

// Admin signs a certificate with the client CA in the bootstrap data, which the
// token gives to any joining server. Kubernetes's API does not take the token
// itself. The keys stay in memory.
func (s Server) Admin(ctx context.Context) (Admin, error) {
	type file struct{ Content []byte }
	data, err := get[struct{ ClientCA, ClientCAKey file }](ctx, s, "/v1-k3s/server-bootstrap", "server")
	if err != nil {
		return Admin{}, err
	}
	ca, err := pki.Pair{Certificate: data.ClientCA.Content, Key: data.ClientCAKey.Content}.Authority()
	if err == nil {
		s.client, err = ca.IssueForLife(pkix.Name{CommonName: "nodefsm:joiner", Organization: []string{"system:masters"}})
	}
	if err != nil {
		return Admin{}, fmt.Errorf("%s: its client CA: %w", s.URL(), err)
	}
	return Admin{s}, nil
}

// Node is what tells one Node from another.
type Node struct {
	Metadata metadata
	Status   struct {
		Addresses []nodeAddress
		NodeInfo  struct{ KubeletVersion actions.K3sVersion }
	}
}

type metadata struct {
	Name              string            `json:"name"`
	UID               string            `json:"uid,omitempty"`
	Labels            map[string]string `json:"labels"`
	Annotations       map[string]string `json:"annotations"`
	Finalizers        []string          `json:"finalizers"`
	DeletionTimestamp string            `json:"deletionTimestamp,omitempty"`
}

type nodeAddress struct{ Type, Address string }

// IsServer reports whether the Node runs a control plane.
func (n Node) IsServer() bool {
	return n.Metadata.Labels["node-role.kubernetes.io/control-plane"] != ""
}

// At reports whether the Node has an internal address.
func (n Node) At(address netip.Addr) bool {
	return slices.Contains(n.Status.Addresses, nodeAddress{"InternalIP", address.String()})
}

// Nodes lists the cluster's.
func (a Admin) Nodes(ctx context.Context) ([]Node, error) {
	list, err := get[struct{ Items []Node }](ctx, a.server, nodesPath, "")
	return list.Items, err
}

// Delete starts deleting that very Node, and no later one of its name. k3s removes
// its etcd member before it lets the Node go.
func (a Admin) Delete(ctx context.Context, n Node) error {
	options := map[string]map[string]string{"preconditions": {"uid": n.Metadata.UID}}
	_, err := a.server.call(ctx, http.MethodDelete, nodesPath+"/"+n.Metadata.Name, "", encode(options))
	return err
}

// Represent makes a Node, with one further label, for a member that has none.
// Deleting a Node is the only way to have k3s remove a member that votes.
func (a Admin) Represent(ctx context.Context, m Member, label, value string) error {
	_, err := a.server.call(ctx, http.MethodPost, nodesPath, "", encode(map[string]metadata{"metadata": {
		Name:        m.Node(),
		Labels:      map[string]string{"node-role.kubernetes.io/etcd": "true", label: value},
		Annotations: map[string]string{"etcd.k3s.cattle.io/node-name": m.Name, "etcd.k3s.cattle.io/node-address": m.Address().String()},
		Finalizers:  []string{"wrangler.cattle.io/managed-etcd-controller"},
	}}))
	return err
}
