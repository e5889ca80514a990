package addons

import (
	"archive/tar"
	"fmt"
	"strings"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
	"github.com/nodefsm/nodefsm/actions/kube"
)

const (
	nodeName   = "edge-a"
	deviceUUID = "0b7e3c52-6f0e-4c5b-9d0a-2a6f1e8c4d11"
	clusterID  = "5d1c9a77-30b4-4f5e-8a43-7c2e9b0f6a22"
	bootID     = "this-boot"

	classKind   = kube.StorageClass
	roleKind    = actions.Kind("rbac.authorization.k8s.io/v1/ClusterRole")
	settingKind = actions.Kind("longhorn.io/v1beta2/Setting")
)

// named returns a reference from a kind and "name" or "namespace/name".
func named(kind actions.Kind, name string) actions.Ref {
	if namespace, name, ok := strings.Cut(name, "/"); ok {
		return actions.Ref{Kind: kind, Namespace: namespace, Name: name}
	}
	return actions.Ref{Kind: kind, Name: name}
}

// doc returns one YAML document.
func doc(kind actions.Kind, name string, lines ...string) string {
	ref := named(kind, name)
	return fmt.Sprintf("---\napiVersion: %s\nkind: %s\nmetadata: {name: %s, namespace: %s}\n%s\n",
		kind.APIVersion(), kind.Name(), ref.Name, ref.Namespace, strings.Join(lines, "\n"))
}

func crd(plural string, kind actions.Kind) string {
	group, version, _ := strings.Cut(kind.APIVersion(), "/")
	return doc(kube.CRD, plural+"."+group, fmt.Sprintf(
		"spec: {group: %s, names: {kind: %s}, versions: [{name: %s, storage: true}, {name: v1alpha1}]}", group, kind.Name(), version))
}

func archive(entry, content string) string {
	var b strings.Builder
	w := tar.NewWriter(&b)
	_ = w.WriteHeader(&tar.Header{Name: entry, Size: int64(len(content))}) // writes to memory
	_, _ = w.Write([]byte(content))
	_ = w.Close()
	return b.String()
}

func dockerArchive(tag string) string { return archive("manifest.json", `[{"RepoTags": ["`+tag+`"]}]`) }

func adminKubeconfig(ca string) string {
	return `{apiVersion: v1, kind: Config, current-context: default, contexts: [{name: default, context: {cluster: default, user: default}}],
clusters: [{name: default, cluster: {server: "https://127.0.0.1:6443", certificate-authority-data: ` + ca + `}}],
users: [{name: default, user: {token: admin-token, client-certificate-data: YWRtaW4=, client-key-data: YWRtaW4ta2V5}}]}`
}

// image returns the files of a small kube container, by path.
func image() map[string]string {
	return map[string]string{
		"/proc/sys/kernel/random/boot_id": bootID + "\n",
		device.ReleaseFile:                "16.1.0\n",
		bootArchive:                       dockerArchive(bootImage + "built"),
		nsmounterSource:                   "#!/bin/sh\n",
		updater:                           "",
		multusFile: crd("network-attachment-definitions", "k8s.cni.cncf.io/v1/NetworkAttachmentDefinition") +
			doc(kube.ConfigMap, "kube-system/multus-cni-config", "data: {conf: nodeIP IPAddressReplaceMe}") +
			doc(kube.DaemonSet, "kube-system/kube-multus-ds"),
		debugRolesFile:       doc(roleKind, "debugging"),
		kubeVirtOperatorFile: doc(kube.Namespace, "kubevirt") + crd("kubevirts", kubeVirt().object.Kind) + doc(kube.Deployment, "kubevirt/virt-operator"),
		kubeVirtFeaturesFile: doc(kubeVirt().object.Kind, "kubevirt/kubevirt",
			"spec: {configuration: {permittedHostDevices: {usb: }, developerConfiguration: {featureGates: [CPUManager]}}}"),
		"/etc/lh-cfg-v1.9.1.yaml": doc(kube.Namespace, longhornNamespace) + crd("nodes", longhornNodeKind) + crd("engineimages", engineImageKind) +
			doc(kube.ConfigMap, "longhorn-system/longhorn-default-setting", `data: {default-setting.yaml: "priority-class: critical"}`) +
			doc(kube.DaemonSet, "longhorn-system/longhorn-manager"),
		longhornConsentFile:   doc(settingKind, "longhorn-system/deleting-confirmation-flag", `value: "true"`),
		longhornSettingsFile:  doc(settingKind, "longhorn-system/upgrade-checker"),
		storageClassesFile:    doc(classKind, "lh-sc-rep1"),
		nvidiaFile:            doc(kube.DaemonSet, "kube-system/nvidia"),
		deschedulerRolesFile:  doc(roleKind, "descheduler"),
		deschedulerPolicyFile: doc(kube.ConfigMap, "kube-system/descheduler-policy"),
		deschedulerJobFile:    doc(kube.Job, "kube-system/descheduler-job"),
		kubeVIPRolesFile:      doc(kube.Deployment, "kube-system/kube-vip-cloud-provider"),
		kubeVIPPodsFile:       doc(kube.DaemonSet, "kube-system/kube-vip-ds"),
	}
}

// releases returns the published manifests, by URL.
func releases() map[string]string {
	const cdiRelease = "https://github.com/kubevirt/containerized-data-importer/releases/download/v1.57.1/"
	return map[string]string{
		"https://github.com/kubevirt/kubevirt/releases/download/v1.6.0/kubevirt-cr.yaml": doc(kubeVirt().object.Kind, "kubevirt/kubevirt", "spec: {imagePullPolicy: IfNotPresent}"),
		cdiRelease + "cdi-cr.yaml": doc(cdi().object.Kind, "cdi"),
		cdiRelease + "cdi-operator.yaml": doc(kube.Namespace, "cdi") + crd("cdis", cdi().object.Kind) + doc(roleKind, "cdi-operator") +
			doc(kube.Deployment, "cdi/cdi-operator"),
		"https://raw.githubusercontent.com/longhorn/longhorn/v1.9.1/uninstall/uninstall.yaml": doc(roleKind, "longhorn-uninstall") +
			doc(kube.Job, "longhorn-system/longhorn-uninstall"),
	}
}
