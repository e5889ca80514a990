package k3s

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"path"
	"regexp"
	"strings"
	"syscall"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/aside"
	"github.com/nodefsm/nodefsm/actions/fetch"
	"github.com/nodefsm/nodefsm/actions/files"
)

const binaryLimit, sumsLimit = 2 << 30, 64 << 10

var sumLine = regexp.MustCompile(`(?m)^\x{FEFF}?\s*([0-9a-fA-F]{64})[ \t]+\*?(\S+)`)

// InstallK3s implements [actions.Installer].
func (s *Steps) InstallK3s(ctx context.Context) error {
	// A release is staged when the owner replaces one that will not start.
	_, staged, _ := s.releases()
	if done, err := files.Exists(s.FS, s.Layout.Unpacked); done && staged == "" || err != nil {
		return err
	}
	if err := files.Remove(s.FS, s.Layout.Unpacked); err != nil {
		return err
	}
	if err := s.installBinary(ctx, staged != ""); err != nil {
		return err
	}
	// k3s trusts a bundle that exists, and one from before a power cut may be hollow.
	if err := files.Remove(s.FS, bundlesDir, s.stagedDir()); err != nil {
		return err
	}
	if err := s.unpack(ctx, s.Layout.Binary); err != nil {
		return err
	}
	if _, err := s.askInstalled(ctx); err != nil {
		return err
	}
	if err := s.linkAliases(); err != nil {
		return err
	}
	return s.mark(s.Layout.Unpacked)
}

// installBinary puts the wanted release in place. A binary gets there only once it
// is verified, so one that runs is kept if it has data to serve, or if the wanted
// one cannot be had now and can follow as an update.
func (s *Steps) installBinary(ctx context.Context, replace bool) error {
	have, err := s.askInstalled(ctx)
	if err != nil {
		have = installed{version: s.installed().version, lost: true}
	}
	optional := !have.lost && !replace
	wish, err := s.releaseWish()
	switch {
	case optional && (err != nil || s.holdsData()):
		return nil
	case err != nil:
		return err
	}
	s.tolerate("a note of the chosen release", s.noteReleaseWish(wish))
	wish.published = true // with nothing to keep, the last setting is the best guess
	next := s.choose(wish, have).next
	if next == "" {
		return nil
	}
	if err := s.download(ctx, next); err != nil {
		if optional && have.version.MayBecome(next) && ctx.Err() == nil {
			s.tolerate("the wanted release of k3s", err)
			return nil
		}
		return err
	}
	if !have.version.MayBecome(next) {
		if err := s.Aside.Put(ctx, aside.Order{
			Aside: actions.Aside{Kind: actions.AsideRepair, About: "the datastore of a first boot that k3s " + string(have.version) + " did not finish"},
			Move:  datastoreFiles(),
		}); err != nil {
			return err
		}
	}
	return s.place(ctx, s.stagedBinary(next))
}

func (s *Steps) stagedBinary(version actions.K3sVersion) string {
	return path.Join(s.stagedDir(), string(version), "k3s")
}

// download stages a release whose digest and version are right.
func (s *Steps) download(ctx context.Context, version actions.K3sVersion) error {
	if staged, _ := s.AskVersion(ctx, s.stagedBinary(version)); staged == version || ctx.Err() != nil { // else it is missing or damaged
		return context.Cause(ctx)
	}
	incomingDir := path.Join(s.stagedDir(), "incoming")
	if err := files.Empty(s.FS, s.stagedDir(), incomingDir); err != nil {
		return err
	}
	asset, release := "k3s", strings.TrimSuffix(s.Source.URL, "/")+"/"+url.QueryEscape(string(version))+"/"
	if s.Arch != "amd64" {
		asset += "-" + s.Arch
	}
	binary := fetch.File{URL: release + asset, Limit: binaryLimit, Path: incomingDir + "/k3s", Mode: 0o755}
	if _, err := s.Source.Fetcher.Read(ctx, release+"sha256sum-"+s.Arch+".txt", sumsLimit, func(sums []byte) (err error) {
		binary.Digest, err = digestOf(sums, asset)
		return err
	}); err != nil {
		return err
	}
	if err := s.Source.Fetcher.Save(ctx, binary); err != nil {
		return err
	}
	if got, err := s.AskVersion(ctx, binary.Path); err != nil {
		return err
	} else if got != version {
		return fmt.Errorf("%w: release %s says that it is %.40s", errWrongVersion, version, got)
	}
	return files.Rename(s.FS, incomingDir, path.Dir(s.stagedBinary(version)))
}

// digestOf finds a file in the output of sha256sum.
func digestOf(sums []byte, name string) (string, error) {
	for _, m := range sumLine.FindAllSubmatch(sums, -1) {
		if string(m[2]) == name {
			return string(m[1]), nil
		}
	}
	return "", fmt.Errorf("it lists no SHA-256 checksum for %s", name)
}

// place makes a binary the installed one, in one step, and leaves it where it is too.
func (s *Steps) place(ctx context.Context, binary string) error {
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.answer = answer{}
	}()
	draft := s.Layout.Binary + ".new"
	if err := errors.Join(files.MakeDir(s.FS, path.Dir(draft)), files.Remove(s.FS, draft)); err != nil {
		return err
	}
	err := s.FS.Link(binary, draft)
	if errors.Is(err, syscall.EXDEV) && stampOf(s.FS, binary) == stampOf(s.FS, s.Layout.Binary) {
		return nil // a roll-back must not need room for a copy of what is there
	}
	if err := s.orCopy(ctx, err, binary, draft); err != nil {
		return err
	}
	if err := files.Rename(s.FS, draft, s.Layout.Binary); err != nil {
		return err
	}
	return files.Remove(s.FS, draft) // a rename between two names of one file removes neither
}

// orCopy copies a file if linkErr says that it could not be linked across file systems.
func (s *Steps) orCopy(ctx context.Context, linkErr error, from, to string) error {
	if !errors.Is(linkErr, syscall.EXDEV) {
		return linkErr
	}
	if err := files.Copy(ctx, s.FS, from, to); err != nil {
		return errors.Join(err, files.Remove(s.FS, to))
	}
	return nil
}

// linkAliases leaves alone a client that someone else has put there.
func (s *Steps) linkAliases() error {
	var errs []error
	dir, binary := path.Split(s.Layout.Binary)
	for _, alias := range Aliases() {
		if target, _ := s.FS.Readlink(dir + alias); target == binary || !files.Present(s.FS, dir+alias) {
			errs = append(errs, files.Link(s.FS, binary, dir+alias))
		}
	}
	return errors.Join(errs...)
}

// Aliases lists the names by which k3s is also its clients.
func Aliases() []string { return []string{"kubectl", "crictl", "ctr"} }
