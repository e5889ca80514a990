package kubeenv

import (
	"cmp"
	"slices"
)

// AddOn is a directory of templates in the manifests archive.
type AddOn struct {
	// Key is the one that turns it on.
	Key, Dir string
	// Required says that a server is not to do without it.
	Required bool `json:"-"`
	// Fill holds each placeholder, followed by its value.
	Fill []string `json:"-"`
}

// addOns lists DNS first, before another service can take its address.
func (v *values) addOns(e *Env) []AddOn {
	all := v.dns(e)
	add := func(on bool, a AddOn) {
		if on {
			all = append(all, a)
		}
	}
	plain := func(key string, dirs ...string) {
		for _, dir := range dirs {
			add(v.flag(key), AddOn{Key: key, Dir: dir})
		}
	}
	policy := v.networkPolicy()
	add(policy == calico, AddOn{Key: "NETWORK_POLICY_PROVIDER", Dir: "calico-policy-controller", Required: true})
	add(policy != calico && policy != "", AddOn{Key: "NETWORK_POLICY_PROVIDER", Dir: policy, Required: true})
	add(v.flag("ENABLE_METRICS_SERVER"), AddOn{Key: "ENABLE_METRICS_SERVER", Dir: "metrics-server", Required: true, Fill: []string{
		"{{ base_metrics_server_cpu }}", "40m", "{{ base_metrics_server_memory }}", "40Mi",
		"{{ metrics_server_memory_per_node }}", "4", "{{ metrics_server_min_cluster_size }}", "16",
	}})
	const detectorKey = "ENABLE_NODE_PROBLEM_DETECTOR"
	detector := v.oneOf(detectorKey, "daemonset", "standalone", "none", "true", "false")
	add(detector == "daemonset" || detector == "true", AddOn{Key: detectorKey, Dir: "node-problem-detector"})
	if detector == "standalone" {
		v.note(detectorKey, "standalone is not rebuilt; use daemonset")
	}
	plain("ENABLE_DEFAULT_STORAGE_CLASS", "storage-class/gce")
	plain("ENABLE_VOLUME_SNAPSHOTS", "volumesnapshots/crd", "volumesnapshots/volume-snapshot-controller")
	add(slices.Contains(v.list("ADMISSION_CONTROL"), "LimitRanger") && len(e.Manifests.URLs) > 0, AddOn{Key: "ADMISSION_CONTROL", Dir: "limit-range"})

	registry := v.match("KUBE_ADDON_REGISTRY", `[\w./:-]+`, "a registry")
	for i, a := range all {
		if a.Required {
			v.require(a.Key, "KUBE_MANIFESTS_TAR_URL")
		}
		if registry != "" {
			all[i].Fill = slices.Concat(a.Fill, []string{"registry.k8s.io", registry})
		}
	}
	return all
}

func (v *values) dns(e *Env) (all []AddOn) {
	const key, scalerKey, localKey = "ENABLE_CLUSTER_DNS", "ENABLE_DNS_HORIZONTAL_AUTOSCALER", "ENABLE_NODELOCAL_DNS"
	server, memory := "coredns", cmp.Or(v.match("DNS_MEMORY_LIMIT", `\d+[A-Za-z]{0,2}`, "a size like 170Mi"), "170Mi")
	if v.oneOf("CLUSTER_DNS_CORE_DNS", "true", "false") == "false" {
		server = "kube-dns"
	}
	scaled, local, localAddress := v.flag(scalerKey), v.flag(localKey), v.address("LOCAL_DNS_IP")
	if !v.flag(key) {
		return nil
	}
	v.require(key, "DNS_SERVER_IP")
	all = []AddOn{{Key: key, Dir: "dns/" + server, Required: true, Fill: []string{
		"dns_domain", e.DNSDomain, "dns_server", e.DNSServer.String(), "dns_memory_limit", memory,
	}}}
	if scaled {
		all = append(all, AddOn{Key: scalerKey, Dir: "dns-horizontal-autoscaler", Fill: []string{"{{.Target}}", "Deployment/" + server}})
	}
	if local {
		v.require(localKey, "LOCAL_DNS_IP")
	}
	if local && localAddress.IsValid() {
		all = append(all, AddOn{Key: localKey, Dir: "dns/nodelocaldns", Fill: []string{
			"__PILLAR__DNS__DOMAIN__", e.DNSDomain, "__PILLAR__DNS__SERVER__", e.DNSServer.String(), "__PILLAR__LOCAL__DNS__", localAddress.String(),
		}})
	}
	return all
}
