//go:build lab

package floor

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path"
	"regexp"
	"runtime"
	"strings"

	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/standin/kube"
)

const unpackK3s = `
` + actions.EVEK3sBinary + ` check-config || test -e ` + actions.K3sBundleBin + `/containerd
mkdir -p /var/lib/cni/bin; cp /opt/cni/bin/* /var/lib/cni/bin
ln -s /var/lib/cni/bin/multus ` + actions.K3sBundleBin

const importBootImage = `
images='k3s ctr -a ` + ContainerdSocket + ` -n k8s.io images' name=docker.io/lfedge/eve-external-boot-image
$images import /etc/external-boot-image.tar
imported=$($images list -q | grep -m 1 $name)
$images tag --force $imported "$name:$(cat /run/eve-release)" $name:latest`

const deployStorageClasses = `
mkdir -p /persist/vault/volumes
cp /etc/k3s-manifests/storage-classes.yaml /var/lib/rancher/k3s/server/manifests`

const nodeLabels = `metadata:
  labels: {node-uuid: %q, node.longhorn.io/create-default-disk: config}
  annotations: {node.longhorn.io/default-disks-config: '[{"path": "/persist/vault/volumes", "allowScheduling": true}]'}`

const longhorn = "longhorn-system"

var operatorImage = regexp.MustCompile(`/virt-operator:(v[\w.-]+)`)

func installK3s(ctx context.Context) error {
	s := actions.DefaultSettings()
	release, asset := s.URLs.K3s+"/"+url.QueryEscape(s.Versions.K3s)+"/", strings.TrimSuffix("k3s-"+runtime.GOARCH, "-amd64")
	sums, sumsErr := read(ctx, release+"sha256sum-"+runtime.GOARCH+".txt")
	binary, err := read(ctx, release+asset)
	if err = errors.Join(sumsErr, err); err != nil {
		return err
	}
	if !bytes.Contains(sums, fmt.Appendf(nil, "%x  %s\n", sha256.Sum256(binary), asset)) {
		return errors.New("k3s has the wrong digest")
	}
	return errors.Join(os.MkdirAll(path.Dir(actions.EVEK3sBinary), 0o755), os.WriteFile(actions.EVEK3sBinary, binary, 0o755), Shell(unpackK3s))
}

// installAddOns applies the add-ons back to back, and then waits for them all.
func installAddOns(ctx context.Context) error {
	api, err := Connect(ctx)
	if err != nil {
		return err
	}
	manifest, err := read(ctx, "/etc/kubevirt-operator.yaml")
	shipped := operatorImage.FindSubmatch(manifest)
	if shipped == nil {
		return errors.Join(errors.New("the manifest has no image of virt-operator"), err)
	}
	uuid, _ := os.Hostname() // the lab has set it
	s, node := actions.DefaultSettings(), kube.Node.Named(Node)
	kubeVirt, cdi := s.URLs.KubeVirt+"/"+string(shipped[1]), s.URLs.CDI+"/v1.57.1"
	operator := kube.Deployment.In("kubevirt", "virt-operator")
	object := kube.Kind("kubevirt.io/v1/KubeVirt").In("kubevirt", "kubevirt")

	run := func(script string) func() error { return func() error { return Shell(script) } }
	patch := func(ref kube.Ref, patch string) func() error {
		return func() error { return api.Patch(ctx, ref, patch) }
	}
	apply := func(sources ...string) func() error { return func() error { return applyAll(ctx, api, sources) } }
	is := func(ref kube.Ref, wanted func(kube.Object) bool) func() error {
		return func() error {
			o, err := api.Get(ctx, ref)
			if err == nil && !wanted(o) {
				err = fmt.Errorf("%v is not ready", ref)
			}
			return err
		}
	}
	features, err := read(ctx, "/etc/kubevirt-features.yaml")
	if err != nil {
		return err
	}
	return Poll(ctx,
		run(importBootImage),
		is(node, func(o kube.Object) bool { return o.Is("Ready") }),
		patch(node, fmt.Sprintf(nodeLabels, uuid)),
		func() error {
			return api.Apply(ctx, "{apiVersion: v1, kind: Namespace, metadata: {name: eve-kube-app}}")
		},
		apply("/etc/multus-daemonset.yaml", "/etc/debuguser-role-binding.yaml", "/etc/kubevirt-operator.yaml", kubeVirt+"/kubevirt-cr.yaml"),
		patch(operator, "spec: {replicas: 3}"), patch(object, "spec: {infra: {replicas: 3}}"), patch(object, string(features)),
		apply(cdi+"/cdi-operator.yaml", cdi+"/cdi-cr.yaml"),
		run(deployStorageClasses),
		apply("/etc/lh-cfg-v1.9.1.yaml", "/etc/descheduler_rbac.yaml", "/etc/descheduler-policy-configmap.yaml"),

		is(kube.DaemonSet.In("kube-system", "kube-multus-ds"), up), is(object, deployed), is(kube.Kind("cdi.kubevirt.io/v1beta1/CDI").Named("cdi"), deployed),
		func() error { return all(ctx, api, kube.DaemonSet, 3, up) },
		is(kube.Kind("longhorn.io/v1beta2/Node").In(longhorn, Node), func(o kube.Object) bool { return o.Is("Schedulable") }),
		func() error {
			return all(ctx, api, "longhorn.io/v1beta2/EngineImage", 1, func(o kube.Object) bool { return o.Status.NodeDeploymentMap[Node] })
		},
		is(kube.Pod.In(longhorn, "instance-manager-"+Node), func(o kube.Object) bool { return o.Is("Ready") }),
	)
}

func deployed(o kube.Object) bool { return o.Status.Phase == "Deployed" }

// up reports whether a DaemonSet or Deployment has a ready pod.
func up(o kube.Object) bool { return o.Status.NumberReady+o.Status.ReadyReplicas > 0 }

// all returns nil if Longhorn has at least so many objects of a kind, all as wanted.
func all(ctx context.Context, api *kube.Client, kind kube.Kind, least int, wanted func(kube.Object) bool) error {
	objects, err := api.List(ctx, kind, longhorn, "")
	for _, o := range objects {
		if !wanted(o) {
			return fmt.Errorf("%s %s is not ready", kind, o.Metadata.Name)
		}
	}
	if err == nil && len(objects) < least {
		err = fmt.Errorf("only %d of kind %s", len(objects), kind)
	}
	return err
}

// applyAll applies files and URLs, waiting for each kind to be served.
func applyAll(ctx context.Context, api *kube.Client, sources []string) error {
	for _, source := range sources {
		content, err := read(ctx, source)
		if err != nil {
			return err
		}
		content = bytes.ReplaceAll(content, []byte("IPAddressReplaceMe"), []byte("10.77.0.11/32"))
		for documents := yaml.NewYAMLToJSONDecoder(bytes.NewReader(content)); ; {
			var object json.RawMessage
			if err := documents.Decode(&object); errors.Is(err, io.EOF) {
				break
			} else if err != nil {
				return fmt.Errorf("%s: %w", source, err)
			}
			if len(object) == 0 {
				continue
			}
			if err := Poll(ctx, func() error { return api.Apply(ctx, string(object)) }); err != nil {
				return err
			}
		}
	}
	return nil
}

// read returns a file, or what the lab's release server has for a URL.
func read(ctx context.Context, source string) ([]byte, error) {
	if path.IsAbs(source) {
		return os.ReadFile(source)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, source, nil)
	if err != nil {
		return nil, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s: %s", source, response.Status)
	}
	return io.ReadAll(response.Body)
}
