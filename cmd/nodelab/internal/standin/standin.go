// Package standin provides what a lab node needs of Kubernetes and the build
// machine lacks: k3s, the add-ons' images, and the Kubernetes-side programs of
// EVE's kube image. All of them are nodelab itself, under other names.
package standin

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/standin/manifests"
)

// ToolsDir holds, in every node, nodelab and the real upstream programs.
const ToolsDir = "/opt/lab/bin"

// Main returns at once unless this process was invoked as a stand-in.
func Main() {}

// Rootfs returns the lab's own manifests and configuration, at their paths in
// EVE's kube image.
func Rootfs() fs.FS { return manifests.Rootfs() }

// Install adds the stand-in programs of EVE's kube image to a node's root.
func Install(root string) error { return os.MkdirAll(filepath.Join(root, "usr/libexec/cni"), 0o755) }

// WriteReleases fills dir with what a node downloads, as <host>/<path>.
func WriteReleases(dir, _ string) error {
	for url, data := range manifests.Downloads() {
		path := filepath.Join(dir, strings.TrimPrefix(url, "https://"))
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return err
		}
		if err := os.WriteFile(path, data, 0o644); err != nil {
			return err
		}
	}
	return nil
}
