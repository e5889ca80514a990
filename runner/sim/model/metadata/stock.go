package metadata

import (
	"maps"
	"regexp"
	"slices"
)

// Edit returns a kube-env with these settings in place of its own for the same keys.
func (s Settings) Edit(kubeEnv string) string {
	for key := range s {
		kubeEnv = regexp.MustCompile(`(?m)^`+key+`:.*\n`).ReplaceAllString(kubeEnv, "")
	}
	return kubeEnv + s.YAML()
}

// Fill returns a file that kube-up has written, with the addresses and credentials of these
// settings in place of its own. It adds no key, and empties a placeholder that they lack.
func (s Settings) Fill(stock string) string {
	changes := Settings{}
	for _, found := range regexp.MustCompile(`(?m)^(\w+_(?:CERT|KEY|TOKEN|TAR_URL|TAR_HASH)|KUBERNETES_MASTER_NAME): '.+'$`).FindAllStringSubmatch(stock, -1) {
		changes[found[1]] = s[found[1]]
	}
	return changes.Edit(stock)
}

// Templates returns the names of the files in a stand-in for kubernetes-manifests.tar.gz, each
// followed by its content. They have the real ones' directories and placeholders, and run no pod.
func Templates() (files []string) {
	configMap := func(name, data string) string {
		return "{apiVersion: v1, kind: ConfigMap, metadata: {name: " + name + ", namespace: kube-system}, data: {" + data + "}}"
	}
	templates := map[string]string{
		"dns/coredns/coredns.yaml.in": "{apiVersion: v1, kind: Service, metadata: {name: kube-dns, namespace: kube-system}, " +
			"spec: {clusterIP: dns_server, ports: [{port: 53, protocol: UDP}]}}",
		"dns-horizontal-autoscaler/dns-horizontal-autoscaler.yaml":   configMap("dns-autoscaler", "target: '{{.Target}}', image: registry.k8s.io/scaler"),
		"metrics-server/metrics-server-deployment.yaml":              configMap("metrics-server", "cpu: '{{ base_metrics_server_cpu }}'"),
		"node-problem-detector/npd.yaml":                             configMap("node-problem-detector", ""),
		"limit-range/limit-range.yaml":                               configMap("limit-range", ""),
		"storage-class/gce/default.yaml":                             configMap("storage-class", ""),
		"kube-network-policies/kube-network-policies-ds.yaml":        configMap("kube-network-policies", ""),
		"volumesnapshots/crd/snapshots.yaml":                         configMap("snapshot-crds", ""),
		"volumesnapshots/volume-snapshot-controller/controller.yaml": configMap("snapshot-controller", ""),
	}
	for _, name := range slices.Sorted(maps.Keys(templates)) {
		files = append(files, "kubernetes/gci-trusty/"+name, templates[name])
	}
	return files
}
