package device

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/eve/internal/pillar"
	"github.com/nodefsm/nodefsm/actions/files"
)

const (
	// InstalledNote holds the version of the k3s binary, and that file's size and
	// time. It goes with the datastore, so it also tells which release wrote that.
	InstalledNote = OwnDir + "/k3s-installed"
	// SettingNote holds the last k3s.version that pillar published, unless that was empty.
	SettingNote = VaultDir + "/k3s-setting"
)

// ErrWrongVersion says that a binary is not the release that it should be.
var ErrWrongVersion = errors.New("version mismatch")

var versionLine = regexp.MustCompile(`(?m)^k3s\S* version (\S+)`)

// AskK3sVersion runs a k3s binary to learn its version.
func (d *Device) AskK3sVersion(ctx context.Context, binary string) (actions.K3sVersion, error) {
	if _, err := d.FS.Stat(binary); err != nil {
		return "", err
	}
	output, err := d.Run(ctx, time.Minute, actions.Command{Path: binary, Args: []string{"--version"}})
	if err != nil {
		return "", err
	}
	m := versionLine.FindSubmatch(output)
	if m == nil {
		return "", fmt.Errorf("%w: %s --version names no version", ErrWrongVersion, binary)
	}
	return actions.K3sVersion(m[1]), nil
}

// NotedK3s returns the release that was last seen installed, or "", and runs no
// program. Unless it is current, the binary has been replaced or lost since.
func (d *Device) NotedK3s() (version actions.K3sVersion, current bool) {
	noted, stamp, _ := strings.Cut(d.Text(InstalledNote), " ")
	if actions.K3sVersion(noted).Minor() == 0 {
		return "", false
	}
	return actions.K3sVersion(noted), d.Copied || stamp == d.K3sStamp()
}

// NoteK3s records the version of the installed binary.
func (d *Device) NoteK3s(version actions.K3sVersion) error {
	return files.Update(d.FS, InstalledNote, []byte(string(version)+" "+d.K3sStamp()+"\n"), 0o644)
}

// K3sStamp tells one installed binary from another, and survives "cp -a".
func (d *Device) K3sStamp() string {
	info, err := d.FS.Stat(actions.K3sBinary)
	if err != nil {
		return "none"
	}
	return fmt.Sprint(info.Size(), info.ModTime().UnixNano())
}

// ReleaseWish is the release of k3s that is asked for.
type ReleaseWish struct {
	// Version is the controller's setting, else the built-in release. While the
	// topic is missing, the setting is the one that it last had.
	Version actions.K3sVersion
	// Set says that it is the controller's, and Published that the topic is there.
	// Pillar publishes none until the setting is first used.
	Set, Published bool
}

// Unknown reports whether the topic has held a setting and is missing now.
func (w ReleaseWish) Unknown() bool { return w.Set && !w.Published }

// From returns the release that a node which runs have should run. The built-in
// one never lowers the minor version.
func (w ReleaseWish) From(have actions.K3sVersion) actions.K3sVersion {
	if !w.Set && w.Version.Minor() < have.Minor() {
		return have
	}
	return w.Version
}

// ReleaseWish fails if the topic is there and cannot be used.
func (d *Device) ReleaseWish() (ReleaseWish, error) {
	setting, err := pillar.K3sVersion(d.FS)
	published := err == nil
	if !published && files.IgnoreMissing(err) == nil {
		var noted []byte
		if noted, err = files.Read(d.FS, SettingNote, 4096); pillar.IsK3sVersion(string(noted)) {
			setting = string(noted)
		}
	}
	version := actions.K3sVersion(cmp.Or(setting, d.Settings.Versions.K3s))
	return ReleaseWish{Version: version, Set: setting != "", Published: published}, files.IgnoreMissing(err)
}

// NoteReleaseWish remembers a published setting, for the time that its topic is missing.
func (d *Device) NoteReleaseWish(w ReleaseWish) error {
	switch {
	case !w.Published:
		return nil
	case !w.Set:
		return files.Remove(d.FS, SettingNote)
	}
	return files.Update(d.FS, SettingNote, []byte(w.Version), 0o644)
}
