package cloud

import (
	"archive/tar"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/nodefsm/nodefsm/actions/cloud/internal/kubeenv"
	"github.com/nodefsm/nodefsm/actions/cloud/internal/pods"
	"github.com/nodefsm/nodefsm/actions/files"
)

const (
	// importingFile lists the images of an import that has not finished, and
	// importedFile names the release of the last one that has.
	importingFile, importedFile = home + "/images.importing", home + "/images.imported"
	containerdRoot              = "/var/lib/containerd"
)

// images returns, for each NAME.tar of the release that the node has a use for,
// NAME and the image in it.
func (n *Node) images(env *kubeenv.Env) (map[string]string, error) {
	entries, err := files.List(n.host.FS, binary(env, ""))
	if err != nil {
		return nil, err
	}
	controlPlane := []string{pods.APIServer, pods.ControllerManager, pods.Scheduler}
	images := map[string]string{}
	for _, entry := range entries {
		name, isImage := strings.CutSuffix(path.Base(entry), ".tar")
		if !isImage || env.Server == nil && (name == pods.Etcd || slices.Contains(controlPlane, name)) {
			continue
		}
		if images[name], err = n.imageName(entry); err != nil {
			return nil, fmt.Errorf("%s: %w", path.Base(entry), err)
		}
	}
	needed := []string{pods.Proxy}
	if env.Server != nil {
		needed = append(needed, controlPlane...)
	}
	for _, name := range needed {
		if images[name] == "" {
			return nil, fmt.Errorf("it has no kubernetes/server/bin/%s.tar", name)
		}
	}
	return images, nil
}

// imageName returns the first name in a Docker archive.
func (n *Node) imageName(file string) (string, error) {
	f, err := n.host.FS.Open(file)
	if err != nil {
		return "", err
	}
	defer f.Close()
	for entries := tar.NewReader(f); ; {
		header, err := entries.Next()
		if err != nil {
			return "", fmt.Errorf("no manifest.json: %w", err)
		}
		if path.Clean(header.Name) != "manifest.json" {
			continue
		}
		var manifest []struct{ RepoTags []string }
		if json.NewDecoder(io.LimitReader(entries, smallFile)).Decode(&manifest) != nil || len(manifest) == 0 || len(manifest[0].RepoTags) == 0 {
			return "", errors.New("its manifest.json names no image")
		}
		return manifest[0].RepoTags[0], nil
	}
}

// ImportImages implements [actions.CloudKubelet].
func (n *Node) ImportImages(ctx context.Context) error {
	env := n.env()
	images, err := n.images(env)
	if err != nil {
		return err
	}
	ctr := func(args ...string) ([]string, error) {
		out, err := n.run(ctx, "ctr", append([]string{"--address", env.RuntimeSocket, "--namespace", "k8s.io"}, args...)...)
		return strings.Fields(out), err
	}
	if err := n.undoImport(ctr); err != nil {
		return err
	}
	names := slices.Sorted(maps.Values(images))
	present, err := ctr("images", "list", "--quiet")
	missing := slices.ContainsFunc(names, func(name string) bool { return !slices.Contains(present, name) })
	if err != nil || !missing && n.text(importedFile) == env.Release.Key() {
		return err
	}
	if err := files.Remove(n.host.FS, importedFile); err != nil {
		return err
	}
	if err := files.Write(n.host.FS, importingFile, []byte(strings.Join(names, "\n")), 0o644); err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(images)) {
		if _, err := ctr("images", "import", binary(env, name+".tar")); err != nil {
			return err
		}
	}
	if err := n.host.FS.SyncAll(containerdRoot); err != nil {
		return err
	}
	if err := files.Write(n.host.FS, importedFile, []byte(env.Release.Key()), 0o644); err != nil {
		return err
	}
	return files.Remove(n.host.FS, importingFile)
}

// undoImport removes what an unfinished import has left. containerd records a
// layer durably before its files are, and would use the empty ones for good.
func (n *Node) undoImport(ctr func(...string) ([]string, error)) error {
	names := strings.Fields(n.text(importingFile))
	if len(names) == 0 {
		return nil
	}
	leases, err := ctr("leases", "list", "--quiet")
	if err == nil && len(leases) > 0 {
		_, err = ctr(append([]string{"leases", "delete", "--sync"}, leases...)...)
	}
	if err != nil {
		return err
	}
	// One at a time, as only the last of a call collects the garbage, if it exists.
	for _, name := range names {
		if _, err := ctr("images", "delete", "--sync", name); err != nil {
			return err
		}
	}
	return nil
}
