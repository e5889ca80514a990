package images

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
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
	for _, name := range []string{"virt-operator", "virt-controller", "virt-handler", "virt-api", "virt-launcher"} {
		unprivileged = append(unprivileged, kubeVirtImage(name, manifests.MarchKubeVirt), kubeVirtImage(name, manifests.AugustKubeVirt))
	}
	return []image{
		{command: []string{idleName}, names: []string{
			"ghcr.io/k8snetworkplumbingwg/multus-cni:v3.9.3",
			"docker.io/" + managerImage, "docker.io/" + engineImage, "docker.io/" + instanceManagerImage,
			"docker.io/longhornio/longhorn-share-manager:v1.9.1", "docker.io/longhornio/longhorn-ui:v1.9.1",
			"docker.io/longhornio/csi-attacher:v4.9.0-20250709", "docker.io/longhornio/csi-provisioner:v5.3.0-20250709",
			"docker.io/longhornio/csi-resizer:v1.14.0-20250709", "docker.io/longhornio/csi-snapshotter:v8.3.0-20250709",
			"docker.io/longhornio/csi-node-driver-registrar:v2.14.0-20250709", "docker.io/longhornio/livenessprobe:v2.16.0-20250709",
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
	r := registry{dir: releases}
	r.putImage(pause, r.putLayer([]entry{dir("bin", 0o755), file("bin/sleep", c.Busybox)}))
	r.putImage(busybox, r.putLayer(c.shell(nil)))
	shared := r.putLayer(c.addOns())
	for _, image := range addOnImages() {
		r.putImage(image, shared)
	}
	return r.err
}

// registry writes to a directory of releases, and collects what fails.
type registry struct {
	dir string
	err error
}

type descriptor struct {
	MediaType string `json:"mediaType"`
	Digest    string `json:"digest"`
	Size      int    `json:"size"`
}

func (r *registry) put(name string, content []byte) {
	name = filepath.Join(r.dir, name)
	r.err = errors.Join(r.err, os.MkdirAll(filepath.Dir(name), 0o755), os.WriteFile(name, content, 0o644))
}

func (r *registry) putBlob(kind string, content []byte) descriptor {
	d := descriptor{kind, fmt.Sprintf("sha256:%x", sha256.Sum256(content)), len(content)}
	r.put(release.BlobPath(d.Digest), content)
	return d
}

// putLayer does not compress it.
func (r *registry) putLayer(files []entry) descriptor {
	var archive bytes.Buffer
	r.err = errors.Join(r.err, writeTar(&archive, files))
	return r.putBlob("application/vnd.oci.image.layer.v1.tar", archive.Bytes())
}

func (r *registry) putImage(image image, layers ...descriptor) {
	var digests []string
	for _, layer := range layers {
		digests = append(digests, layer.Digest)
	}
	config, configErr := image.config(digests...)
	manifest, err := json.Marshal(struct {
		SchemaVersion int          `json:"schemaVersion"`
		MediaType     string       `json:"mediaType"`
		Config        descriptor   `json:"config"`
		Layers        []descriptor `json:"layers"`
	}{2, release.ManifestType, r.putBlob("application/vnd.oci.image.config.v1+json", config), layers})
	r.err = errors.Join(r.err, configErr, err)
	r.putBlob(release.ManifestType, manifest)
	for _, name := range image.names {
		r.put(release.TagPath(name), manifest)
	}
}
