package cloud

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/nodefsm/nodefsm/actions/cloud/internal/kubeenv"
	"github.com/nodefsm/nodefsm/actions/cloud/internal/pods"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/internal/imagetar"
)

const (
	// importingFile lists the images that an unfinished import adds, and
	// importedFile names the release of the last one that has.
	importingFile, importedFile = home + "/images.importing", home + "/images.imported"
	containerdRoot              = "/var/lib/containerd"
)

// images returns, for each NAME.tar of the release that the node has a use for,
// NAME and the references to the images in it, of which the first is a tag.
func (n *instance) images(env *kubeenv.Env) (map[string][]string, error) {
	entries, err := files.List(n.host.FS, binary(env, ""))
	if err != nil {
		return nil, err
	}
	controlPlane := []string{pods.APIServer, pods.ControllerManager, pods.Scheduler}
	images := map[string][]string{}
	for _, entry := range entries {
		name, isImage := strings.CutSuffix(path.Base(entry), ".tar")
		if !isImage || env.Server == nil && (name == pods.Etcd || slices.Contains(controlPlane, name)) {
			continue
		}
		if images[name], err = n.references(entry); err != nil {
			return nil, fmt.Errorf("%s: %w", path.Base(entry), err)
		}
	}
	needed := []string{pods.Proxy}
	if env.Server != nil {
		needed = append(needed, controlPlane...)
	}
	for _, name := range needed {
		if images[name] == nil {
			return nil, fmt.Errorf("it has no kubernetes/server/bin/%s.tar", name)
		}
	}
	return images, nil
}

// references returns the tags and IDs of the images in a Docker archive.
func (n *instance) references(file string) (references []string, err error) {
	f, err := n.host.FS.Open(file)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	manifest, err := imagetar.Read(f)
	if err != nil {
		return nil, err
	}
	if len(manifest) == 0 || len(manifest[0].RepoTags) == 0 {
		return nil, errors.New("no manifest.json names an image in it")
	}
	for _, image := range manifest {
		references = append(append(references, image.RepoTags...), image.ID())
	}
	return references, nil
}

// ImportImages implements [actions.CloudKubelet].
func (n *instance) ImportImages(ctx context.Context) error {
	env := n.env()
	images, err := n.images(env)
	if err != nil {
		return err
	}
	ctr := func(args ...string) ([]string, error) { return n.runtime(env).Ctr(ctx, args...) }
	if err := n.undoImport(ctr); err != nil {
		return err
	}
	present, err := ctr("images", "list", "--quiet")
	archives, complete := slices.Sorted(maps.Keys(images)), n.text(importedFile) == env.Release.Key()
	var added []string
	for _, name := range archives {
		complete = complete && slices.Contains(present, images[name][0])
		added = append(added, images[name]...)
	}
	if err != nil || complete {
		return err
	}
	added = slices.DeleteFunc(added, func(reference string) bool { return slices.Contains(present, reference) })
	if err := files.Remove(n.host.FS, importedFile); err != nil {
		return err
	}
	if err := files.Write(n.host.FS, importingFile, []byte(strings.Join(added, "\n")), 0o644); err != nil {
		return err
	}
	for _, name := range archives {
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
func (n *instance) undoImport(ctr func(...string) ([]string, error)) error {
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
