package kubeenv_test

import (
	"encoding/json"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions/cloud/internal/kubeenv"
)

// stock returns files that kube-up has written, with real pairs in place of their placeholders.
func stock(t *testing.T) (server, worker kubeenv.Attributes) {
	read := func(name string) string {
		content, err := os.ReadFile("testdata/stock-1.34/" + name)
		require.NoError(t, err)
		return string(content)
	}
	authority, kubelet := pair(t, "CA_CERT", "CA_KEY"), pair(t, "KUBELET_CERT", "KUBELET_KEY")
	server.KubeEnv = set(read("server.yaml"), slices.Concat(authority[:1], kubelet, pair(t, "MASTER_CERT", "MASTER_KEY"), []string{"KUBE_BEARER_TOKEN: admin"})...)
	server.MasterCerts = set(read("kube-master-certs.yaml"), authority[1])
	worker.KubeEnv = set(read("worker.yaml"), append(kubelet, authority[0])...)
	return server, worker
}

func TestStock_EveryKeyIsAccountedFor(t *testing.T) {
	server, worker := stock(t)
	for _, c := range []struct {
		attributes kubeenv.Attributes
		named      string
	}{
		{worker, "REQUIRE_METADATA_KUBELET_CONFIG_FILE ENABLE_IP_ALIASES"},
		{server, `REQUIRE_METADATA_KUBELET_CONFIG_FILE ENABLE_IP_ALIASES RUN_CONTROLLERS CLOUD_PROVIDER_FLAG ENABLE_L7_LOADBALANCING
			ENABLE_CLUSTER_LOGGING ENABLE_NODE_LOGGING EGRESS_VIA_KONNECTIVITY PREPARE_KONNECTIVITY_SERVICE RUN_KONNECTIVITY_PODS`},
	} {
		env, err := kubeenv.Parse(c.attributes)
		require.NoError(t, err)
		subjects := func(sentences []string) (keys []string) {
			for _, sentence := range sentences {
				list, _, _ := strings.Cut(sentence, ":")
				keys = append(keys, strings.Split(list, ", ")...)
			}
			return keys
		}
		var set []string
		for _, line := range regexp.MustCompile(`(?m)^(\w+): +([^'|\s]|'[^'])`).FindAllStringSubmatch(c.attributes.KubeEnv+c.attributes.MasterCerts, -1) {
			set = append(set, line[1])
		}
		assert.ElementsMatch(t, strings.Fields(c.named), subjects(env.Keys.NotInEffect))
		assert.ElementsMatch(t, set, slices.Concat(env.Keys.InEffect, subjects(env.Keys.NeedNone), subjects(env.Keys.NotInEffect)))
	}
}

func TestStock_ServerWithoutItsCertificatesIsToldOfThem(t *testing.T) {
	server, _ := stock(t)
	_, err := kubeenv.Parse(kubeenv.Attributes{KubeEnv: server.KubeEnv})
	assert.ErrorContains(t, err, "kube-master-certs")
}

func TestStock_AnAliasRangeLeavesRangesToTheCloud(t *testing.T) {
	server, _ := stock(t)
	server.AliasRange = "10.64.3.0/24"
	env, err := kubeenv.Parse(server)
	require.NoError(t, err)
	assert.Equal(t, "10.64.3.0/24", env.AliasRange.String())
	assert.Subset(t, env.Server.Controller.Args, []string{"--allocate-node-cidrs=false", "--controllers=*,-node-ipam-controller"})
	assert.Subset(t, env.Keys.InEffect, []string{"ENABLE_IP_ALIASES", "RUN_CONTROLLERS"})
}

func TestSettings_TakeEffect(t *testing.T) {
	base := set(server(t), "KUBE_MANIFESTS_TAR_URL: https://a/m", "ENABLE_CLUSTER_DNS: true")
	for lines, want := range map[string]string{
		"KUBE_PROXY_MODE: ipvs":                                   `"--proxy-mode=ipvs"`,
		"DETECT_LOCAL_MODE: NodeCIDR":                             `"--detect-local-mode=NodeCIDR"`,
		"HAIRPIN_MODE: hairpin-veth":                              `"HairpinMode":"hairpin-veth"`,
		"KUBELET_PORT: 10260":                                     `"Port":10260`,
		"ENABLE_MANIFEST_URL: true\nMANIFEST_URL: http://a/pods":  `"ManifestURL":"http://a/pods"`,
		"SOFTLOCKUP_PANIC: true":                                  `"SoftLockupPanic":true`,
		"KUBE_APISERVER_REQUEST_TIMEOUT_SEC: 90":                  `"--request-timeout=90s"`,
		"STORAGE_MEDIA_TYPE: application/json":                    `"--storage-media-type=application/json"`,
		"TLS_CIPHER_SUITES: TLS_AES_128_GCM_SHA256":               `"--tls-cipher-suites=TLS_AES_128_GCM_SHA256"`,
		"ETCD_VERSION: 3.6.5":                                     `"registry.k8s.io/etcd:3.6.5-0"`,
		"ETCD_QUOTA_BACKEND_BYTES: 8589934592":                    `"--quota-backend-bytes=8589934592"`,
		"ETCD_RUNASUSER: 2006":                                    `"User":{"UID":2006,"GID":2006,"Groups":[2005]}`,
		"NON_MASQUERADE_CIDR: 0.0.0.0/0":                          `"NoMasquerade":["10.0.0.0/8",`,
		"ENABLE_DNS_HORIZONTAL_AUTOSCALER: true":                  `"dns-horizontal-autoscaler"`,
		"CLUSTER_DNS_CORE_DNS: false":                             `"dns/kube-dns"`,
		"ENABLE_NODELOCAL_DNS: true\nLOCAL_DNS_IP: 169.254.20.10": `"dns/nodelocaldns"`,
		"ENABLE_NODE_PROBLEM_DETECTOR: daemonset":                 `"node-problem-detector"`,
		"ENABLE_DEFAULT_STORAGE_CLASS: true":                      `"storage-class/gce"`,
		"NETWORK_POLICY_PROVIDER: calico":                         `"calico-policy-controller"`,
		"NODE_TAINTS: a:NoSchedule\nKUBELET_ARGS: --register-with-taints a=:NoSchedule,b=c:NoExecute": `"Taints":["a:NoSchedule","b=c:NoExecute"]`,
	} {
		env := parse(t, set(base, strings.Split(lines, "\n")...))
		shown, err := json.Marshal(env)
		require.NoError(t, err)
		assert.Contains(t, string(shown), want)
		assert.Empty(t, env.Keys.NotInEffect, lines)
	}
	assert.True(t, parse(t, set(sample(t, "node-1.34.yaml"), "NETWORK_POLICY_PROVIDER: calico")).OwnCNI)
}

func TestSettings_WithoutEffectAreNamed(t *testing.T) {
	for line, want := range map[string]string{
		"NODE_TAINT: a=b:NoSchedule":                "NODE_TAINT: not a key that is known here; did you mean NODE_TAINTS?",
		"KUBE_PORXY_MODE: ipvs":                     "did you mean KUBE_PROXY_MODE?",
		"enable_cluster_ui: true":                   "did you mean ENABLE_CLUSTER_UI?",
		"OUR_OWN: s3cret":                           "OUR_OWN: not a key that is known here",
		"ENABLE_SHIELDED_NODES: false":              "ENABLE_SHIELDED_NODES: not a key",
		"ENABLE_CLUSTER_AUTOSCALER: true":           "needs GCE itself",
		"ENABLE_CLUSTER_AUTOSCALER: Yes":            "needs GCE itself",
		"KUBE_PASSWORD: s3cret":                     "KUBE_PASSWORD: clients use certificates",
		"MANIFEST_URL: http://a/pods":               "only if ENABLE_MANIFEST_URL",
		"ENABLE_NODE_PROBLEM_DETECTOR: standalone":  "use daemonset",
		"ADMISSION_CONTROL: PersistentVolumeLabel":  "PersistentVolumeLabel is left out",
		"KUBELET_ARGS: --network-plugin cni --v=2":  "--network-plugin cni is left out",
		"KUBELET_ARGS: --cloud-provider=gce":        "--cloud-provider=gce is left out",
		"ETCD_IMAGE: 3.6.4-0\nETCD_VERSION: 3.5.21": "the etcd that runs is 3.6.4-0",
		"ETCD_VERSION: 3.1.11":                      "set ETCD_IMAGE for another",
		encryption("{identity: {}}"):                "new writes are not encrypted",
	} {
		named := parse(t, set(server(t), strings.Split(line, "\n")...)).Keys.NotInEffect
		require.Len(t, named, 1, line)
		assert.Contains(t, named[0], want)
		assert.NotContains(t, named[0], "s3cret")
	}
}

func TestSettings_AValueThatIsNotUnderstoodIsNotOff(t *testing.T) {
	for key := range strings.FieldsSeq(`KUBE_PROXY_MODE NETWORK_PROVIDER NETWORK_POLICY_PROVIDER HAIRPIN_MODE ENABLE_IP_ALIASES SOFTLOCKUP_PANIC
		ENABLE_NODE_PROBLEM_DETECTOR ENABLE_DEFAULT_STORAGE_CLASS CLUSTER_DNS_CORE_DNS STORAGE_BACKEND KUBELET_PORT ETCD_RUNASUSER CONTAINER_RUNTIME_NAME`) {
		_, err := kubeenv.Parse(kubeenv.Attributes{KubeEnv: set(server(t), key+": On")})
		assert.ErrorContains(t, err, key+`: "On" is not`)
	}
}
