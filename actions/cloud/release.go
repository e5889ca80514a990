package cloud

import (
	"context"
	"errors"
	"fmt"
	"path"
	"regexp"
	"strings"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/cloud/internal/kubeenv"
	"github.com/nodefsm/nodefsm/actions/cloud/internal/untar"
	"github.com/nodefsm/nodefsm/actions/fetch"
	"github.com/nodefsm/nodefsm/actions/files"
)

const (
	// releasesDir has a directory for each archive, which is whole if it exists.
	releasesDir = home + "/releases"
	// The machine and its chore can download at once, each in a place of its own.
	bootScratch, pushScratch = home + "/.boot", home + "/.push"
	packedName               = "/archive.tar.gz"

	archiveLimit, unpackedLimit = 4 << 30, 16 << 30
)

func releaseDir(a kubeenv.Archive) string { return path.Join(releasesDir, a.Key()) }

func binary(env *kubeenv.Env, name string) string {
	return path.Join(releaseDir(env.Release), "kubernetes/server/bin", name)
}

// InstallRelease implements [actions.CloudKubelet].
func (n *instance) InstallRelease(ctx context.Context) error {
	env := n.env()
	if err := n.stage(ctx, env, bootScratch); err != nil {
		return err
	}
	for _, name := range []string{"kubelet", "kubectl"} {
		if err := files.Link(n.host.FS, binary(env, name), path.Join(home, "bin", name)); err != nil {
			return err
		}
	}
	return nil
}

// stage puts the archives on disk, and checks that they have all that env needs.
func (n *instance) stage(ctx context.Context, env *kubeenv.Env, scratch string) error {
	for _, archive := range []kubeenv.Archive{env.Release, env.Manifests} {
		if len(archive.URLs) == 0 || files.Present(n.host.FS, releaseDir(archive)) {
			continue
		}
		arrived := fetch.Part(scratch + packedName)
		err := files.Empty(n.host.FS, scratch, arrived)
		if err == nil {
			err = n.unpack(ctx, archive, scratch)
		}
		if files.Present(n.host.FS, arrived) { // the next try goes on from there
			return err
		}
		if err := errors.Join(err, files.Remove(n.host.FS, scratch)); err != nil {
			return err
		}
	}
	_, err := n.run(ctx, binary(env, "kubelet"), "--version")
	if err == nil {
		_, err = n.images(env)
	}
	if err != nil {
		return fmt.Errorf("the release in %s: %w", releaseDir(env.Release), err)
	}
	if missing := n.firstMissing(kubeletFiles(env)); missing != "" {
		return fmt.Errorf("KUBELET_ARGS names %s, which the machine's image does not have", missing)
	}
	return nil
}

// fetchArchive returns the mirror that had the right file.
func (n *instance) fetchArchive(ctx context.Context, archive kubeenv.Archive, target string) (string, error) {
	defer actions.Waiting(ctx, "") // or the last mirror would be taken for the cause
	var failures []string
	var remedy actions.Remedy
	for _, mirror := range archive.URLs {
		err := n.download(ctx, mirror, archive.Hash, target)
		if err == nil {
			return mirror, nil
		}
		// A mirror that answers says more than one that does not.
		if failures = append(failures, err.Error()); remedy != fetch.WrongChecksum {
			remedy = actions.RemedyOf(err)
		}
	}
	key := archive.Name + "_URL"
	if remedy == fetch.WrongChecksum && archive.Hash != "" {
		key = archive.Name + "_HASH"
	}
	return "", remedy.Errorf("%s: %s", key, strings.Join(failures, "; "))
}

func (n *instance) unpack(ctx context.Context, archive kubeenv.Archive, scratch string) error {
	packed, tree := scratch+packedName, scratch+"/tree"
	mirror, err := n.fetchArchive(ctx, archive, packed)
	if err != nil {
		return err
	}
	f, err := n.host.FS.Open(packed)
	if err != nil {
		return err
	}
	defer f.Close()
	if err := untar.Unpack(ctx, n.host.FS, f, tree, unpackedLimit); err != nil {
		return fmt.Errorf("unpack %s: %w", mirror, err)
	}
	if err := errors.Join(files.MakeDir(n.host.FS, releasesDir), n.host.FS.SyncAll(tree)); err != nil {
		return err
	}
	return files.Rename(n.host.FS, tree, releaseDir(archive))
}

// download verifies against hash, or else against the one beside the file.
func (n *instance) download(ctx context.Context, url, hash, target string) error {
	fetcher := fetch.Fetcher{Host: n.host, Sources: n.cfg.Sources, Proxy: n.cfg.Proxy}
	file, _, _ := strings.Cut(url, "?")
	published := func(suffix string) error {
		_, err := fetcher.Read(ctx, file+suffix+url[len(file):], 4096, func(content []byte) error {
			if hash = strings.TrimSpace(string(regexp.MustCompile(`(?i)^` + kubeenv.HashPattern + `(\s|$)`).Find(content))); hash == "" {
				return errors.New("it does not start with a checksum")
			}
			return nil
		})
		return err
	}
	if hash == "" {
		if err := published(".sha512"); err != nil && published(".sha1") != nil {
			return err
		}
	}
	actions.Progressed(ctx)
	return fetcher.Save(ctx, fetch.File{URL: url, Digest: hash, Limit: archiveLimit, Path: target, Mode: 0o600})
}

// prune removes the archives that env does not use. Each is renamed first, so
// that a part of one is never taken for the whole.
func (n *instance) prune(env *kubeenv.Env) error {
	dirs, err := files.List(n.host.FS, releasesDir)
	if err := errors.Join(err, files.Remove(n.host.FS, bootScratch)); err != nil {
		return err
	}
	for _, dir := range dirs {
		if dir == releaseDir(env.Release) || dir == releaseDir(env.Manifests) || n.Observe().Offered {
			continue
		}
		if err := files.Rename(n.host.FS, dir, bootScratch); err != nil {
			return err
		}
		if err := files.Remove(n.host.FS, bootScratch); err != nil {
			return err
		}
	}
	return nil
}
