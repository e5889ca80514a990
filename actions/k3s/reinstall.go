package k3s

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"path"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
)

// checkBinary is the [check] of [actions.PartBinary].
func (s *Steps) checkBinary(ctx context.Context) error {
	damage := actions.Damage{Path: s.Layout.Binary}
	noted := s.Layout.binaryNote(s.FS)
	switch sum, err := files.Checksum(s.FS, damage.Path); {
	case errors.Is(err, fs.ErrNotExist):
		damage.Why = "it is missing"
	case files.Unreadable(s.FS, damage.Path, err):
		damage.Why = "it cannot be read: " + err.Error()
	case err != nil, sum == noted.sum:
		return err
	case noted.sum != "" && noted.stamp == stampOf(s.FS, damage.Path):
		damage.Why = "its checksum has changed"
	default: // someone may have put another release there
		if _, err = s.AskVersion(ctx, damage.Path); err == nil {
			return nil
		}
		damage.Why = "it does not run: " + err.Error()
	}
	return damage
}

// suspectBinary looks at the binary after it has failed, and returns only [actions.Damage].
func (s *Steps) suspectBinary(ctx context.Context) error {
	if damage, found := errors.AsType[actions.Damage](s.Examine(ctx, actions.PartBinary)); found {
		return damage
	}
	return nil
}

// ReinstallK3s implements [actions.Installer]. A spare copy with the right checksum saves the download.
func (s *Steps) ReinstallK3s(ctx context.Context) error {
	noted := s.Layout.binaryNote(s.FS)
	wanted, _ := s.Wanted("") // an unusable choice counts as none
	version := cmp.Or(noted.version, wanted)
	source := path.Join(s.Layout.ReleaseDir, "spare")
	if err := files.Remove(s.FS, source, s.stagedBinary(version)); err != nil { // the staged one may be the same file
		return err
	}
	var err error
	if sum, unread := files.Checksum(s.FS, s.Layout.SpareBinary); unread == nil && sum == noted.sum {
		err = files.Copy(ctx, s.FS, s.Layout.SpareBinary, source)
	} else {
		source, err = s.stagedBinary(version), s.download(ctx, version)
	}
	if err != nil {
		return err
	}
	if err := s.place(ctx, source); err != nil {
		return err
	}
	_, err = s.askInstalled(ctx)
	return errors.Join(err, s.linkAliases(), files.Remove(s.FS, source))
}
