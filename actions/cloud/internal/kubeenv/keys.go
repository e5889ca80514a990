package kubeenv

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"
)

// Proxy holds kube-proxy's settings.
type Proxy struct {
	// Disabled runs none at all, and DaemonSet none as a static pod.
	Disabled, DaemonSet bool
	Token               string `json:"-"`
	Args                []string
}

// Static reports whether kube-proxy is a static pod.
func (p Proxy) Static() bool { return !p.Disabled && !p.DaemonSet }

// env reads the keys that every node has a use for, and then those of its role.
func (v *values) env(a Attributes) *Env {
	v.require("every node", "KUBERNETES_MASTER_NAME", "SERVER_BINARY_TAR_URL")
	e := &Env{
		Attributes: a,
		Release:    v.archive("SERVER_BINARY_TAR"),
		CA:         v.certificates("CA_CERT"),
		Kubelet:    v.kubelet(a.KubeletConfig),
		Proxy:      v.proxy(),
		RuntimeSocket: strings.TrimPrefix(cmp.Or(
			v.match("CONTAINER_RUNTIME_ENDPOINT", `unix:///[\w./-]+`, "like unix:///run/containerd/containerd.sock"),
			"/run/containerd/containerd.sock"), "unix://"),
		FeatureGates:    v.items("FEATURE_GATES", `\w+=(true|false)`, "Name=true or Name=false"),
		SoftLockupPanic: v.flag("SOFTLOCKUP_PANIC"),
	}
	v.match("CONTAINER_RUNTIME_NAME", "containerd", "containerd")
	v.network(e)
	for _, trusted := range [][]byte{e.CA, v.certificates("KUBELET_CA_CERT"), v.certificates("CA_CERT_BUNDLE")} {
		if trusted != nil {
			e.Trusted = trusted
		}
	}
	if v.flag("KUBERNETES_MASTER") {
		v.server(e)
	} else {
		v.worker(e)
	}
	return e
}

func (v *values) worker(e *Env) {
	if e.Trusted == nil {
		v.require("a worker", "CA_CERT")
	}
	v.require("a worker", "KUBELET_CERT", "KUBELET_KEY")
	e.Kubelet.Bootstrap = v.pair("KUBELET_CERT", "KUBELET_KEY")
	if e.Proxy.Static() {
		v.require("kube-proxy", "KUBE_PROXY_TOKEN")
	}
	labels := v.list("NON_MASTER_NODE_LABELS")
	if v.networkPolicy() == calico { // no pod starts before Calico can police it
		e.OwnCNI, labels = true, append(labels, "projectcalico.org/ds-ready=true")
	}
	e.Kubelet.Labels = v.labels(e.Kubelet, labels...)
}

func (v *values) proxy() Proxy {
	return Proxy{
		Disabled: v.flag("KUBE_PROXY_DISABLE"), DaemonSet: v.flag("KUBE_PROXY_DAEMONSET"), Token: v.token("KUBE_PROXY_TOKEN"),
		Args: slices.Concat(
			option("proxy-mode", v.oneOf("KUBE_PROXY_MODE", "iptables", "ipvs", "nftables")),
			option("detect-local-mode", v.oneOf("DETECT_LOCAL_MODE", "ClusterCIDR", "NodeCIDR", "BridgeInterface", "InterfaceNamePrefix")),
			v.words("KUBEPROXY_TEST_LOG_LEVEL", "KUBEPROXY_TEST_ARGS")),
	}
}

func (v *values) network(e *Env) {
	e.APIHost, e.APIPort = v.endpoint("KUBERNETES_MASTER_NAME")
	e.PodRange, e.ServiceRange = v.prefix("CLUSTER_IP_RANGE"), v.prefix("SERVICE_CLUSTER_IP_RANGE")
	e.DNSServer, e.DNSDomain = v.address("DNS_SERVER_IP"), cmp.Or(v.match("DNS_DOMAIN", hostPattern, "a domain name"), "cluster.local")
	e.ConcealMetadata = v.flag("ENABLE_METADATA_CONCEALMENT")
	e.OwnCNI = v.oneOf("NETWORK_PROVIDER", "kubenet", "cni", "none") == "cni"

	switch direct := v.prefix("NON_MASQUERADE_CIDR"); {
	case direct.Bits() == 0: // to the scripts, this means all that is not the Internet
		for private := range strings.FieldsSeq(`10.0.0.0/8 172.16.0.0/12 192.168.0.0/16 100.64.0.0/10 192.0.0.0/24
			192.0.2.0/24 192.88.99.0/24 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 240.0.0.0/4`) {
			e.NoMasquerade = append(e.NoMasquerade, netip.MustParsePrefix(private))
		}
	case direct.IsValid():
		e.NoMasquerade = []netip.Prefix{direct}
	}
	if v.flag("ENABLE_IP_ALIASES") {
		if e.AliasRange, _ = netip.ParsePrefix(strings.TrimSpace(e.Attributes.AliasRange)); !e.AliasRange.IsValid() {
			v.note("ENABLE_IP_ALIASES", "needs GCE to give the instance an alias range; without one, the controller manager assigns the pods' ranges")
		}
	}
}

const calico = "calico"

// networkPolicy returns the name of the add-on that enforces NetworkPolicies, or "".
func (v *values) networkPolicy() string {
	return strings.TrimPrefix(v.oneOf("NETWORK_POLICY_PROVIDER", "none", calico, "kube-network-policies"), "none")
}
