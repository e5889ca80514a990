package k3s

import (
	"context"
	"errors"
	"fmt"
	"path"
	"strings"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
	"github.com/nodefsm/nodefsm/actions/files"
)

// A k3s binary unpacks its programs into a bundle, dataDir/<hash>, and points
// currentLink there. If the bundle exists it verifies nothing and leaves the link.
const (
	dataDir     = device.K3sDir + "/data"
	currentLink = dataDir + "/current"
	// usedDir has a file for each bundle that this boot has run programs from.
	// It holds the bundle's version, if that is known.
	usedDir = device.RunDir + "/bundles"

	containerdBinary = actions.K3sBundleBin + "/containerd"
)

// unpack makes a binary's bundle exist, durably.
func (s *Steps) unpack(ctx context.Context, binary string) error {
	actions.Waiting(ctx, "k3s to unpack itself")
	defer actions.Waiting(ctx, "")
	var fault error
	if err := s.patiently(ctx, dataDir, func(ctx context.Context) error {
		// Any subcommand unpacks. This one then finds fault with most kernels.
		_, fault = s.Run(ctx, actions.Forever, actions.Command{Path: binary, Args: []string{"check-config"}})
		exit, ran := errors.AsType[*actions.ExitError](fault)
		if fault != nil && (!ran || ctx.Err() != nil || strings.Contains(exit.Stderr, "extracting data")) {
			return fault
		}
		return s.Sync()
	}); err != nil {
		return fmt.Errorf("unpack k3s: %w", err)
	}
	if _, missing := s.FS.Stat(containerdBinary); missing != nil {
		return fmt.Errorf("unpack k3s: %w", errors.Join(missing, fault))
	}
	return nil
}

// ensureBundle unpacks k3s if its bundle is missing, and afresh if that is suspect
// or has no marker. k3s never checks a bundle again, and a cut can hollow one
// that it has unpacked by itself.
func (s *Steps) ensureBundle(ctx context.Context, suspect bool) error {
	vouched, err := files.Exists(s.FS, string(device.K3sUnpacked))
	if _, missing := s.FS.Stat(containerdBinary); err != nil || vouched && !suspect && missing == nil {
		return err
	}
	if _, err := s.AskK3sVersion(ctx, actions.K3sBinary); err != nil {
		return err // then the bundle could not be had again
	}
	if err := s.Unmark(device.K3sUnpacked); err != nil {
		return err
	}
	if name := s.currentBundle(); name != "" {
		if err := files.Remove(s.FS, path.Join(dataDir, name)); err != nil {
			return err
		}
	}
	if err := s.unpack(ctx, actions.K3sBinary); err != nil {
		return err
	}
	s.Tolerate("the marker of the bundle", s.Mark(device.K3sUnpacked))
	return nil
}

// currentBundle returns the name of the bundle in use, or "".
func (s *Steps) currentBundle() string {
	target, err := s.FS.Readlink(currentLink)
	if err != nil {
		return ""
	}
	return path.Base(target)
}

func (s *Steps) useBundle(name string) error {
	return files.Link(s.FS, path.Join(dataDir, name), currentLink)
}

// noteBundle keeps the current bundle from being pruned during this boot: the
// shims of running pods live in it.
func (s *Steps) noteBundle(version actions.K3sVersion) error {
	name := s.currentBundle()
	if note := path.Join(usedDir, name); name != "" && (version != "" || !files.Present(s.FS, note)) {
		return files.Update(s.FS, note, []byte(version), 0o644)
	}
	return nil
}

// bundleOf returns the bundle that this boot has used for a version, or "".
func (s *Steps) bundleOf(version actions.K3sVersion) string {
	notes, _ := files.List(s.FS, usedDir) // without notes, k3s's own link stands
	for _, note := range notes {
		// A runner that was killed may have left the draft of a note.
		if name := path.Base(note); s.Text(note) == string(version) && files.Present(s.FS, path.Join(dataDir, name)) {
			return name
		}
	}
	return ""
}

// pruneBundles removes the bundles that nothing runs from, and those half unpacked.
func (s *Steps) pruneBundles() error {
	entries, err := files.List(s.FS, dataDir)
	current := s.currentBundle()
	if err != nil || current == "" {
		return err
	}
	for _, entry := range entries {
		name := path.Base(entry)
		info, err := s.FS.Lstat(entry)
		if err != nil || !info.IsDir() || name == "cni" || name == current || files.Present(s.FS, path.Join(usedDir, name)) {
			continue
		}
		if err := files.Remove(s.FS, entry); err != nil {
			return err
		}
	}
	return nil
}
