package eve

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"

	"github.com/spf13/afero"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
	"github.com/nodefsm/nodefsm/actions/eve/internal/pillar"
	"github.com/nodefsm/nodefsm/actions/eve/internal/snapshot"
	"github.com/nodefsm/nodefsm/actions/eve/internal/upkeep"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/internal/input"
	"github.com/nodefsm/nodefsm/actions/k3s"
)

const (
	hostNameFile = "/proc/sys/kernel/hostname"
	// archFile tells a copy's reader the node's architecture, which may not be its own.
	archFile = actions.RunDir + "/arch"
)

// evidence is files by their paths.
type evidence map[string][]byte

// Evidence returns files, by path, in which [ObserveCopy] sees what the node
// shows, and which hold no secret. Nothing is copied unless it is known to be
// harmless: inputs are cut down to the fields that are read, tokens get aliases,
// and a line of text stands for each file whose presence or size is what counts.
func (s Support) Evidence() map[string][]byte {
	e := evidence{archFile: []byte(s.d.Arch + "\n")}
	for _, name := range []string{device.PersistTypeFile, device.ReleaseFile, hostNameFile, actions.BootIDFile} {
		s.copyText(e, name)
	}
	maps.Copy(e, pillar.Censor(s.d.FS, device.JoinFile))
	if request, err := upkeep.ReadVNCRequest(s.d.FS); !errors.Is(err, fs.ErrNotExist) {
		e[actions.VNCRequestFile] = input.StandIn(request, err)
	}
	if agent := pillar.ReadNodeAgent(s.d.FS); agent.UpdateInprogress {
		e[pillar.NodeAgentTopic] = input.StandIn(agent, nil)
	}
	s.standIn(e, append(s.breakpoints(), string(device.LaterStopFlag), string(device.StartFlag), actions.RegistrationFile)...)
	s.standIn(e, s.d.Settings.Maintenance.Sentinel)
	maps.Copy(e, s.server.K3s.CensorConfigs())

	if s.d.Mounted() || s.d.Has(device.K3sUnpacked) { // cluster-init.sh may have mounted it
		s.varLib(e)
	} else {
		e[device.Ext4Root] = []byte("/var/lib was not mounted, so nothing is known of it.\n")
	}
	return e
}

func (s Support) varLib(e evidence) {
	e[device.OwnDir+"/.keep"] = nil // with no markers at all, it is still mounted
	names, _ := files.List(s.d.FS, device.VarLib)
	for _, name := range names {
		if info, err := s.d.FS.Lstat(name); err == nil && info.Mode().IsRegular() {
			s.standIn(e, name)
		}
	}
	for _, marker := range []device.Marker{device.AppliedVersion, device.AddOnsMissing, device.Transition, device.StartupRank} {
		s.copyText(e, string(marker))
	}
	s.copyText(e, device.InstalledNote)
	s.copyText(e, device.SettingNote)
	staged, _ := afero.Glob(s.d.FS, path.Join(device.VarLib, "k3s/staged/*/k3s")) // the pattern is well formed
	s.standIn(e, slices.Concat(staged, snapshot.Compared(), []string{k3s.EtcdWAL, k3s.Tombstone, k3s.MigratedFile, device.WatchCacheDropIn})...)

	saved, _ := snapshot.Find(s.d.FS) // one that cannot be read is left out
	if saved.Dir == "" {
		return
	}
	for _, name := range append(snapshot.Compared(), snapshot.Seals()...) {
		s.standIn(e, saved.CopyOf(name))
	}
	live, liveErr := s.d.FS.Stat(k3s.SQLiteFile)
	copied, copiedErr := s.d.FS.Stat(saved.CopyOf(k3s.SQLiteFile))
	if name := saved.CopyOf(k3s.SQLiteFile); liveErr == nil && copiedErr == nil && live.Size() < copied.Size() {
		e[name] = append(e[name], "It is larger than the live one.\n"...)
	}
}

func (s Support) copyText(e evidence, name string) {
	if files.Present(s.d.FS, name) {
		e[name] = []byte(s.d.Redact(s.d.Text(name)) + "\n")
	}
}

// standIn notes files without opening them. An empty one stays empty, and all
// others get the same length.
func (s Support) standIn(e evidence, names ...string) {
	for _, name := range names {
		switch info, err := s.d.FS.Stat(name); {
		case err != nil:
		case info.IsDir():
			e[name+"/.keep"] = nil
		case info.Size() == 0:
			e[name] = nil
		default:
			e[name] = fmt.Appendf(nil, "This stands for a file of %15d bytes.\n", info.Size())
		}
	}
}
