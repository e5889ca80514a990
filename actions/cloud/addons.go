package cloud

import (
	"context"
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/cloud/internal/containerd"
	"github.com/nodefsm/nodefsm/actions/cloud/internal/kubeenv"
	"github.com/nodefsm/nodefsm/actions/cloud/internal/pods"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/kube"
)

const (
	// imageAddOns holds manifests that come with the machine's image.
	imageAddOns = "/etc/kubernetes/addons"
	// templates is where the manifests archive has those of the add-ons.
	templates = "kubernetes/gci-trusty"
)

// ApplyAddOns implements [actions.CloudCluster]. It does not wait for their
// pods, which may need a worker.
func (n *instance) ApplyAddOns(ctx context.Context) error {
	env := n.env()
	c, err := n.components(env)
	if err != nil {
		return err
	}
	if err := roles().Apply(ctx, n.host); err != nil {
		return err
	}
	if proxy := c.proxyDaemonSet(); env.Proxy.DaemonSet && !env.Proxy.Disabled {
		err = proxy.Apply(ctx, n.host)
	} else {
		err = proxy.Delete(ctx, n.host.Kubernetes)
	}
	if err != nil {
		return err
	}
	addOns, err := n.addOns(env)
	if err != nil {
		return err
	}
	for _, item := range addOns {
		if err := n.applyAddOn(ctx, item); err != nil {
			return err
		}
	}
	n.learn(func(k *known) { k.workloads = slices.Concat(addOns.Refs(kube.Deployment), addOns.Refs(kube.DaemonSet)) })
	return nil
}

// applyAddOn leaves alone an object that its manifest offers for users to edit.
func (n *instance) applyAddOn(ctx context.Context, item kube.Item) error {
	var object kube.Object
	if json.Unmarshal(item.JSON, &object) == nil && object.Labels["addonmanager.kubernetes.io/mode"] == "EnsureExists" {
		if exists, err := kube.Exists(ctx, n.host.Kubernetes, item.Ref); exists || err != nil {
			return err
		}
	}
	return kube.Manifest{item}.Apply(ctx, n.host)
}

func binding(name, role string, subject map[string]string) kube.Item {
	const group = "rbac.authorization.k8s.io"
	return kube.NewItem(actions.Ref{Kind: group + "/v1/ClusterRoleBinding", Name: "nodefsm:" + name}, map[string]any{
		"roleRef":  map[string]string{"apiGroup": group, "kind": "ClusterRole", "name": role},
		"subjects": []map[string]string{subject},
	})
}

// roles lets a worker trade KUBELET_CERT for a certificate of its own and renew
// that, and the API server reach the kubelets.
func roles() kube.Manifest {
	const approve = "system:certificates.k8s.io:certificatesigningrequests:"
	kubelet := map[string]string{"kind": "User", "name": "kubelet"}
	return kube.Manifest{
		binding("kubelet-request", "system:node-bootstrapper", kubelet),
		binding("kubelet-approve", approve+"nodeclient", kubelet),
		binding("kubelet-renew", approve+"selfnodeclient", map[string]string{"kind": "Group", "name": "system:nodes"}),
		binding("kubelet-api", "system:kubelet-api-admin", map[string]string{"kind": "User", "name": pods.APIServer}),
	}
}

func (c components) proxyDaemonSet() kube.Manifest {
	pod := c.proxy()
	// The API's service address works only once kube-proxy does.
	pod.Env = map[string]string{"KUBERNETES_SERVICE_HOST": c.APIHost, "KUBERNETES_SERVICE_PORT": strconv.Itoa(int(c.APIPort))}
	return kube.Manifest{
		kube.Bare(actions.Ref{Kind: "v1/ServiceAccount", Namespace: pods.Namespace, Name: pod.Name}),
		binding(pod.Name, "system:node-proxier", map[string]string{"kind": "ServiceAccount", "namespace": pods.Namespace, "name": pod.Name}),
		kube.NewItem(actions.Ref{Kind: kube.DaemonSet, Namespace: pods.Namespace, Name: pod.Name}, pod.DaemonSet()),
	}
}

func templateDir(env *kubeenv.Env, a kubeenv.AddOn) string {
	return path.Join(releaseDir(env.Manifests), templates, a.Dir)
}

// addOns reads the templates that kube-env turns on, then the plain manifests
// of the release and of the image.
func (n *instance) addOns(env *kubeenv.Env) (all kube.Manifest, err error) {
	for _, a := range env.Server.AddOns {
		found, err := n.readManifests(templateDir(env, a), strings.NewReplacer(slices.Concat(a.Fill, []string{"__CALICO_CNI_DIR__", containerd.CNIDir(n.host.FS)})...))
		if err != nil {
			return nil, err
		}
		if a.Required && len(found) == 0 && len(env.Manifests.URLs) > 0 {
			return nil, fmt.Errorf("%s: the archive of KUBE_MANIFESTS_TAR_URL has no manifest in %s", a.Key, path.Join(templates, a.Dir))
		}
		all = append(all, found...)
	}
	for _, dir := range []string{releaseDir(env.Release) + "/kubernetes/addons", imageAddOns} {
		found, err := n.readManifests(dir, strings.NewReplacer())
		if err != nil {
			return nil, err
		}
		all = append(all, found...)
	}
	return all, nil
}

func (n *instance) readManifests(dir string, fill *strings.Replacer) (all kube.Manifest, err error) {
	names, err := files.List(n.host.FS, dir)
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		if !slices.Contains([]string{".yaml", ".yml", ".json"}, path.Ext(strings.TrimSuffix(name, ".in"))) {
			continue
		}
		content, err := files.Read(n.host.FS, name, kube.ManifestLimit)
		if err != nil {
			return nil, err
		}
		manifest, err := kube.Parse([]byte(fill.Replace(string(content))))
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		all = append(all, manifest...)
	}
	return all, nil
}
