package ignition

import (
	"cmp"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"
)

const (
	rke2Dir        = "/etc/rancher/rke2/"
	defaultDataDir = "/var/lib/rancher/rke2"
	joinPort       = "9345"
)

// join tells a node which cluster it belongs to.
func (d *draft) join() {
	if d.Role != Init && !d.own.has("server") {
		if host := d.registrationHost(); host != "" {
			d.set("server", "https://"+net.JoinHostPort(host, joinPort))
		} else {
			d.warnf("RKE2's configuration has no server, so the node does not know which cluster to join; set it in the RKE2 config file")
		}
	}
	if d.own.has("token") || d.own.has("token-file") {
		return
	}
	// This is where the provider keeps the token that it made.
	stored := Reference{Name: d.Spec.Cluster.Name + "-token"}
	if len(d.Spec.matching(secret, stored)) > 0 {
		d.setSecret("token", d.object("the cluster's token", secret, stored).need("value"))
	} else if d.Role != Init {
		d.warnf("RKE2's configuration has no token, so the cluster will not admit the node; set it in the RKE2 config file")
	}
}

// registrationHost is empty for the methods that pick the address of a running machine.
func (d *draft) registrationHost() string {
	var field, host string
	switch method := d.Spec.ControlPlane.RegistrationMethod; method {
	case "address":
		field, host = "registrationAddress", d.Spec.ControlPlane.RegistrationAddress
	case "", "control-plane-endpoint":
		field, host = "controlPlaneEndpoint.host", d.Spec.Cluster.Endpoint
	case "internal-first", "internal-only-ips", "external-only-ips":
	default:
		d.refuse("registrationMethod", method, "address, control-plane-endpoint, internal-first, internal-only-ips or external-only-ips")
	}
	if ip := strings.Trim(host, "[]"); net.ParseIP(ip) != nil {
		return ip
	}
	d.want(field, host, `[\w.-]*`, "a host name or an address, without a scheme or a port")
	return host
}

// agent makes the settings that every role has.
func (d *draft) agent() {
	a, server := d.Spec.AgentConfig, d.Spec.ControlPlane.ServerConfig
	d.set("cloud-provider-name", server.CloudProviderName)
	d.set("container-runtime-endpoint", a.ContainerRuntimeEndpoint)
	d.set("data-dir", a.DataDir)
	d.set("kubelet-path", a.KubeletPath)
	d.set("pod-security-admission-config-file", a.PodSecurityAdmissionConfigFile)
	d.set("profile", a.CISProfile)
	d.set("runtime-image", a.RuntimeImage)
	d.set("snapshotter", a.Snapshotter)
	d.set("system-default-registry", a.SystemDefaultRegistry)
	d.setFlag("protect-kernel-defaults", a.ProtectKernelDefaults)
	d.setFlag("selinux", a.EnableContainerdSELinux)
	d.setList("kubelet-arg", a.Kubelet.ExtraArgs)
	d.setList("node-label", a.NodeLabels)
	d.setList("node-taint", a.NodeTaints)
	d.component("kube-proxy", a.KubeProxy)
	if a.LoadBalancerPort != 0 {
		d.put("lb-server-port", literal(strconv.Itoa(a.LoadBalancerPort)))
	}

	cloud := d.object("serverConfig.cloudProviderConfigMap", configMap, server.CloudProviderConfigMap)
	d.attach("cloud-provider-config", "cloud-provider-config", 0o644, cloud, "cloud-config")
	d.attach("resolv-conf", "resolv.conf", 0o644, d.object("agentConfig.resolvConf", configMap, a.ResolvConf), "resolv.conf")
	credentials := d.object("agentConfig.imageCredentialProviderConfigMap", configMap, a.ImageCredentialProviderConfigMap)
	d.attach("image-credential-provider-config", "credential-config.yaml", 0o644, credentials, "credential-config.yaml")
	d.setFrom("image-credential-provider-bin-dir", credentials, "credential-provider-binaries")
}

func (d *draft) component(name string, c Component) {
	d.setList(name+"-arg", c.ExtraArgs)
	d.set(name+"-image", c.OverrideImage)
	d.pod(name, c.Pod)
}

func (d *draft) pod(name string, p Pod) {
	d.setList(name+"-extra-env", pairs(p.ExtraEnv, "="))
	d.setList(name+"-extra-mount", pairs(p.ExtraMounts, ":"))
}

func pairs(values map[string]string, separator string) (joined []string) {
	for _, key := range slices.Sorted(maps.Keys(values)) {
		if key != "" {
			joined = append(joined, key+separator+values[key])
		}
	}
	return joined
}

// dataDir is where RKE2 will look for its authorities, manifests and encryption key.
func (d *draft) dataDir() string {
	return cmp.Or(d.own.text("data-dir"), d.Spec.AgentConfig.DataDir, defaultDataDir)
}
