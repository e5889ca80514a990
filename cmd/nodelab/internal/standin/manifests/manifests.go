// Package manifests holds the small manifests and configuration that take the
// place of EVE's, in the lab and in the simulator. They use the real names of
// objects and images, and as few pods as readiness needs.
package manifests

import (
	"embed"
	"io/fs"
)

//go:embed rootfs downloads
var files embed.FS

// Rootfs returns the files of EVE's kube image, by paths such as
// "etc/multus-daemonset.yaml".
func Rootfs() fs.FS {
	root, _ := fs.Sub(files, "rootfs") // fails only for a malformed name
	return root
}

// Downloads returns the manifests that a node fetches, by their real URLs.
func Downloads() map[string][]byte {
	const (
		kubevirt = "https://github.com/kubevirt/kubevirt/releases/download/v1.6.0/"
		cdi      = "https://github.com/kubevirt/containerized-data-importer/releases/download/v1.57.1/"
		longhorn = "https://raw.githubusercontent.com/longhorn/longhorn/v1.9.1/"
	)
	read := func(name string) []byte {
		data, _ := files.ReadFile(name) // the test shows that each is embedded
		return data
	}
	return map[string][]byte{
		kubevirt + "kubevirt-cr.yaml":         read("downloads/kubevirt-cr.yaml"),
		cdi + "cdi-operator.yaml":             read("downloads/cdi-operator.yaml"),
		cdi + "cdi-cr.yaml":                   read("downloads/cdi-cr.yaml"),
		longhorn + "deploy/longhorn.yaml":     read("rootfs/etc/lh-cfg-v1.9.1.yaml"),
		longhorn + "uninstall/uninstall.yaml": read("downloads/longhorn-uninstall.yaml"),
	}
}
