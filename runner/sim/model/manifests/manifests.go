// Package manifests holds the small manifests and configuration that take the
// place of EVE's, in the lab and in the simulator. They use the real names of
// objects and images, and as few pods as readiness needs.
package manifests

import (
	"bytes"
	"embed"
	"io/fs"
)

// The releases of KubeVirt in EVE's images of March and August 2026.
const (
	MarchKubeVirt  = "v1.6.0"
	AugustKubeVirt = "v1.7.3"
)

// DeschedulerJob is the one file of [Rootfs] that August's image lacks.
const DeschedulerJob = "etc/descheduler-job.yaml"

//go:embed rootfs downloads
var files embed.FS

// Rootfs returns the files of EVE's kube image, by paths such as
// "etc/multus-daemonset.yaml".
func Rootfs() fs.FS {
	root, _ := fs.Sub(files, "rootfs") // fails only for a malformed name
	return root
}

// August returns the files that take the place of those of [Rootfs], for
// KubeVirt to be that of August's image.
func August() map[string][]byte {
	changed := map[string][]byte{}
	for _, name := range []string{"etc/kubevirt-operator.yaml", "etc/expected_versions.yaml"} {
		changed[name] = bytes.ReplaceAll(read("rootfs/"+name), []byte(MarchKubeVirt), []byte(AugustKubeVirt))
	}
	return changed
}

func read(name string) []byte {
	data, _ := files.ReadFile(name) // the test shows that each is embedded
	return data
}

// Downloads returns the manifests that a node fetches, by their real URLs.
func Downloads() map[string][]byte {
	const (
		kubevirt = "https://github.com/kubevirt/kubevirt/releases/download/"
		cdi      = "https://github.com/kubevirt/containerized-data-importer/releases/download/v1.57.1/"
		longhorn = "https://raw.githubusercontent.com/longhorn/longhorn/v1.9.1/"
	)
	return map[string][]byte{
		kubevirt + MarchKubeVirt + "/kubevirt-cr.yaml":  read("downloads/kubevirt-cr.yaml"),
		kubevirt + AugustKubeVirt + "/kubevirt-cr.yaml": read("downloads/kubevirt-cr.yaml"),
		cdi + "cdi-operator.yaml":                       read("downloads/cdi-operator.yaml"),
		cdi + "cdi-cr.yaml":                             read("downloads/cdi-cr.yaml"),
		longhorn + "deploy/longhorn.yaml":               read("rootfs/etc/lh-cfg-v1.9.1.yaml"),
		longhorn + "uninstall/uninstall.yaml":           read("downloads/longhorn-uninstall.yaml"),
	}
}
