// Package images builds the stand-ins for the add-ons' container images, and
// holds the programs that run in them.
package images

import (
	"archive/tar"
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"runtime"
	"slices"

	"github.com/nodefsm/nodefsm/runner/sim/model/manifests"
)

const (
	engineImage          = "longhornio/longhorn-engine:v1.9.1"
	managerImage         = "longhornio/longhorn-manager:v1.9.1"
	instanceManagerImage = "longhornio/longhorn-instance-manager:v1.9.1"
	cdiControllerImage   = "quay.io/kubevirt/cdi-controller:v1.57.1"
)

func kubeVirtImage(name, version string) string { return "quay.io/kubevirt/" + name + ":" + version }

// image is a set of names for one way to run the shared layer.
type image struct {
	names   []string
	user    string
	command []string
}

func catalogue() []image {
	unprivileged := []string{"quay.io/kubevirt/cdi-operator:v1.57.1", cdiControllerImage, "registry.k8s.io/descheduler/descheduler:v0.29.0"}
	for _, name := range []string{"virt-operator", "virt-controller", "virt-handler"} {
		unprivileged = append(unprivileged, kubeVirtImage(name, manifests.MarchKubeVirt), kubeVirtImage(name, manifests.AugustKubeVirt))
	}
	return []image{
		{command: []string{"sleep", "2147483647"}, names: []string{"docker.io/rancher/mirrored-pause:3.6"}},
		{command: []string{"sh"}, names: []string{"docker.io/library/busybox:1.36", "docker.io/library/busybox:latest"}},
		{command: []string{idleName}, names: []string{
			"ghcr.io/k8snetworkplumbingwg/multus-cni:v3.9.3",
			"docker.io/" + managerImage, "docker.io/" + engineImage, "docker.io/" + instanceManagerImage,
			"docker.io/longhornio/longhorn-share-manager:v1.9.1", "docker.io/longhornio/longhorn-ui:v1.9.1",
		}},
		{command: []string{idleName}, user: "1001", names: unprivileged},
	}
}

// Names returns the full name of every image that [Write] includes.
func Names() []string {
	var names []string
	for _, image := range catalogue() {
		names = append(names, image.names...)
	}
	return names
}

// Contents are the programs that the images are made of.
type Contents struct {
	Nodelab, Busybox []byte
	// Applets are the names that busybox answers to.
	Applets []string
	// Libraries are those of Nodelab, by absolute path. Busybox is static.
	Libraries map[string][]byte
}

// Write writes all the images as one Docker archive. No two archives share a
// layer, so importing one never reuses what a power cut left of an earlier one.
func Write(w io.Writer, contents Contents) error {
	entries := []entry{
		dir("bin", 0o755), dir("tmp", 0o1777), dir("usr/local/sbin", 0o755),
		file("serial", []byte(rand.Text())), file("bin/nodelab", contents.Nodelab), file("bin/busybox", contents.Busybox),
		link(multusEntrypoint, "bin/nodelab"),
	}
	for _, name := range slices.Sorted(maps.Keys(contents.Libraries)) {
		entries = append(entries, file(name[1:], contents.Libraries[name]))
	}
	programs := Programs()
	for _, name := range slices.Sorted(maps.Keys(programs)) {
		entries = append(entries, link(path.Join("bin", name), "nodelab"))
	}
	for _, name := range contents.Applets {
		if name != "busybox" && programs[name] == nil {
			entries = append(entries, link(path.Join("bin", name), "busybox"))
		}
	}
	return writeImages(w, catalogue(), entries)
}

// WriteBootImage writes a stand-in for EVE's external-boot-image.tar.
func WriteBootImage(w io.Writer) error {
	boot := image{names: []string{"docker.io/lfedge/eve-external-boot-image:lab-" + runtime.GOARCH}}
	return writeImages(w, []image{boot}, []entry{file("kernel", []byte("This stands in for a kernel.\n"))})
}

// WriteProgram writes an image that holds nothing but one static program.
func WriteProgram(w io.Writer, name, path string, program []byte) error {
	return writeImages(w, []image{{names: []string{name}}}, []entry{file(path, program)})
}

func writeImages(w io.Writer, images []image, files []entry) error {
	var layer bytes.Buffer
	if err := writeTar(&layer, files); err != nil {
		return err
	}
	digest := fmt.Sprintf("%x", sha256.Sum256(layer.Bytes()))
	entries := []entry{file(digest+".tar", layer.Bytes())}
	type listing struct {
		Config           string
		RepoTags, Layers []string
	}
	var manifest []listing
	for _, image := range images {
		command, err := json.Marshal(image.command)
		if err != nil {
			return err
		}
		config := fmt.Appendf(nil, `{"os":"linux","architecture":%q,"config":{"Env":["PATH=/bin"],"User":%q,"Cmd":%s},`+
			`"rootfs":{"type":"layers","diff_ids":["sha256:%s"]}}`, runtime.GOARCH, image.user, command, digest)
		name := fmt.Sprintf("%x.json", sha256.Sum256(config))
		entries = append(entries, file(name, config))
		manifest = append(manifest, listing{name, image.names, []string{digest + ".tar"}})
	}
	encoded, err := json.Marshal(manifest)
	return errors.Join(err, writeTar(w, append(entries, file("manifest.json", encoded))))
}

type entry struct {
	header tar.Header
	data   []byte
}

func file(name string, data []byte) entry {
	return entry{tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: 0o755, Size: int64(len(data))}, data}
}

func dir(name string, mode int64) entry {
	return entry{header: tar.Header{Typeflag: tar.TypeDir, Name: name + "/", Mode: mode}}
}

func link(name, target string) entry {
	return entry{header: tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target, Mode: 0o777}}
}

func writeTar(w io.Writer, entries []entry) error {
	archive := tar.NewWriter(w)
	for _, e := range entries {
		if err := archive.WriteHeader(&e.header); err != nil {
			return err
		}
		if _, err := archive.Write(e.data); err != nil {
			return err
		}
	}
	return archive.Close()
}
