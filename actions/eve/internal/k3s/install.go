package k3s

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"path"
	"regexp"
	"strings"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/internal/fetch"
)

const (
	// stagedDir holds a directory for a verified release, named by its version.
	stagedDir   = device.VarLib + "/k3s/staged"
	incomingDir = stagedDir + "/incoming"

	binaryLimit, sumsLimit = 2 << 30, 64 << 10
)

var (
	versionLine = regexp.MustCompile(`(?m)^k3s\S* version (\S+)`)
	sumLine     = regexp.MustCompile(`(?m)^\x{FEFF}?\s*([0-9a-fA-F]{64})[ \t]+\*?(\S+)`)

	errWrongVersion = errors.New("version mismatch")
)

// InstallK3s implements [actions.Installer]. A binary gets to its place only
// once it is verified, so one that is there and runs is kept.
func (s *Steps) InstallK3s(ctx context.Context) error {
	// A release is staged when the controller replaces one that will not start.
	replace := s.Staged() != ""
	if done, err := files.Exists(s.FS, string(device.K3sUnpacked)); done && !replace || err != nil {
		return err
	}
	if err := s.Unmark(device.K3sUnpacked); err != nil {
		return err
	}
	if _, err := s.versionOf(ctx, actions.K3sBinary); err != nil || replace {
		version, err := s.WantedVersion()
		if err != nil {
			return err
		}
		if err := s.download(ctx, version); err != nil {
			return err
		}
		if err := s.place(stagedBinary(version)); err != nil {
			return err
		}
	}
	// k3s trusts a bundle that exists, and one from before a power cut may be hollow.
	if err := files.Remove(s.FS, dataDir, stagedDir); err != nil {
		return err
	}
	if err := s.unpack(ctx, actions.K3sBinary); err != nil {
		return err
	}
	if err := s.linkAliases(); err != nil {
		return err
	}
	return s.Mark(device.K3sUnpacked)
}

// WantedVersion returns the controller's version, else the built-in one.
func (s *Steps) WantedVersion() (string, error) {
	wish, err := s.ReleaseWish()
	return string(wish.Version), err
}

func stagedBinary(version string) string { return path.Join(stagedDir, version, "k3s") }

// download stages a release whose digest and version are right.
func (s *Steps) download(ctx context.Context, version string) error {
	if files.Present(s.FS, stagedBinary(version)) {
		return nil
	}
	if err := files.Remove(s.FS, stagedDir); err != nil {
		return err
	}
	asset, release := "k3s", strings.TrimSuffix(s.Settings.URLs.K3s, "/")+"/"+url.QueryEscape(version)+"/"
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
	if got, err := s.versionOf(ctx, binary.Path); err != nil {
		return err
	} else if got != version {
		return fmt.Errorf("%w: release %s says that it is %.40s", errWrongVersion, version, got)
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

func (s *Steps) versionOf(ctx context.Context, binary string) (string, error) {
	if _, err := s.FS.Stat(binary); err != nil {
		return "", err
	}
	output, err := s.Run(ctx, time.Minute, actions.Command{Path: binary, Args: []string{"--version"}})
	if err != nil {
		return "", err
	}
	m := versionLine.FindSubmatch(output)
	if m == nil {
		return "", fmt.Errorf("%w: %s --version names no version", errWrongVersion, binary)
	}
	return string(m[1]), nil
}

// place makes a binary the installed one, in one step, and leaves it where it is too.
func (s *Steps) place(binary string) error {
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
