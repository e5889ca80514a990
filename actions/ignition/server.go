package ignition

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"path"
	"strings"
)

// ControlPlane is what an RKE2ControlPlane's spec has beyond an RKE2Config's. A
// worker takes from it only the cloud provider and where to register.
type ControlPlane struct {
	Version                     string       `json:"version"`
	ServerConfig                ServerConfig `json:"serverConfig"`
	ManifestsConfigMapReference Reference    `json:"manifestsConfigMapReference"`
	RegistrationMethod          string       `json:"registrationMethod"`
	RegistrationAddress         string       `json:"registrationAddress"`
}

// ServerConfig becomes the settings of RKE2's servers.
type ServerConfig struct {
	AdvertiseAddress        string            `json:"advertiseAddress"`
	AuditPolicySecret       Reference         `json:"auditPolicySecret"`
	BindAddress             string            `json:"bindAddress"`
	CloudControllerManager  Pod               `json:"cloudControllerManager"`
	CloudProviderConfigMap  Reference         `json:"cloudProviderConfigMap"`
	CloudProviderName       string            `json:"cloudProviderName"`
	ClusterDNS              string            `json:"clusterDNS"`
	ClusterDomain           string            `json:"clusterDomain"`
	CNI                     string            `json:"cni"`
	CNIMultusEnable         bool              `json:"cniMultusEnable"`
	DisableComponents       DisableComponents `json:"disableComponents"`
	EmbeddedRegistry        bool              `json:"embeddedRegistry"`
	Etcd                    Etcd              `json:"etcd"`
	ExternalDatastoreSecret Reference         `json:"externalDatastoreSecret"`
	KubeAPIServer           Component         `json:"kubeAPIServer"`
	KubeControllerManager   Component         `json:"kubeControllerManager"`
	KubeScheduler           Component         `json:"kubeScheduler"`
	SecretsEncryption       SecretsEncryption `json:"secretsEncryption"`
	ServiceNodePortRange    string            `json:"serviceNodePortRange"`
	TLSSan                  []string          `json:"tlsSan"`
}

// DisableComponents names what RKE2 is not to run.
type DisableComponents struct {
	// KubernetesComponents are among scheduler, kubeProxy and cloudController.
	KubernetesComponents []string `json:"kubernetesComponents"`
	// PluginComponents are RKE2's charts, such as rke2-ingress-nginx.
	PluginComponents []string `json:"pluginComponents"`
}

// SecretsEncryption chooses how Secrets are encrypted at rest.
type SecretsEncryption struct {
	// Provider is aescbc, which is the default, or secretbox.
	Provider string `json:"provider"`
	// EncryptionKeySecret holds the key's bytes as encryptionKey. Without it RKE2 makes a key.
	EncryptionKeySecret Reference `json:"encryptionKeySecret"`
}

// server makes the settings and files that workers do not have.
func (d *draft) server() {
	s, cluster := d.Spec.ControlPlane.ServerConfig, d.Spec.Cluster
	d.set("advertise-address", s.AdvertiseAddress)
	d.set("bind-address", s.BindAddress)
	d.set("cluster-cidr", strings.Join(cluster.Pods, ","))
	d.set("service-cidr", strings.Join(cluster.Services, ","))
	d.set("cluster-dns", s.ClusterDNS)
	d.set("cluster-domain", s.ClusterDomain)
	d.set("service-node-port-range", s.ServiceNodePortRange)
	d.setFlag("embedded-registry", s.EmbeddedRegistry)
	d.setList("tls-san", s.TLSSan)
	if cluster.Endpoint != "" {
		d.setList("tls-san", []string{cluster.Endpoint})
	}
	d.component("kube-apiserver", s.KubeAPIServer)
	d.component("kube-controller-manager", s.KubeControllerManager)
	d.component("kube-scheduler", s.KubeScheduler)
	d.pod("cloud-controller-manager", s.CloudControllerManager)
	audit := d.object("serverConfig.auditPolicySecret", secret, s.AuditPolicySecret)
	d.attach("audit-policy-file", "audit-policy.yaml", 0o644, audit, "audit-policy.yaml")

	d.network(s)
	d.disable(s.DisableComponents)
	d.etcd(s.Etcd)
	d.datastore(d.object("serverConfig.externalDatastoreSecret", secret, s.ExternalDatastoreSecret))
	d.encryption(s.SecretsEncryption)

	manifests := d.object("manifestsConfigMapReference", configMap, d.Spec.ControlPlane.ManifestsConfigMapReference)
	for _, name := range manifests.keys() {
		d.derive(path.Join(d.dataDir(), "server/manifests", name), 0o644, func() string { return manifests.need(name) })
	}
}

func (d *draft) network(s ServerConfig) {
	d.want("serverConfig.cni", s.CNI, `none|calico|canal|cilium|flannel|`, "none, calico, canal, cilium or flannel")
	var plugins []string
	if s.CNIMultusEnable {
		plugins = []string{"multus", cmp.Or(s.CNI, "canal")}
	} else if s.CNI != "" {
		plugins = []string{s.CNI}
	}
	if len(plugins) > 0 {
		// Unlike other lists, this one cannot be joined with the user's.
		d.put("cni", sequence(plugins))
	}
}

func (d *draft) disable(c DisableComponents) {
	d.setList("disable", c.PluginComponents)
	settings := map[string]string{
		"scheduler": "disable-scheduler", "kubeProxy": "disable-kube-proxy", "cloudController": "disable-cloud-controller",
	}
	for _, name := range c.KubernetesComponents {
		if d.want("serverConfig.disableComponents.kubernetesComponents", name, `scheduler|kubeProxy|cloudController`,
			"scheduler, kubeProxy or cloudController") {
			d.setFlag(settings[name], true)
		}
	}
}

const encryptionConfig = `{"kind":"EncryptionConfiguration","apiVersion":"apiserver.config.k8s.io/v1","resources":[` +
	`{"resources":["secrets"],"providers":[{%q:{"keys":[{"name":"enckey","secret":%q}]}},{"identity":{}}]}]}`

func (d *draft) encryption(e SecretsEncryption) {
	const field, setting = "serverConfig.secretsEncryption", "secrets-encryption-provider"
	d.want(field+".provider", e.Provider, `aescbc|secretbox|`, "aescbc or secretbox")
	d.set(setting, e.Provider)
	source := d.object(field+".encryptionKeySecret", secret, e.EncryptionKeySecret)
	if !source.named() {
		return
	}
	provider := cmp.Or(d.own.text(setting), e.Provider, "aescbc")
	d.derive(path.Join(d.dataDir(), "server/cred/encryption-config.json"), 0o400, func() string {
		key := source.need("encryptionKey")
		size := len(key)
		if fits := size == 32 || provider == "aescbc" && (size == 16 || size == 24); !fits && size > 0 && !variable().MatchString(key) {
			d.failf("%s: encryptionKey has %d bytes, which %s cannot use; give 32 bytes, not their base64 or hex", source.field, size, provider)
		}
		return fmt.Sprintf(encryptionConfig, provider, base64.StdEncoding.EncodeToString([]byte(key)))
	})
}
