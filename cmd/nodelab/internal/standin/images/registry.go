package images

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"

	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/release"
	"github.com/nodefsm/nodefsm/runner/sim/model/manifests"
)

const (
	// Pause is the image of every pod's sandbox.
	Pause = "docker.io/rancher/mirrored-pause:3.6"

	engineImage          = "longhornio/longhorn-engine:v1.9.1"
	managerImage         = "longhornio/longhorn-manager:v1.9.1"
	instanceManagerImage = "longhornio/longhorn-instance-manager:v1.9.1"
	cdiControllerImage   = "quay.io/kubevirt/cdi-controller:v1.57.1"
)

func kubeVirtImage(name, version string) string { return "quay.io/kubevirt/" + name + ":" + version }

func addOnImages() []image {
	unprivileged := []string{"quay.io/kubevirt/cdi-operator:v1.57.1", cdiControllerImage, "registry.k8s.io/descheduler/descheduler:v0.29.0"}
	for _, name := range []string{"virt-operator", "virt-controller", "virt-handler"} {
		unprivileged = append(unprivileged, kubeVirtImage(name, manifests.MarchKubeVirt), kubeVirtImage(name, manifests.AugustKubeVirt))
	}
	return []image{
		{command: []string{idleName}, names: []string{
			"ghcr.io/k8snetworkplumbingwg/multus-cni:v3.9.3",
			"docker.io/" + managerImage, "docker.io/" + engineImage, "docker.io/" + instanceManagerImage,
			"docker.io/longhornio/longhorn-share-manager:v1.9.1", "docker.io/longhornio/longhorn-ui:v1.9.1",
		}},
		{command: []string{idleName}, user: "1001", names: unprivileged},
	}
}

// Contents are the programs that the images are made of.
type Contents struct {
	Nodelab, Busybox []byte
	// Applets are the names that busybox answers to.
	Applets []string
	// Libraries are those of Nodelab, by absolute path. Busybox is static.
	Libraries map[string][]byte
}

// shell returns the files of busybox, less the applets that a stand-in replaces.
func (c Contents) shell(replaced map[string]Program) []entry {
	entries := []entry{dir("bin", 0o755), dir("tmp", 0o1777), file("bin/busybox", c.Busybox)}
	for _, name := range c.Applets {
		if name != "busybox" && replaced[name] == nil {
			entries = append(entries, link(path.Join("bin", name), "busybox"))
		}
	}
	return entries
}

func (c Contents) addOns() []entry {
	programs := Programs()
	entries := append(c.shell(programs), dir("usr/local/sbin", 0o755), file("bin/nodelab", c.Nodelab), link(multusEntrypoint, "bin/nodelab"))
	for _, name := range slices.Sorted(maps.Keys(c.Libraries)) {
		entries = append(entries, file(name[1:], c.Libraries[name]))
	}
	for _, name := range slices.Sorted(maps.Keys(programs)) {
		entries = append(entries, link(path.Join("bin", name), "nodelab"))
	}
	return entries
}

// Publish puts all the images in the registries of a directory of releases.
// The sandbox and busybox have a layer each, and the add-ons share a third.
func Publish(releases string, c Contents) error {
	pause := image{command: []string{"sleep", "2147483647"}, names: []string{Pause}}
	busybox := image{command: []string{"sh"}, names: []string{"docker.io/library/busybox:1.36", "docker.io/library/busybox:latest"}}
	return errors.Join(
		publish(releases, []entry{dir("bin", 0o755), file("bin/sleep", c.Busybox)}, pause),
		publish(releases, c.shell(nil), busybox),
		publish(releases, c.addOns(), addOnImages()...))
}

// publish writes images that have the same files, in one layer that is not compressed.
func publish(releases string, files []entry, images ...image) error {
	var errs []error
	put := func(name string, content []byte) {
		name = filepath.Join(releases, name)
		errs = append(errs, os.MkdirAll(filepath.Dir(name), 0o755), os.WriteFile(name, content, 0o644))
	}
	putBlob := func(kind string, content []byte) (digest, descriptor string) {
		digest = fmt.Sprintf("sha256:%x", sha256.Sum256(content))
		put(release.BlobPath(digest), content)
		return digest, fmt.Sprintf(`{"mediaType":%q,"digest":%q,"size":%d}`, kind, digest, len(content))
	}
	var archive bytes.Buffer
	if err := writeTar(&archive, files); err != nil {
		return err
	}
	digest, layer := putBlob("application/vnd.oci.image.layer.v1.tar", archive.Bytes())
	for _, image := range images {
		encoded, err := image.config(digest)
		if err != nil {
			return err
		}
		_, config := putBlob("application/vnd.oci.image.config.v1+json", encoded)
		manifest := fmt.Appendf(nil, `{"schemaVersion":2,"mediaType":%q,"config":%s,"layers":[%s]}`, release.ManifestType, config, layer)
		putBlob(release.ManifestType, manifest)
		for _, name := range image.names {
			put(release.TagPath(name), manifest)
		}
	}
	return errors.Join(errs...)
}
