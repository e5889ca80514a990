package gce

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/cloud"
	"github.com/nodefsm/nodefsm/runner/sim/model/kube"
)

// connect returns the store if a kubeconfig leads to a working API server that lets it in.
func (i *Instance) connect(kubeconfig string) (*kube.Store, error) {
	server, store := i.project.Instances[0], i.project.Store
	address := server.Address.String()
	if i == server {
		address = "127.0.0.1"
	}
	text, err := i.Read(kubeconfig)
	switch {
	case err != nil:
		return nil, err
	case !strings.Contains(text, `"https://`+address+`:443"`) || !i.Reaches(server.Machine) || server.pods["etcd"] == "" || server.pods["kube-apiserver"] == "" || i.project.Down:
		return nil, errRefused
	case i != server && store.Find("rbac.authorization.k8s.io/v1/ClusterRoleBinding", "nodefsm:kubelet-approve") == nil:
		return nil, errors.New("the kubelet's certificate has not been approved")
	}
	return store, nil
}

// Client is the part of [actions.Kubernetes] that a cloud node uses. It has no
// watches, so a wait ends at its next look.
type Client struct {
	actions.Kubernetes
	Instance *Instance
	// Before is called ahead of each request, with a description if it would write.
	Before func(ctx context.Context, write string) error
}

func (c Client) open(ctx context.Context) (*kube.Store, error) {
	if err := c.Before(ctx, ""); err != nil {
		return nil, err
	}
	return c.Instance.connect(cloud.Kubeconfig)
}

func (c Client) write(ctx context.Context, verb string, ref actions.Ref, body json.RawMessage, do func(*kube.Store, actions.Ref, kube.Doc) error) error {
	var doc kube.Doc
	store, err := c.open(ctx)
	if err == nil {
		err = errors.Join(c.Before(ctx, verb+" "+ref.String()), json.Unmarshal(body, &doc))
	}
	if err != nil {
		return fmt.Errorf("%v: %w", ref, err)
	}
	return do(store, ref, doc)
}

// Ready implements [actions.Kubernetes].
func (c Client) Ready(ctx context.Context) error {
	_, err := c.open(ctx)
	return err
}

// Get implements [actions.Kubernetes].
func (c Client) Get(ctx context.Context, ref actions.Ref) (json.RawMessage, error) {
	store, err := c.open(ctx)
	if err != nil {
		return nil, err
	}
	object, err := store.Lookup(ref)
	if err != nil {
		return nil, err
	}
	return object.JSON(), nil
}

// List implements [actions.Kubernetes].
func (c Client) List(ctx context.Context, q actions.Query) (items []json.RawMessage, err error) {
	store, err := c.open(ctx)
	if err == nil && q.Kind == kube.Secret {
		err = c.Instance.readSecrets()
	}
	if err != nil {
		return nil, err
	}
	objects, err := store.List(q)
	for _, object := range objects {
		items = append(items, object.JSON())
	}
	return items, err
}

// Apply implements [actions.Kubernetes].
func (c Client) Apply(ctx context.Context, ref actions.Ref, object json.RawMessage) error {
	return c.write(ctx, "apply", ref, object, (*kube.Store).Apply)
}

// Patch implements [actions.Kubernetes].
func (c Client) Patch(ctx context.Context, ref actions.Ref, patch json.RawMessage) error {
	return c.write(ctx, "patch", ref, patch, func(s *kube.Store, ref actions.Ref, doc kube.Doc) error {
		if ref.Kind == kube.Secret { // the API server stores even an unchanged one again if its key is not the first
			doc["key"] = c.Instance.project.writeKey()
		}
		return s.Patch(ref, doc)
	})
}

// Delete implements [actions.Kubernetes].
func (c Client) Delete(ctx context.Context, ref actions.Ref) error {
	return c.write(ctx, "delete", ref, []byte("{}"), func(s *kube.Store, ref actions.Ref, _ kube.Doc) error { return s.Delete(ref) })
}

// Watch implements [actions.Kubernetes].
func (Client) Watch(context.Context, actions.Query, *actions.Signal) {}

// Shortfall says how a running instance differs from what its last good
// kube-env describes, or "" if it does not.
func (i *Instance) Shortfall() string {
	store, version := i.project.Store, versionOf(i.Wanted)
	node := store.Find(kube.Node, i.Name)
	var labels []string
	for _, key := range slices.Sorted(maps.Keys(kube.Field[kube.Doc](node, "metadata", "labels"))) {
		labels = append(labels, key+"="+node.Label(key))
	}
	pods, disk := []string{"kube-proxy"}, "/mnt/disks/ssd0"
	if i.isServer() {
		pods, disk = components(), stateDir
	}
	kubelet := i.Listener(":10248")
	switch {
	case kubelet == nil || kubelet.Build != version:
		return "does not run kubelet " + version
	case node == nil || !node.Condition("Ready") || kube.Field[string](node, "status", "nodeInfo", "bootID") != i.ID:
		return "is not Ready in this boot"
	case strings.Join(labels, ",") != i.Wanted["NODE_LABELS"]:
		return fmt.Sprintf("has the labels %v", labels)
	case slices.ContainsFunc(pods, func(name string) bool { return !strings.Contains(i.pods[name], name+":"+version) }):
		return "does not run the static pods of " + version
	case i.mounted(disk) != 1:
		return "does not have one disk on " + disk
	case len(i.rules["INPUT"]) != 1 || len(i.rules["NODEFSM-INPUT"]) != 4 || len(i.rules["POSTROUTING"]) != 1:
		return fmt.Sprintf("does not have each firewall rule once: %q", i.rules)
	case len(i.Names("/home/kubernetes/releases")) > 2 && strings.Contains(i.Attributes["kube-env"], "/"+version+"/server.tar.gz"): // one that is still on offer may stay
		return "keeps old releases"
	case i.isServer() && (i.pods["etcd-check"] != "" || !strings.Contains(i.pods["etcd"], "etcd:"+i.Wanted["ETCD_IMAGE"])):
		return "does not run the etcd that is wanted, and no other"
	case i.isServer() && i.Wanted["ENCRYPTION_PROVIDER_CONFIG"] != "" && i.project.Readable():
		return "has an unencrypted Secret in etcd's files"
	case i.isServer() && i.readSecrets() != nil:
		return "cannot read its Secrets"
	case i.isServer() && kube.Field[string](store.Find("v1/Service", "kube-system/kube-dns"), "spec", "clusterIP") != i.Wanted["DNS_SERVER_IP"]:
		return "has not applied the DNS add-on"
	}
	return ""
}
