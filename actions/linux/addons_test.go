package linux

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/kube"
)

type offline struct{ actions.Network }

func (offline) Fetch(_ context.Context, r actions.Request) (io.ReadCloser, error) {
	return nil, fmt.Errorf("%s: %w", r.URL, actions.ErrNotFound)
}

// publish puts a download into the artifacts directory.
func (r *rig) publish(url, text string) {
	r.put(r.settings.Sources.Artifacts+strings.TrimPrefix(url, "https:/"), text)
}

func (r *rig) due() bool {
	seen, _ := r.Look()
	return seen.AddOnsDue
}

func (r *rig) object(ref actions.Ref) string {
	object, _ := r.api.Get(r.ctx, ref)
	return string(object)
}

func operator(version string) string {
	return `{"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "operator", "namespace": "cdi"},
		"spec": {"template": {"spec": {"containers": [{"image": "registry.example/operator:` + version + `"}]}}}}`
}

func configMap(value string) string {
	return "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: shop, namespace: default}\ndata: {key: " + value + "}\n"
}

func shop() actions.Ref { return actions.Ref{Kind: "v1/ConfigMap", Namespace: "default", Name: "shop"} }

func TestApplyAddOns_Versions(t *testing.T) {
	ref := actions.Ref{Kind: kube.Deployment, Namespace: "cdi", Name: "operator"}
	for name, c := range map[string]struct{ live, wanted, after, refusal string }{
		"a first install":        {"", "v1.62.0", "v1.62.0", ""},
		"a patch":                {"v1.62.0", "v1.62.3", "v1.62.3", ""},
		"the next minor":         {"v1.9.1", "v1.10.2", "v1.10.2", ""},
		"a later one stays":      {"v1.10.0", "v1.9.1", "v1.10.0", ""},
		"an unknown one":         {"latest", "v1.62.0", "v1.62.0", ""},
		"no minor is passed by":  {"v1.60.1", "v1.62.0", "v1.60.1", "ask for a release of v1.61 before v1.62.0"},
		"nor for the next major": {"v1.60.1", "v2.0.0", "v1.60.1", "ask for a release of v1.61 before v2.0.0"},
	} {
		onNode(t, name, func(t *testing.T, r *rig) {
			r.settings.AddOns.CDI, r.settings.Versions.CDI = true, c.wanted
			r.publish(r.settings.URLs.CDI+"/"+c.wanted+"/cdi-operator.yaml", operator(c.wanted))
			r.publish(r.settings.URLs.CDI+"/"+c.wanted+"/cdi-cr.yaml", configMap("stock"))
			resource := "stock"
			if c.live != "" {
				resource = "edited"
				require.NoError(t, r.api.Put(ref, operator(c.live)))
				require.NoError(t, r.api.Put(shop(), `{"data": {"key": "edited"}}`))
			}
			require.True(t, r.due())
			if err := r.ApplyAddOns(r.ctx); c.refusal == "" {
				require.NoError(t, err)
			} else {
				require.ErrorContains(t, err, c.refusal)
			}
			assert.Contains(t, r.object(ref), "operator:"+c.after)
			assert.Contains(t, r.object(shop()), resource, "the custom resource is the user's")
			assert.False(t, r.due())
			r.Clock.Wait(r.ctx, addOnPause, nil)
			assert.Equal(t, c.refusal != "", r.due(), "only a failure is tried again")
		})
	}
}

func TestApplyAddOns_Manifests(t *testing.T) {
	const file, url = "/etc/nodefsm/shop.yaml", "https://shop.example/shop.yaml"
	onNode(t, "an edit is applied, and a deletion is not", func(t *testing.T, r *rig) {
		r.settings.Manifests = []actions.ManifestSource{{Path: file}}
		for value, text := range map[string]string{"plain": configMap("plain"), "windows": "\uFEFF# mine\r\n" + strings.ReplaceAll(configMap("windows"), "\n", "\r\n")} {
			r.put(file, text)
			require.NoError(t, r.ApplyAddOns(r.ctx))
			assert.Contains(t, r.object(shop()), value)
		}
		require.NoError(t, r.FS.Remove(file))
		require.NoError(t, r.ApplyAddOns(r.ctx))
		_, problems := r.Look()
		require.Len(t, problems, 1)
		assert.Equal(t, file, problems[0].Path)
		assert.NotEmpty(t, r.object(shop()))
	})
	onNode(t, "a wrong digest holds up no other", func(t *testing.T, r *rig) {
		digest := fmt.Sprintf("%X", sha256.Sum256([]byte(configMap("signed"))))
		r.settings.Manifests = []actions.ManifestSource{{URL: url + ".old", SHA256: digest}, {URL: url, SHA256: digest}}
		r.publish(url+".old", operator("v1.0.0"))
		r.publish(url, configMap("signed"))
		require.ErrorContains(t, r.ApplyAddOns(r.ctx), "its SHA-256 checksum is")
		assert.Equal(t, []actions.Ref{shop()}, r.api.Refs())
	})
	onNode(t, "an agent applies none", func(t *testing.T, r *rig) {
		r.settings.Manifests, r.memory.Stage = []actions.ManifestSource{{URL: url, SHA256: "0"}}, actions.StageAgent
		assert.False(t, r.due())
	})
}

// multus has the lines of a release's manifest that matter.
const multus = `apiVersion: apps/v1
kind: DaemonSet
metadata: {name: kube-multus-ds, namespace: kube-system}
spec:
  template:
    spec:
      containers:
      - image: ghcr.io/k8snetworkplumbingwg/multus-cni:snapshot
        args:
        - "--multus-conf-file=auto"
        - "--cni-conf-dir=/host/etc/cni/net.d"
      volumes:
        - hostPath:
            path: /etc/cni/net.d
        - hostPath:
            path: /opt/cni/bin
`

func TestFitMultus(t *testing.T) {
	const configs = "/var/lib/rancher/k3s/agent/etc/cni/net.d"
	const want = `{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: kube-multus-ds, namespace: kube-system}, spec: {template: {spec: {
		containers: [{image: "ghcr.io/k8snetworkplumbingwg/multus-cni:v4.2.2", args: [
			--multus-conf-file=auto, --multus-kubeconfig-file-host=` + configs + `/multus.d/multus.kubeconfig, --cni-conf-dir=/host/etc/cni/net.d]}],
		volumes: [{hostPath: {path: ` + configs + `}}, {hostPath: {path: /var/lib/rancher/k3s/data/cni}}]}}}}`
	for name, text := range map[string]string{
		"snapshot": multus, "stable": strings.Replace(multus, "snapshot", "stable", 1), "CRLF": strings.ReplaceAll(multus, "\n", "\r\n"),
		"a comment quotes the flag": "# Change the line\n  # - \"--multus-conf-file=auto\"\n" + multus,
	} {
		fitted, err := fitMultus([]byte(text), "v4.2.2")
		require.NoError(t, err, name)
		assert.YAMLEq(t, want, string(fitted), name)
	}
	for _, missing := range []string{"--multus-conf-file=auto", "path: /etc/cni/net.d"} {
		_, err := fitMultus([]byte(strings.Replace(multus, missing, "other", 1)), "v4.2.2")
		assert.ErrorContains(t, err, "not laid out as", missing)
	}
}

func TestApplyAddOns_MultusMaySkipAMinor(t *testing.T) {
	onNode(t, "v4.0 to v4.2", func(t *testing.T, r *rig) {
		r.settings.AddOns.Multus = true
		for _, version := range []string{"v4.0.2", "v4.2.2"} {
			r.settings.Versions.Multus = version
			r.publish(r.settings.URLs.Multus+"/"+version+"/deployments/multus-daemonset.yml", multus)
			require.NoError(t, r.ApplyAddOns(r.ctx))
			assert.Contains(t, r.object(actions.Ref{Kind: kube.DaemonSet, Namespace: "kube-system", Name: "kube-multus-ds"}), "multus-cni:"+version)
		}
	})
}
