package k3s

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strings"

	"go.uber.org/zap"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/internal/input"
)

// A k3s binary unpacks its programs into a bundle, bundlesDir/<hash>, and points
// currentLink there. If the bundle exists it verifies nothing and leaves the link.
const (
	bundlesDir  = DataDir + "/data"
	currentLink = bundlesDir + "/current"
	// usedDir has a file for each bundle that this boot has run programs from.
	// It holds the bundle's version, if that is known.
	usedDir = actions.RunDir + "/bundles"

	containerdBinary = actions.K3sBundleBin + "/containerd"
	// bundleSeal has a [files.Sample] of each program, by its name in the bundle.
	bundleSeal = currentLink + "/nodefsm-seal.json"
)

var errUnlinked = errors.New("unpack k3s")

// unpack makes a binary's bundle exist, durably.
func (s *Steps) unpack(ctx context.Context, binary string) error {
	actions.Waiting(ctx, "k3s to unpack itself")
	defer actions.Waiting(ctx, "")
	var fault error
	if err := s.patiently(ctx, bundlesDir, func(ctx context.Context) error {
		// Any subcommand unpacks. This one then finds fault with most kernels, unless it is killed first.
		_, fault = s.run(ctx, actions.Forever, actions.Command{Path: binary, Args: []string{"check-config"}})
		exit, ran := errors.AsType[*actions.ExitError](fault)
		if fault != nil && (!ran || exit.Code < 0 || ctx.Err() != nil || strings.Contains(exit.Stderr, "extracting data")) {
			return fault
		}
		return s.sync()
	}); err != nil {
		return fmt.Errorf("unpack k3s: %w", err)
	}
	if _, missing := s.FS.Stat(containerdBinary); missing != nil {
		return fmt.Errorf("%w: %w", errUnlinked, errors.Join(missing, fault))
	}
	if !files.Present(s.FS, bundleSeal) {
		s.tolerate("a seal of k3s's programs", s.sealBundle())
	}
	return nil
}

// EnsureBundle unpacks k3s if its bundle is missing, and afresh if that is suspect,
// has no marker or differs from its seal. k3s never checks a bundle again, and a cut can hollow one
// that it has unpacked by itself. A host that runs the bundle's containerd calls it
// before each start of that. On any other, each start of k3s does.
func (s *Steps) EnsureBundle(ctx context.Context, suspect bool) error {
	suspect = suspect && s.diskFault() == nil // or that is why, and no other could be unpacked
	vouched, err := files.Exists(s.FS, s.Layout.Unpacked)
	if err != nil || vouched && !suspect && s.bundleIsWhole() {
		return err
	}
	if _, err := s.AskVersion(ctx, s.Layout.Binary); err != nil {
		return cmp.Or(s.suspectBinary(ctx), err) // then the bundle could not be had again
	}
	if err := files.Remove(s.FS, s.Layout.Unpacked); err != nil {
		return err
	}
	if name := s.currentBundle(); name != "" {
		if err := files.Remove(s.FS, path.Join(bundlesDir, name)); err != nil {
			return err
		}
	}
	err = s.unpack(ctx, s.Layout.Binary)
	if errors.Is(err, errUnlinked) { // k3s links only a bundle that it has just unpacked
		if err = files.Remove(s.FS, bundlesDir); err == nil {
			err = s.unpack(ctx, s.Layout.Binary)
		}
	}
	if err != nil {
		return cmp.Or(s.suspectBinary(ctx), err)
	}
	s.tolerate("the marker of the bundle", s.mark(s.Layout.Unpacked))
	return nil
}

// bundleIsWhole compares the current bundle with its seal, and seals one that has none.
func (s *Steps) bundleIsWhole() bool {
	if _, missing := s.FS.Stat(containerdBinary); missing != nil {
		return false
	}
	sealed, err := input.ReadJSON[map[string]string](s.FS, bundleSeal)
	if errors.Is(err, fs.ErrNotExist) {
		s.tolerate("a seal of k3s's programs", s.sealBundle())
		return true
	}
	for name, want := range sealed {
		if have, _ := files.Sample(s.FS, path.Join(currentLink, name)); have != want { // one that cannot be read has none
			err = errors.New(name + " has changed")
			break
		}
	}
	if err != nil && s.diskFault() == nil {
		s.Log.Warn("unpacking k3s again", zap.Error(err))
		return false
	}
	return true
}

// sealBundle leaves out the links, some of which k3s's programs change.
func (s *Steps) sealBundle() error {
	seal, dir := map[string]string{}, path.Join(bundlesDir, s.currentBundle())
	if err := files.Walk(s.FS, dir+"/bin", func(name string, info fs.FileInfo) (err error) {
		if info.Mode().IsRegular() {
			seal[strings.TrimPrefix(name, dir+"/")], err = files.Sample(s.FS, name)
		}
		return err
	}); err != nil {
		return err
	}
	content, err := json.Marshal(seal)
	if err != nil {
		return err
	}
	return files.Write(s.FS, bundleSeal, content, 0o644)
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
	return files.Link(s.FS, path.Join(bundlesDir, name), currentLink)
}

// PinBundle keeps the current bundle from being pruned during this boot: the
// shims of running pods live in it.
func (s *Steps) PinBundle() error { return s.noteBundle("") }

// noteBundle is [Steps.PinBundle] that also notes the bundle's version, if that is given.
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
		if name := path.Base(note); text(s.FS, note) == string(version) && files.Present(s.FS, path.Join(bundlesDir, name)) {
			return name
		}
	}
	return ""
}

// pruneBundles removes the bundles that nothing runs from, and those half unpacked.
func (s *Steps) pruneBundles() error {
	entries, err := files.List(s.FS, bundlesDir)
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
