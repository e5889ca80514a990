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
	"github.com/nodefsm/nodefsm/actions/kube"
)

const nodesPath = "/api/v1/nodes"

// k3s ties a Node to its member, and removes that, by these annotations.
const (
	nameAnnotation, addressAnnotation   = "etcd.k3s.cattle.io/node-name", "etcd.k3s.cattle.io/node-address"
	removeAnnotation, removedAnnotation = "etcd.k3s.cattle.io/remove", "etcd.k3s.cattle.io/removed-node-name"
)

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
		Addresses  []nodeAddress
		Conditions kube.Conditions
		NodeInfo   struct{ KubeletVersion actions.K3sVersion }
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

// Has reports whether a member is the Node's. A member keeps the name that its Node had at first.
func (n Node) Has(m Member) bool {
	return m.Name != "" && (n.Metadata.Name == m.Node() || n.Metadata.Annotations[nameAnnotation] == m.Name)
}

// At reports whether the Node has an internal address.
func (n Node) At(address netip.Addr) bool {
	return slices.Contains(n.Status.Addresses, nodeAddress{"InternalIP", address.String()})
}

// Nodes lists the cluster's.
func (a Admin) Nodes(ctx context.Context) ([]Node, error) { return NodesFor[Node](ctx, a) }

// NodesFor lists them in a type of the caller's own.
func NodesFor[T any](ctx context.Context, a Admin) ([]T, error) {
	return NodesAs[T](ctx, a.server, a.server.client)
}

// NodesAs lists them by a certificate of the caller's own.
func NodesAs[T any](ctx context.Context, s Server, client pki.Pair) ([]T, error) {
	s.client = client
	list, err := get[struct{ Items []T }](ctx, s, nodesPath, "")
	return list.Items, err
}

// Delete starts deleting that very Node, and no later one of its name. k3s removes
// its etcd member before it lets the Node go.
func (a Admin) Delete(ctx context.Context, n Node) error {
	options := map[string]map[string]string{"preconditions": {"uid": n.Metadata.UID}}
	_, err := a.server.call(ctx, http.MethodDelete, nodesPath+"/"+n.Metadata.Name, "", encode(options))
	return err
}

// Dismiss has k3s remove a member, and keep its Node.
func (a Admin) Dismiss(ctx context.Context, n Node, m Member) error {
	return a.Annotate(ctx, n.Metadata.Name,
		map[string]*string{nameAnnotation: &m.Name, addressAnnotation: new(m.Address().String()), removeAnnotation: new("true"), removedAnnotation: nil})
}

// Annotate sets annotations of a Node, and removes those that are nil.
func (a Admin) Annotate(ctx context.Context, node string, annotations map[string]*string) error {
	patch := map[string]map[string]map[string]*string{"metadata": {"annotations": annotations}}
	_, err := a.server.call(ctx, http.MethodPatch, nodesPath+"/"+node, "", encode(patch))
	return err
}

// Dismissing reports whether k3s has yet to finish that. It would remove the Node's next member too.
func (n Node) Dismissing() bool {
	noted := n.Metadata.Annotations
	return noted[removeAnnotation] == "true" && noted[removedAnnotation] == "" && noted[nameAnnotation] != ""
}

// Represent makes a Node, with one further label, for a member that has none.
// k3s removes a member that votes only by way of a Node.
func (a Admin) Represent(ctx context.Context, m Member, label, value string) error {
	_, err := a.server.call(ctx, http.MethodPost, nodesPath, "", encode(map[string]metadata{"metadata": {
		Name:        m.Node(),
		Labels:      map[string]string{"node-role.kubernetes.io/etcd": "true", label: value},
		Annotations: map[string]string{nameAnnotation: m.Name, addressAnnotation: m.Address().String()},
		Finalizers:  []string{"wrangler.cattle.io/managed-etcd-controller"},
	}}))
	return err
}
