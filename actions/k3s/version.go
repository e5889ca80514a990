package k3s

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"strings"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/internal/input"
)

// errWrongVersion says that a binary is not the release that it should be.
var errWrongVersion = errors.New("version mismatch")

var versionLine = regexp.MustCompile(`(?m)^k3s\S* version (\S+)`)

// AskVersion runs a k3s binary to learn its version.
func (s *Steps) AskVersion(ctx context.Context, binary string) (actions.K3sVersion, error) {
	if _, err := s.FS.Stat(binary); err != nil {
		return "", err
	}
	output, err := s.run(ctx, time.Minute, actions.Command{Path: binary, Args: []string{"--version"}})
	if err != nil {
		return "", err
	}
	m := versionLine.FindSubmatch(output)
	if m == nil {
		return "", fmt.Errorf("%w: %s --version names no version", errWrongVersion, binary)
	}
	return actions.K3sVersion(m[1]), nil
}

// Noted returns the release that was last seen installed, or "", and runs no
// program. Unless it is current, the binary has been replaced or lost since.
func (l Layout) Noted(fsys actions.FS) (version actions.K3sVersion, current bool) {
	noted := l.binaryNote(fsys)
	return noted.version, noted.stamp == stampOf(fsys, l.Binary)
}

// binaryNote is what [Layout.VersionNote] says of the binary, as it was when it first named its version.
type binaryNote struct {
	version    actions.K3sVersion
	stamp, sum string
}

func (l Layout) binaryNote(fsys actions.FS) binaryNote {
	first, sum, _ := strings.Cut(text(fsys, l.VersionNote), "\n")
	version, stamp, _ := strings.Cut(first, " ")
	if actions.K3sVersion(version).Minor() == 0 {
		return binaryNote{}
	}
	return binaryNote{actions.K3sVersion(version), stamp, sum}
}

// noteVersion reads the whole binary, once after each change.
func (s *Steps) noteVersion(version actions.K3sVersion) error {
	stamp := stampOf(s.FS, s.Layout.Binary)
	if noted := s.Layout.binaryNote(s.FS); noted.version == version && noted.stamp == stamp && noted.sum != "" {
		return nil
	}
	sum, err := files.Checksum(s.FS, s.Layout.Binary)
	if files.IgnoreMissing(err) != nil {
		return err
	}
	return files.Update(s.FS, s.Layout.VersionNote, fmt.Appendf(nil, "%s %s\n%s\n", version, stamp, sum), 0o644)
}

// stampOf tells one binary from another, and survives "cp -a".
func stampOf(fsys actions.FS, binary string) string {
	info, err := fsys.Stat(binary)
	if err != nil {
		return "none"
	}
	return fmt.Sprint(info.Size(), info.ModTime().UnixNano())
}

// releaseWish is the release of k3s that is asked for.
type releaseWish struct {
	// version is the owner's choice, else the default. While the choice cannot be
	// found, it is the last that was.
	version actions.K3sVersion
	// chosen says that it is the owner's, and published that the owner's file is there.
	chosen, published bool
}

// unknown reports whether the file has held a choice and is missing now.
func (w releaseWish) unknown() bool { return w.chosen && !w.published }

// from returns the release that a node which runs have should run. The default
// never lowers the minor version.
func (w releaseWish) from(have actions.K3sVersion) actions.K3sVersion {
	if !w.chosen && w.version.Minor() < have.Minor() {
		return have
	}
	return w.version
}

// Wanted returns the release that is asked of a node which runs have, or of a blank one.
// If the owner's choice cannot be used, it returns the default and says why.
func (s *Steps) Wanted(have actions.K3sVersion) (actions.K3sVersion, error) {
	wish, err := s.releaseWish()
	return wish.from(have), err
}

// releaseWish fails if the choice is there and cannot be used.
func (s *Steps) releaseWish() (releaseWish, error) {
	choice, err := s.choice()
	published := err == nil
	if errors.Is(err, fs.ErrNotExist) {
		var noted []byte
		if noted, err = files.Read(s.FS, s.Layout.ChoiceNote, 4096); actions.K3sVersion(noted).Valid() {
			choice = actions.K3sVersion(noted)
		}
	}
	return releaseWish{version: cmp.Or(choice, s.Source.Default), chosen: choice != "", published: published}, files.IgnoreMissing(err)
}

// choice checks what the owner says, since a tag becomes part of paths and URLs.
func (s *Steps) choice() (actions.K3sVersion, error) {
	switch choice, err := s.Owner.ChosenRelease(); {
	case errors.Is(err, fs.ErrNotExist), len(input.Problems(err)) > 0:
		return "", err
	case err != nil:
		return "", input.Remediable(actions.RemedyOf(err), s.Layout.VersionFile, "cannot be read: %v", err)
	case choice != "" && !choice.Valid():
		return "", input.Unusable(s.Layout.VersionFile, "%.80q is not like v1.34.2+k3s1", choice)
	default:
		return choice, nil
	}
}

// noteReleaseWish remembers a choice, for the time that its file is missing.
func (s *Steps) noteReleaseWish(w releaseWish) error {
	switch {
	case !w.published:
		return nil
	case !w.chosen:
		return files.Remove(s.FS, s.Layout.ChoiceNote)
	}
	return files.Update(s.FS, s.Layout.ChoiceNote, []byte(w.version), 0o644)
}
