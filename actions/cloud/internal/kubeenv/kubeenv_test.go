package kubeenv_test

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/util/keyutil"

	"github.com/nodefsm/nodefsm/actions/cloud/internal/kubeenv"
	"github.com/nodefsm/nodefsm/actions/internal/pki"
)

// set replaces or adds lines of the form "KEY: value".
func set(text string, lines ...string) string {
	for _, line := range lines {
		key, _, _ := strings.Cut(line, ":")
		text = regexp.MustCompile(`(?m)^`+regexp.QuoteMeta(key)+`:.*\n`).ReplaceAllString(text, "") + line + "\n"
	}
	return text
}

func pair(t testing.TB, certificateKey, keyKey string) []string {
	p, err := pki.NewAuthority("test", time.Now(), time.Hour)
	require.NoError(t, err)
	return []string{
		certificateKey + ": " + base64.StdEncoding.EncodeToString(p.Certificate),
		keyKey + ": " + base64.StdEncoding.EncodeToString(p.Key),
	}
}

// sample returns a sample with a real pair in place of its placeholders.
func sample(t testing.TB, name string) string {
	content, err := os.ReadFile("testdata/" + name)
	require.NoError(t, err)
	return set(string(content), pair(t, "KUBELET_CERT", "KUBELET_KEY")...)
}

func server(t testing.TB) string {
	return set(sample(t, "node-1.34.yaml"), append(pair(t, "CA_CERT", "CA_KEY"), "KUBERNETES_MASTER: true")...)
}

func parse(t *testing.T, text string) *kubeenv.Env {
	t.Helper()
	env, err := kubeenv.Parse(kubeenv.Attributes{KubeEnv: text})
	require.NoError(t, err)
	env.Attributes = kubeenv.Attributes{}
	return env
}

func TestParse_Samples(t *testing.T) {
	env := parse(t, sample(t, "node-1.34.yaml"))
	assert.Nil(t, env.Server)
	assert.Equal(t, "demo-master.example.com:443", fmt.Sprint(env.APIHost, ":", env.APIPort))
	assert.Len(t, env.Release.Hash, 128)
	assert.Equal(t, netip.MustParsePrefix("10.64.0.0/14"), env.PodRange)
	assert.Equal(t, "/run/containerd/containerd.sock", env.RuntimeSocket)
	assert.Equal(t, map[string]string{"example.com/pool": "general"}, env.Kubelet.Labels)
	assert.Len(t, env.Kubelet.Args, 5)
	assert.Equal(t, kubeenv.Proxy{Token: "placeholder-token"}, env.Proxy)

	env = parse(t, sample(t, "node-legacy.yaml"))
	assert.Len(t, env.Release.Hash, 40)
	assert.Equal(t, map[string]string{"example.com/pool": "batch", "example.com/disk": "ssd"}, env.Kubelet.Labels)
	assert.Equal(t, []string{"example.com/batch=true:NoSchedule"}, env.Kubelet.Taints)
	assert.Equal(t, []string{"memory.available<250Mi", "nodefs.available<10%"}, env.Kubelet.Eviction)
	assert.True(t, env.Proxy.DaemonSet)
}

func TestParse_ScalarsAreTheirLiteralText(t *testing.T) {
	env := parse(t, set(sample(t, "node-1.34.yaml"),
		"SERVER_BINARY_TAR_HASH: "+strings.Repeat("01", 20), "KUBE_PROXY_TOKEN: 1.10", "DNS_DOMAIN:", "KUBE_PROXY_DAEMONSET: true",
		`KUBELET_ARGS: '--a="b c" --d=''$(id);&'' --hostname-override Node-7'`, "SERVER_BINARY_TAR_URL: 'https://a/x, https://b/y'"))
	assert.Equal(t, kubeenv.Archive{Name: "SERVER_BINARY_TAR", URLs: []string{"https://a/x", "https://b/y"}, Hash: strings.Repeat("01", 20)}, env.Release)
	assert.Equal(t, kubeenv.Proxy{DaemonSet: true, Token: "1.10"}, env.Proxy)
	assert.Equal(t, "cluster.local", env.DNSDomain)
	assert.Equal(t, []string{"--a=b c", "--d=$(id);&", "--hostname-override", "Node-7"}, env.Kubelet.Args)
	assert.Equal(t, "node-7", env.Kubelet.Name)
}

func TestParse_AsPeopleSaveIt(t *testing.T) {
	clean := sample(t, "node-legacy.yaml")
	for _, text := range []string{
		"\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"),
		"---\n" + strings.ReplaceAll(clean, "\n", "  # note\n\n") + "---\n",
		clean + "DNS_DOMAIN: cluster.local\n",
	} {
		assert.Equal(t, parse(t, clean), parse(t, text))
	}
}

func TestParse_BundleOverridesTheAuthority(t *testing.T) {
	older := set(sample(t, "node-1.34.yaml"), pair(t, "KUBELET_CA_CERT", "X")...)
	newer := set(older, pair(t, "CA_CERT_BUNDLE", "Y")...)
	assert.NotEqual(t, parse(t, older).CA, parse(t, older).Trusted)
	assert.NotEqual(t, parse(t, older).Trusted, parse(t, newer).Trusted)
}

func TestParse_FurtherAttributes(t *testing.T) {
	a := kubeenv.Attributes{KubeletConfig: "maxPods: 32\n"}
	a.KubeEnv = regexp.MustCompile(`(?m)^CA_KEY.*\n`).ReplaceAllStringFunc(set(server(t), "NUM_NODES: 51"), func(line string) string {
		a.MasterCerts = line
		return ""
	})
	env, err := kubeenv.Parse(a)
	require.NoError(t, err)
	assert.NotEmpty(t, env.Server.CAKey)
	assert.True(t, env.Server.Etcd.ForEvents)
	assert.Equal(t, "/dev/disk/by-id/google-master-pd", env.Server.StateDisk)
	assert.JSONEq(t, "32", string(env.Kubelet.Config["maxPods"]))

	a.KubeletConfig = "- a"
	_, err = kubeenv.Parse(a)
	assert.ErrorContains(t, err, "kubelet-config: line 1")
}

func TestParse_BadInputIsNamedAndNoSecretQuoted(t *testing.T) {
	worker, server := sample(t, "node-1.34.yaml"), server(t)
	for want, text := range map[string]string{
		"is empty":                             "# nothing",
		"larger than the limit":                worker + strings.Repeat("#", kubeenv.Limit),
		"line 1: want a mapping":               "KUBE_PROXY_TOKEN=s3cret",
		"a key is made of":                     worker + "$(reboot): x\n",
		"X: want text in quotes":               worker + "X: [a]\n",
		"DNS_DOMAIN is set again":              worker + "DNS_DOMAIN: other\n",
		"node_labels: write it as NODE_LABELS": worker + "node_labels: a=b\n",
		`KUBERNETES_MASTER: "True" is not`:     set(worker, "KUBERNETES_MASTER: True"),
		"KUBERNETES_MASTER_NAME: not set":      set(worker, "KUBERNETES_MASTER_NAME: ''"),
		"99999 is not a port":                  set(worker, "KUBERNETES_MASTER_NAME: 'a:99999'"),
		"mirror 2 is not":                      set(worker, "SERVER_BINARY_TAR_URL: https://a/x,https://u:s3cret@b/x"),
		"SERVER_BINARY_TAR_URL: not set":       set(worker, "SERVER_BINARY_TAR_URL: ','"),
		"SERVER_BINARY_TAR_HASH":               set(worker, "SERVER_BINARY_TAR_HASH: abc"),
		"KUBELET_KEY: not the base64":          set(worker, "KUBELET_KEY: s3cret"),
		"private key does not match":           set(worker, pair(t, "X", "KUBELET_KEY")...),
		"CA_CERT: does not start":              set(worker, pair(t, "X", "CA_CERT")...),
		"KUBE_PROXY_TOKEN: a token":            set(worker, `KUBE_PROXY_TOKEN: "s3cret\nx,admin"`),
		"kube-proxy needs it":                  set(worker, "KUBE_PROXY_TOKEN:"),
		`"a b=c" is not a label`:               set(worker, "NODE_LABELS: a b=c"),
		"NODE_TAINTS":                          set(worker, "NODE_TAINTS: a=b"),
		"KUBELET_ARGS":                         set(worker, `KUBELET_ARGS: --a="b`),
		"is not an IPv4 range":                 set(worker, "CLUSTER_IP_RANGE: 10.64.0.0"),
		"EC PRIVATE KEY format":                set(server, pair(t, "X", "SERVICEACCOUNT_KEY")...),
		"no-break":                             set(worker, "KUBELET_ARGS: --a\u00a0--b"),
		"CA_KEY: not set":                      set(server, "CA_KEY:"),
		"ENABLE_CLUSTER_DNS needs it":          set(server, "ENABLE_CLUSTER_DNS: true"),
		"is the same as KUBE_PROXY_TOKEN":      set(server, "KUBE_BEARER_TOKEN: s3cret", "KUBE_PROXY_TOKEN: s3cret"),
	} {
		_, err := kubeenv.Parse(kubeenv.Attributes{KubeEnv: text})
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "s3cret")
	}
}

func TestCanBecome(t *testing.T) {
	text := server(t)
	old := parse(t, text)
	key, err := keyutil.MakeEllipticPrivateKeyPEM()
	require.NoError(t, err)
	assert.NoError(t, old.CanBecome(parse(t, set(text, "NODE_LABELS: a=b", "SERVER_BINARY_TAR_HASH:"))))
	for want, lines := range map[string][]string{
		"KUBERNETES_MASTER":        {"KUBERNETES_MASTER: false"},
		"STATE_DISK":               {"STATE_DISK: none"},
		"SERVICE_CLUSTER_IP_RANGE": {"SERVICE_CLUSTER_IP_RANGE: 10.1.0.0/16"},
		"CA_KEY":                   pair(t, "CA_CERT", "CA_KEY"),
		"SERVICEACCOUNT_KEY":       {"SERVICEACCOUNT_KEY: " + base64.StdEncoding.EncodeToString(key)},
	} {
		assert.ErrorContains(t, old.CanBecome(parse(t, set(text, lines...))), want+" cannot change")
	}
}

// FuzzParse holds that what is accepted has all that the steps take for granted.
func FuzzParse(f *testing.F) {
	f.Add(sample(f, "node-legacy.yaml"), "", "maxPods: 1")
	f.Add(server(f), "NUM_NODES: 3", "")
	f.Fuzz(func(t *testing.T, text, certificates, kubelet string) {
		env, err := kubeenv.Parse(kubeenv.Attributes{KubeEnv: text, MasterCerts: certificates, KubeletConfig: kubelet})
		if err != nil {
			return
		}
		assert.NotEmpty(t, env.APIHost)
		assert.NotEmpty(t, env.Release.URLs)
		assert.NotEmpty(t, env.Trusted)
		assert.True(t, env.Server == nil || env.ServiceRange.IsValid() && env.CA != nil)
	})
}

// A node finds its stored attributes and unpacked releases by these names.
func TestStoredNames(t *testing.T) {
	var a kubeenv.Attributes
	require.NoError(t, json.Unmarshal([]byte(`{"kube-env":"a","kube-master-certs":"b","kubelet-config":"c","k8s-user-startup-script":"d"}`), &a))
	assert.Equal(t, kubeenv.Attributes{KubeEnv: "a", MasterCerts: "b", KubeletConfig: "c", UserScript: "d"}, a)
	assert.Equal(t, "ba7816bf8f01cfea", kubeenv.Archive{URLs: []string{"a", "b"}, Hash: "abc"}.Key())
	assert.Equal(t, "1eb7c54d52831bbf", kubeenv.Archive{URLs: []string{"a", "b"}}.Key())
}
