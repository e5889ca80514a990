package ignition_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"github.com/nodefsm/nodefsm/actions/ignition"
)

const etc = "/etc/rancher/rke2/"

// clusterNode is a node of testdata/cluster.yaml, after replacements in it and in its secrets.
func clusterNode(t *testing.T, role ignition.Role, replacements ...string) ignition.Node {
	t.Helper()
	text := strings.NewReplacer(replacements...).Replace(sample(t, "cluster.yaml") + "---\n" + sample(t, "secrets.yaml"))
	spec, warnings, err := ignition.Select(ignition.Choice{Role: role}, ignition.Manifest{Text: []byte(text)})
	require.NoError(t, err)
	require.Empty(t, warnings)
	return ignition.Node{Role: role, Spec: spec}
}

// sameYAML compares by YAML 1.1, which RKE2 reads, and where a bare no is false.
func sameYAML(t *testing.T, want, got string) {
	t.Helper()
	wanted, err := yaml.YAMLToJSONStrict([]byte(want))
	require.NoError(t, err)
	actual, err := yaml.YAMLToJSONStrict([]byte(got))
	require.NoError(t, err)
	assert.JSONEq(t, string(wanted), string(actual))
}

func TestConfig_EveryAgentSetting(t *testing.T) {
	config, warnings := generate(t, clusterNode(t, ignition.Worker))
	assert.Empty(t, warnings)
	sameYAML(t, `
server: https://api.example.com:9345
token: s3cret
cloud-provider-name: external
cloud-provider-config: /etc/rancher/rke2/cloud-provider-config
container-runtime-endpoint: /run/crio.sock
data-dir: /var/rke2
image-credential-provider-bin-dir: /opt/providers
image-credential-provider-config: /etc/rancher/rke2/credential-config.yaml
kube-proxy-arg: [proxy-mode=ipvs]
kube-proxy-extra-env: [A=b]
kube-proxy-extra-mount: ["/c:/d"]
kube-proxy-image: proxy:1
kubelet-arg: [max-pods=200]
kubelet-path: /opt/kubelet
lb-server-port: 7444
node-label: [zone=a]
node-taint: ["gpu=yes:NoSchedule"]
pod-security-admission-config-file: /etc/psa.yaml
profile: cis
protect-kernel-defaults: true
resolv-conf: /etc/rancher/rke2/resolv.conf
runtime-image: runtime:1
selinux: true
snapshotter: native
system-default-registry: mirror.example.com:5000`, content(t, config, etc+"config.yaml"))
	sameYAML(t, `
mirrors:
  docker.io: {endpoint: ["https://mirror.example.com:5000"], rewrite: {"^(.*)": "hub/${1}"}}
configs:
  mirror.example.com:5000:
    auth: {username: ops, password: "${NOT_A_VARIABLE}"}
    tls:
      ca_file: /etc/rancher/rke2/tls/mirror.example.com_5000/ca.crt
      cert_file: /etc/rancher/rke2/tls/mirror.example.com_5000/tls.crt
      key_file: /etc/rancher/rke2/tls/mirror.example.com_5000/tls.key
  other.example.com: {auth: {identity_token: abc}, tls: {insecure_skip_verify: true}}`, content(t, config, etc+"registries.yaml"))
	for path, want := range map[string]string{
		etc + "cloud-provider-config":              "[Global]",
		etc + "resolv.conf":                        "nameserver 192.0.2.53",
		etc + "credential-config.yaml":             "kind: CredentialProviderConfig",
		etc + "tls/mirror.example.com_5000/ca.crt": "CA",
		"/etc/from-secret":                         "${NOT_A_VARIABLE}",
		"/etc/from-map":                            "nameserver 192.0.2.53",
	} {
		assert.Equal(t, want, content(t, config, path))
	}
	assert.Subset(t, listing(config), []string{etc + "registries.yaml 640 true", etc + "tls/mirror.example.com_5000/tls.key 600 true"})
	assert.Contains(t, content(t, config, script), "INSTALL_RKE2_VERSION='v1.33.6+rke2r1' INSTALL_RKE2_TYPE=agent")
}

func TestConfig_EveryServerSetting(t *testing.T) {
	const shared = `
token: s3cret
advertise-address: 192.0.2.1
audit-policy-file: /etc/rancher/rke2/audit-policy.yaml
bind-address: 192.0.2.2
cloud-controller-manager-extra-env: [A=b]
cloud-controller-manager-extra-mount: ["/c:/d"]
cloud-provider-config: /etc/rancher/rke2/cloud-provider-config
cloud-provider-name: external
cluster-cidr: 10.42.0.0/16,fd00:42::/56
cluster-dns: 10.43.0.53
cluster-domain: site.local
cni: [multus, cilium]
datastore-cafile: /etc/rancher/rke2/datastore-ca.crt
datastore-certfile: /etc/rancher/rke2/datastore-cert.crt
datastore-endpoint: postgres://db
datastore-keyfile: /etc/rancher/rke2/datastore-key.crt
disable: [rke2-ingress-nginx]
disable-cloud-controller: true
disable-kube-proxy: true
disable-scheduler: true
embedded-registry: true
etcd-arg: [--v=4]
etcd-disable-snapshots: false
etcd-expose-metrics: true
etcd-s3: true
etcd-s3-access-key: "0123"
etcd-s3-bucket: etcd
etcd-s3-endpoint: s3.example.com
etcd-s3-endpoint-ca: /etc/rancher/rke2/etcd-s3-ca.crt
etcd-s3-folder: "no"
etcd-s3-region: north
etcd-s3-secret-key: "a: #b"
etcd-s3-skip-ssl-verify: true
etcd-snapshot-dir: /var/snapshots
etcd-snapshot-name: site
etcd-snapshot-retention: "10"
etcd-snapshot-schedule-cron: "*/15 * * * *"
kube-apiserver-arg: [--v=1]
kube-apiserver-extra-env: [A=2, Z=1]
kube-apiserver-image: api:1
kube-controller-manager-arg: [--v=2]
kube-scheduler-arg: [--v=3]
secrets-encryption-provider: secretbox
service-cidr: 10.43.0.0/16
service-node-port-range: 30000-31000
tls-san: [vip.example.com, api.example.com]
`
	for role, own := range map[ignition.Role]string{ignition.Init: "", ignition.Server: "server: https://api.example.com:9345"} {
		config, warnings := generate(t, clusterNode(t, role))
		assert.Empty(t, warnings)
		sameYAML(t, shared+own, content(t, config, etc+"config.yaml"))
		for path, want := range map[string]string{
			etc + "audit-policy.yaml":                       "kind: Policy",
			etc + "etcd-s3-ca.crt":                          "store's CA",
			etc + "datastore-key.crt":                       "key",
			"/var/lib/rancher/rke2/server/manifests/b.yaml": "second",
		} {
			assert.Equal(t, want, content(t, config, path))
		}
		key := find(t, config, "/var/lib/rancher/rke2/server/cred/encryption-config.json")
		assert.Equal(t, 0o400, *key.Mode)
		sameYAML(t, `
{kind: EncryptionConfiguration, apiVersion: apiserver.config.k8s.io/v1, resources: [{resources: [secrets], providers: [
  {secretbox: {keys: [{name: enckey, secret: MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY=}]}}, {identity: {}}]}]}`, decode(t, key.Contents))
		assert.Contains(t, content(t, config, script), "INSTALL_RKE2_VERSION='v1.34.2+rke2r1' sh -s - server")
	}
}

func TestConfig_Variations(t *testing.T) {
	const replicas = "replicas: 3"
	for _, c := range []struct{ from, to, has, lacks, warning string }{
		{from: replicas, to: "registrationMethod: address\n  registrationAddress: fd00::1", has: "server: https://[fd00::1]:9345"},
		{from: replicas, to: "registrationMethod: internal-first", lacks: "\nserver:", warning: "has no server"},
		{from: "cni: cilium", has: "cni:\n  - multus\n  - canal\n"},
		{from: "enforceSslVerify: false", lacks: "skip-ssl-verify", warning: "certificate is verified"},
		{from: "site-token, namespace: edge", to: "other", lacks: "token:", warning: "has no token"},
		{from: "--v=1", to: `"id={{ ds.meta_data.uuid }}"`, warning: "kube-apiserver-arg: has a {{ ... }} for cloud-init"},
	} {
		config, warnings := generate(t, clusterNode(t, ignition.Server, c.from, c.to))
		assert.Contains(t, content(t, config, etc+"config.yaml"), c.has)
		if c.lacks != "" {
			assert.NotContains(t, content(t, config, etc+"config.yaml"), c.lacks)
		}
		assert.Contains(t, strings.Join(warnings, "\n"), c.warning)
	}
}

func TestConfig_FilesFollowTheDataDirectory(t *testing.T) {
	n := clusterNode(t, ignition.Init, "replicas: 3", "agentConfig: {dataDir: /data/}")
	n.Authorities = placeholders()
	config, _ := generate(t, n)
	assert.Subset(t, listing(config), []string{
		"/data/server/tls/server-ca.key 600 true", "/data/server/manifests/a.yaml 644 true", "/data/server/cred/encryption-config.json 400 true",
	})
}

func TestConfig_JoinedWithTheUsersFile(t *testing.T) {
	spec := parse(t, `
kind: RKE2ControlPlane
spec:
  serverConfig: {cni: calico, tlsSan: [a, b], clusterDomain: site.local}
  agentConfig: {snapshotter: native, nodeLabels: [x=1], kubelet: {extraArgs: [v=1]}}`)
	for _, own := range []string{
		"---\ntoken: 0123 # kept\ncni: none\ntls-san: &names [b, c]\nother: *names\nkubelet-arg: v=2\nsnapshotter: zfs\nnode-label:\n",
		`{"token": 0123, "cni": "none", "tls-san": ["b", "c"], "other": ["b", "c"], "kubelet-arg": "v=2", "snapshotter": "zfs"}`,
	} {
		config, warnings := generate(t, ignition.Node{Version: "v1", Spec: spec, Config: []byte(own)})
		// Units at first boot append to the file, as SUSE Edge's does for the node's name.
		sameYAML(t, `{token: 0123, cni: none, tls-san: [a, b, c], other: [b, c], kubelet-arg: [v=1, v=2], snapshotter: zfs,
  node-label: [x=1], cluster-domain: site.local, node-name: one}`, content(t, config, etc+"config.yaml")+"node-name: one\n")
		assert.Equal(t, []string{
			"RKE2 config file: its snapshotter takes the place of the manifest's", "RKE2 config file: its cni takes the place of the manifest's",
		}, warnings)
	}
}

func TestConfig_TextStaysText(t *testing.T) {
	for _, text := range []string{"\ta\n", "\n a", " a\nb", "admin\n", "on", "1:30", "~", "<<", "0o7", "1e3", "a: #b", "- a", "*a", "é\r"} {
		n := newNode(ignition.Worker)
		n.Spec.AgentConfig = ignition.AgentConfig{Snapshotter: text, Kubelet: ignition.Process{ExtraArgs: []string{text}}}
		login := ignition.Reference{Name: "login"}
		n.Spec.PrivateRegistriesConfig.Configs = map[string]ignition.Registry{"r": {AuthSecret: login}}
		n.Spec.Objects = []ignition.Object{{Kind: "Secret", Reference: login, StringData: map[string]string{"username": "u", "password": text}}}
		config, _ := generate(t, n)
		sameYAML(t, fmt.Sprintf("%ssnapshotter: %q\nkubelet-arg: [%[2]q]", rke2Config, text), content(t, config, etc+"config.yaml"))
		sameYAML(t, fmt.Sprintf("configs: {r: {auth: {username: u, password: %q}}}", text), content(t, config, etc+"registries.yaml"))
	}
}

func TestConfig_Refused(t *testing.T) {
	for _, c := range []struct {
		role           ignition.Role
		from, to, want string
	}{
		{ignition.Init, "metadata: {name: audit}", "metadata: {name: audit, namespace: b}", `auditPolicySecret: Secret "edge/audit" is not in the input`},
		{ignition.Init, "name: unused", "name: audit", `Secret "audit" is in the input 2 times`},
		{ignition.Init, "auditPolicySecret: {name: audit}", "auditPolicySecret: {name: unused}", "data: want a mapping"},
		{ignition.Init, "key.pem", "tls.key", `Secret "database" has no key key.pem`},
		{ignition.Init, "encryptionKey: 0123", "encryptionKey: s3cret", "encryptionKey has 34 bytes"},
		{ignition.Init, "provider: secretbox", "provider: rot13", `provider "rot13"`},
		{ignition.Init, "[scheduler,", "[etcd,", `kubernetesComponents "etcd"`},
		{ignition.Init, "cni: cilium", "cni: weave", `cni "weave"`},
		{ignition.Init, "b.yaml", "../b.yaml", "want a file name"},
		{ignition.Init, "czNjcmV0", "s3cret!", "token (its Secret's value): illegal base64"},
		{ignition.Init, "v1.34.2+rke2r1", "v1.34.2", "want an RKE2 release"},
		{ignition.Worker, "identity-token", "token", `Secret "identity" has no key username`},
		{ignition.Worker, "tlsConfigSecret: {name: mirror}", "tlsConfigSecret: {name: audit}", "has no key ca.crt"},
		{ignition.Worker, "{secret: {name: login, key: password}}", "{}", "want either secret or configMap"},
		{ignition.Worker, "format: ignition", "format: cloud-config\n        additionalUserData: {config: 'users: []'}", "is for cloud-init"},
	} {
		_, _, err := ignition.Generate(clusterNode(t, c.role, c.from, c.to))
		require.ErrorContains(t, err, c.want)
		assert.NotContains(t, err.Error(), "s3cret")
	}
}

func TestRegistration_ThatCannotWorkIsRefused(t *testing.T) {
	for spec, want := range map[string]string{
		"registrationMethod: address, registrationAddress: 'lb:9345'":    `registrationAddress "lb:9345": want a host name or an address`,
		"registrationMethod: address, registrationAddress: 'https://lb'": `registrationAddress "https://lb": want a host name or an address`,
		"registrationMethod: Address, registrationAddress: lb":           `registrationMethod "Address": want address,`,
	} {
		_, _, err := ignition.Generate(ignition.Node{Role: ignition.Server, Spec: parse(t, "kind: RKE2ControlPlane\nspec: {"+spec+"}")})
		assert.ErrorContains(t, err, want)
	}
}

func TestErrors_QuoteNoValueThatYAMLMisreads(t *testing.T) {
	_, _, inManifest := ignition.ParseSpec([]byte("kind: Secret\nstringData:\n  password: *hunter2"))
	n := newNode(ignition.Worker)
	n.Config = []byte("server: a\n\ntoken: *hunter2")
	_, _, inConfig := ignition.Generate(n)
	n = newNode(ignition.Worker)
	n.Spec.AgentConfig.AdditionalUserData.Config = "storage:\n  luks:\n  - key_file: hunter2"
	_, _, inButane := ignition.Generate(n)
	for _, err := range []error{inManifest, inConfig, inButane} {
		require.ErrorContains(t, err, "line 3: ")
		assert.NotContains(t, err.Error(), "hunter2")
	}
}
