// Package gce makes a release for cloud nodes of the real Kubernetes programs.
package gce

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha512"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/standin/images"
	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/toolchain"
	"github.com/nodefsm/nodefsm/runner/sim/model/metadata"
)

// The lab's releases. They have the same programs, under different image tags.
const (
	FirstRelease = "lab.1"
	NextRelease  = "lab.2"
)

// PauseImage is busybox, asleep.
const PauseImage = "localhost/pause:lab"

// ReleaseURL returns where a release is published. Its SHA-512 is beside it.
func ReleaseURL(version string) string {
	return "https://releases.lab.test/" + version + "/kubernetes-server-linux-" + runtime.GOARCH + ".tar.gz"
}

// ManifestsURL is where the stand-in for the add-ons' templates is published. Its SHA-512 is beside it.
const ManifestsURL = "https://releases.lab.test/kubernetes-manifests.tar.gz"

// WriteRelease publishes a release in dir, as <host>/<path>, and returns its SHA-512.
func WriteRelease(ctx context.Context, dir, version string, tools toolchain.Tools) (string, error) {
	return publish(dir, ReleaseURL(version), func(archive *tar.Writer) error { return pack(ctx, archive, version, tools) })
}

// WriteManifests is [WriteRelease] for the add-ons' templates.
func WriteManifests(dir string) (string, error) {
	return publish(dir, ManifestsURL, func(archive *tar.Writer) (err error) {
		for file := range slices.Chunk(metadata.Templates(), 2) {
			err = errors.Join(err, addFile(archive, file[0], []byte(file[1])))
		}
		return err
	})
}

func addFile(archive *tar.Writer, name string, content []byte) error {
	err := archive.WriteHeader(&tar.Header{Name: name, Mode: 0o755, Size: int64(len(content))})
	if err == nil {
		_, err = archive.Write(content)
	}
	return err
}

func publish(dir, url string, fill func(*tar.Writer) error) (string, error) {
	name := filepath.Join(dir, strings.TrimPrefix(url, "https://"))
	if err := os.MkdirAll(filepath.Dir(name), 0o755); err != nil {
		return "", err
	}
	f, err := os.Create(name)
	if err != nil {
		return "", err
	}
	sum := sha512.New()
	// Compressing would take longer than all else in bringing a lab up.
	packed, _ := gzip.NewWriterLevel(io.MultiWriter(f, sum), gzip.NoCompression) // the level is valid
	archive := tar.NewWriter(packed)
	if err := errors.Join(fill(archive), archive.Close(), packed.Close(), f.Close()); err != nil {
		return "", fmt.Errorf("write %s: %w", name, err)
	}
	hash := fmt.Sprintf("%x", sum.Sum(nil))
	return hash, os.WriteFile(name+".sha512", []byte(hash+"\n"), 0o644)
}

func pack(ctx context.Context, archive *tar.Writer, version string, tools toolchain.Tools) error {
	add := func(name string, content []byte, err error) error {
		if err != nil {
			return err
		}
		return addFile(archive, "kubernetes/server/bin/"+name, content)
	}
	for _, name := range []string{"kubelet", "kubectl"} {
		program, err := os.ReadFile(tools[name])
		if err := add(name, program, err); err != nil {
			return err
		}
	}
	for _, name := range []string{"kube-apiserver", "kube-controller-manager", "kube-scheduler", "kube-proxy", "etcd", "busybox"} {
		var content bytes.Buffer
		image, err := imageOf(ctx, name, version, tools)
		if err == nil {
			err = image.Write(&content)
		}
		if err := add(name+".tar", content.Bytes(), err); err != nil {
			return err
		}
	}
	return nil
}

// proxyWrapper keeps kube-proxy from tuning the connection tracker, which a node shares with the host.
const proxyWrapper = `#!/bin/sh
exec /real/kube-proxy "$@" --conntrack-max-per-core=0 --conntrack-tcp-timeout-established=0 --conntrack-tcp-timeout-close-wait=0
`

// imageOf puts a program where the official image has it.
func imageOf(ctx context.Context, name, version string, tools toolchain.Tools) (images.Single, error) {
	program := tools[name]
	image := images.Single{
		Names: []string{fmt.Sprintf("registry.k8s.io/%s-%s:%s", name, runtime.GOARCH, version)},
		Files: map[string][]byte{}, Links: map[string]string{},
	}
	sources := map[string]string{"/usr/local/bin/" + name: program}
	switch name {
	case "etcd":
		image.Names = []string{"registry.k8s.io/etcd:lab"}
	case "busybox":
		image.Names, image.Command = []string{PauseImage, "docker.io/library/busybox:1.36"}, []string{"sleep", "2147483647"}
		applets, err := exec.CommandContext(ctx, program, "--list").Output()
		if err != nil {
			return image, err
		}
		for applet := range strings.FieldsSeq(string(applets)) {
			image.Links["bin/"+applet] = "/usr/local/bin/busybox"
		}
	case "kube-proxy":
		iptables, err := exec.LookPath("iptables")
		if err != nil {
			return image, err
		}
		sources = map[string]string{"/usr/local/bin/xtables": iptables, "/real/kube-proxy": program, "/bin/sh": tools["busybox"]}
		image.Files["usr/local/bin/kube-proxy"] = []byte(proxyWrapper)
		for link := range strings.FieldsSeq("iptables iptables-save iptables-restore ip6tables ip6tables-save ip6tables-restore") {
			image.Links["bin/"+link] = "/usr/local/bin/xtables"
		}
		for _, pattern := range []string{"/usr/lib*/xtables/*.so", "/usr/lib/*/xtables/*.so"} {
			extensions, _ := filepath.Glob(pattern) // the pattern is valid
			for _, extension := range extensions {
				sources[extension] = extension
			}
		}
	}
	return image, addWithLibraries(ctx, image, sources)
}

// addWithLibraries copies the host's files, given by their paths in the image.
func addWithLibraries(ctx context.Context, image images.Single, sources map[string]string) error {
	// ldd fails on a static program, which needs nothing. It does not name the loader
	// for one that needs only that, so the shell is asked about too.
	needed, _ := exec.CommandContext(ctx, "ldd", slices.AppendSeq([]string{"/bin/sh"}, maps.Values(sources))...).Output()
	for _, library := range regexp.MustCompile(`(/\S+) \(0x`).FindAllStringSubmatch(string(needed), -1) {
		sources[library[1]] = library[1]
	}
	for target, source := range sources {
		content, err := os.ReadFile(source)
		if err != nil {
			return err
		}
		image.Files[target[1:]] = content
	}
	return nil
}
