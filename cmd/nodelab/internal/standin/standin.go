// Package standin provides what a lab node needs of Kubernetes and cannot
// fetch: k3s, the add-ons' images, and the Kubernetes-side programs of EVE's
// kube image. All of them are nodelab itself, under other names.
package standin

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/standin/images"
	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/standin/k3s"
	"github.com/nodefsm/nodefsm/runner/sim/model/manifests"
)

// ToolsDir holds, in every node, nodelab and the real upstream programs.
const ToolsDir = k3s.ToolsDir

// The versions of k3s that [WriteReleases] adds to the one it is given.
const (
	// NextK3s works.
	NextK3s = "v1.34.3+k3s1"
	// BrokenK3s unpacks and reports its version, but its server will not start.
	BrokenK3s = "v1.34.99+k3s1"
)

// Rootfs returns the lab's own manifests and configuration, at their paths in
// EVE's kube image.
func Rootfs() fs.FS { return manifests.Rootfs() }

// Install adds the programs and the boot image of EVE's kube image to a node's root.
func Install(root string) error {
	var bootImage bytes.Buffer
	errs := []error{images.WriteBootImage(&bootImage)}
	errs = append(errs, replace(filepath.Join(root, "etc/external-boot-image.tar"), bootImage.Bytes(), 0o644))

	// Scripts are regular files, as the real programs are, and cheap to copy.
	commands := map[string]string{"usr/bin/eve-bridge": ToolsDir + "/cni/bridge", "usr/bin/nsmounter": "env"}
	for _, plugin := range []string{"bridge", "dhcp", "host-local", "loopback", "portmap"} {
		commands["usr/libexec/cni/"+plugin] = ToolsDir + "/cni/" + plugin
	}
	for name, command := range commands {
		errs = append(errs, replace(filepath.Join(root, name), fmt.Appendf(nil, "#!/bin/sh\nexec %s \"$@\"\n", command), 0o755))
	}
	for name := range nodePrograms() {
		path := filepath.Join(root, "usr/bin", name)
		errs = append(errs, makeRoom(path), os.Symlink(ToolsDir+"/nodelab", path))
	}
	return errors.Join(errs...)
}

// WriteReleases fills dir with what a node downloads, as <host>/<path>: the
// add-ons' manifests, and k3s in the given version, [NextK3s] and [BrokenK3s].
func WriteReleases(dir, k3sVersion string) error {
	var errs []error
	for url, data := range manifests.Downloads() {
		errs = append(errs, replace(filepath.Join(dir, strings.TrimPrefix(url, "https://")), data, 0o644))
	}
	asset := strings.TrimSuffix("k3s-"+runtime.GOARCH, "-amd64")
	for _, release := range []k3s.Release{{Version: NextK3s}, {Version: BrokenK3s, Broken: true}, {Version: k3sVersion}} {
		dir := filepath.Join(dir, "github.com/k3s-io/k3s/releases/download", release.Version)
		binary := release.Binary()
		// The real list has air-gap archives too, whose names start alike.
		sums := fmt.Appendf(nil, "%x  k3s-airgap-images-%s.tar\n%x  %s\n", sha256.Sum256(nil), runtime.GOARCH, sha256.Sum256(binary), asset)
		errs = append(errs,
			replace(filepath.Join(dir, asset), binary, 0o755),
			replace(filepath.Join(dir, "sha256sum-"+runtime.GOARCH+".txt"), sums, 0o644))
	}
	return errors.Join(errs...)
}

// WriteImages fills the registries in dir, with images made of these two programs.
func WriteImages(ctx context.Context, dir, nodelab, busybox string) error {
	var c images.Contents
	var selfErr, librariesErr, busyboxErr error
	c.Nodelab, selfErr = os.ReadFile(nodelab)
	c.Libraries, librariesErr = images.Libraries(c.Nodelab)
	c.Busybox, busyboxErr = os.ReadFile(busybox)
	applets, err := exec.CommandContext(ctx, busybox, "--list").Output()
	if err := errors.Join(selfErr, librariesErr, busyboxErr, err); err != nil {
		return err
	}
	c.Applets = strings.Fields(string(applets))
	return images.Publish(dir, c)
}

// replace writes a new file, and never through a link that is in its place.
func replace(path string, data []byte, mode fs.FileMode) error {
	if err := makeRoom(path); err != nil {
		return err
	}
	return os.WriteFile(path, data, mode)
}

func makeRoom(path string) error {
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return os.MkdirAll(filepath.Dir(path), 0o755)
}
