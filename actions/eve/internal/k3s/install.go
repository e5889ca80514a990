package k3s

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"path"
	"regexp"
	"strings"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/aside"
	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
	"github.com/nodefsm/nodefsm/actions/fetch"
	"github.com/nodefsm/nodefsm/actions/files"
)

const (
	// stagedDir holds a directory for a verified release, named by its version.
	stagedDir   = device.VarLib + "/k3s/staged"
	incomingDir = stagedDir + "/incoming"

	binaryLimit, sumsLimit = 2 << 30, 64 << 10
)

var sumLine = regexp.MustCompile(`(?m)^\x{FEFF}?\s*([0-9a-fA-F]{64})[ \t]+\*?(\S+)`)

// InstallK3s implements [actions.Installer].
func (s *Steps) InstallK3s(ctx context.Context) error {
	// A release is staged when the controller replaces one that will not start.
	_, staged, _ := s.Releases()
	if done, err := files.Exists(s.FS, string(device.K3sUnpacked)); done && staged == "" || err != nil {
		return err
	}
	if err := s.Unmark(device.K3sUnpacked); err != nil {
		return err
	}
	if err := s.installBinary(ctx, staged != ""); err != nil {
		return err
	}
	// k3s trusts a bundle that exists, and one from before a power cut may be hollow.
	if err := files.Remove(s.FS, dataDir, stagedDir); err != nil {
		return err
	}
	if err := s.unpack(ctx, actions.K3sBinary); err != nil {
		return err
	}
	if _, err := s.askInstalled(ctx); err != nil {
		return err
	}
	if err := s.linkAliases(); err != nil {
		return err
	}
	return s.Mark(device.K3sUnpacked)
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
	wish, err := s.ReleaseWish()
	switch {
	case optional && (err != nil || s.holdsData()):
		return nil
	case err != nil:
		return err
	}
	s.Tolerate("a note of k3s.version", s.NoteReleaseWish(wish))
	wish.Published = true // with nothing to keep, the last setting is the best guess
	next := s.choose(wish, have).next
	if next == "" {
		return nil
	}
	if err := s.download(ctx, next); err != nil {
		if optional && have.version.MayBecome(next) && ctx.Err() == nil {
			s.Tolerate("the wanted release of k3s", err)
			return nil
		}
		return err
	}
	if !have.version.MayBecome(next) {
		if err := s.Aside().Put(ctx, aside.Order{
			Aside: actions.Aside{Kind: actions.AsideRepair, About: "the datastore of a first boot that k3s " + string(have.version) + " did not finish"},
			Move:  datastoreFiles(),
		}); err != nil {
			return err
		}
	}
	return s.place(stagedBinary(next))
}

func stagedBinary(version actions.K3sVersion) string {
	return path.Join(stagedDir, string(version), "k3s")
}

// download stages a release whose digest and version are right.
func (s *Steps) download(ctx context.Context, version actions.K3sVersion) error {
	if files.Present(s.FS, stagedBinary(version)) {
		return nil
	}
	if err := files.Remove(s.FS, stagedDir); err != nil {
		return err
	}
	asset, release := "k3s", strings.TrimSuffix(s.Settings.URLs.K3s, "/")+"/"+url.QueryEscape(string(version))+"/"
	if s.Arch != "amd64" {
		asset += "-" + s.Arch
	}
	binary := fetch.File{URL: release + asset, Limit: binaryLimit, Path: incomingDir + "/k3s", Mode: 0o755}
	if _, err := s.Fetcher().Read(ctx, release+"sha256sum-"+s.Arch+".txt", sumsLimit, func(sums []byte) (err error) {
		binary.Digest, err = digestOf(sums, asset)
		return err
	}); err != nil {
		return err
	}
	if err := s.Fetcher().Save(ctx, binary); err != nil {
		return err
	}
	if got, err := s.AskK3sVersion(ctx, binary.Path); err != nil {
		return err
	} else if got != version {
		return fmt.Errorf("%w: release %s says that it is %.40s", device.ErrWrongVersion, version, got)
	}
	return files.Rename(s.FS, incomingDir, path.Dir(stagedBinary(version)))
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
func (s *Steps) place(binary string) error {
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.answer = answer{}
	}()
	draft := actions.K3sBinary + ".new"
	if err := errors.Join(files.MakeDir(s.FS, path.Dir(draft)), files.Remove(s.FS, draft)); err != nil {
		return err
	}
	if err := s.FS.Link(binary, draft); err != nil {
		return err
	}
	if err := files.Rename(s.FS, draft, actions.K3sBinary); err != nil {
		return err
	}
	return files.Remove(s.FS, draft) // a rename between two names of one file removes neither
}

// linkAliases adds the names by which k3s is also its clients.
func (s *Steps) linkAliases() error {
	var errs []error
	for _, alias := range aliases() {
		errs = append(errs, files.Link(s.FS, "k3s", path.Join(path.Dir(actions.K3sBinary), alias)))
	}
	return errors.Join(errs...)
}

func aliases() []string { return []string{"kubectl", "crictl", "ctr"} }
