package k3s

import (
	"cmp"
	"path"
	"slices"

	"github.com/nodefsm/nodefsm/actions"
)

// The places that k3s itself chooses. They are the same on every host.
const (
	DataDir      = "/var/lib/rancher/k3s"
	ServerDir    = DataDir + "/server"
	ManifestsDir = ServerDir + "/manifests"
	TLSDir       = ServerDir + "/tls"
	CredDir      = ServerDir + "/cred"
	TokenFile    = ServerDir + "/token"
	DBDir        = ServerDir + "/db"
	SQLiteFile   = DBDir + "/state.db"
	MigratedFile = SQLiteFile + ".migrated"
	EtcdDir      = DBDir + "/etcd"
	// EtcdWAL is what makes k3s take the node for an etcd member.
	EtcdWAL   = EtcdDir + "/member/wal"
	Tombstone = EtcdDir + "/tombstone"

	ConfigFile = "/etc/rancher/k3s/config.yaml"
	DropInDir  = ConfigFile + ".d"
)

// ConfigLimit is the most bytes that a file of k3s's configuration may have.
const ConfigLimit = 256 << 10

// Layout is the places that a host chooses. Start from [UsualLayout].
type Layout struct {
	// Binary is the installed k3s. Its aliases, such as kubectl, are linked beside it.
	Binary string
	// SpareBinary, if set, may be a copy of it. It is used only if its checksum is right.
	SpareBinary string
	// Log takes its output. Crash logs are kept beside it.
	Log string
	// RuntimeSocket is that of a container runtime which the host runs. It is empty if
	// k3s starts its own.
	RuntimeSocket string
	// RuntimeRoot and RuntimeState are the root and the state of that runtime, if it is a
	// containerd that [Steps.Containerd] declares.
	RuntimeRoot, RuntimeState string

	// Config, if set, is the file that k3s is told to read in place of [ConfigFile]. Then that one,
	// its drop-ins and [RegistriesFile] are the operator's, and count as part of Override.
	Config string

	// VersionFile is where the [Owner] reads the chosen release from.
	VersionFile string
	// Override is the operator's configuration of k3s, each change to which gets a trial.
	// GoodOverride keeps the last one that worked, and TrialOverride the one on trial.
	Override, GoodOverride, TrialOverride string
	// ChoiceNote keeps the chosen release, for while VersionFile is missing.
	ChoiceNote string
	// PastSecrets keeps those that k3s has been given, since its logs outlive them.
	PastSecrets string

	// Volume is a directory on the file system of [DataDir]. All of the following must be
	// on that too, since files are renamed between them and one sync must cover them all.
	Volume string
	// ReleaseDir holds a downloaded release, and during its trial the way back.
	ReleaseDir string
	// VersionNote holds the version and checksum of Binary, and so tells which release wrote the datastore.
	VersionNote string
	// Token and NodePassword are copies of those secrets that outlast a power cut.
	// Rotation holds both tokens while one replaces the other.
	Token, NodePassword, Rotation string
	// ClusterSettings holds the settings that a member has taken from its cluster.
	ClusterSettings string
	// Unpacked marks k3s's programs as whole, and StalePassword the cluster's record of
	// the node's password as outdated. FirstBootDone is for a host with no [Past].
	Unpacked, StalePassword, FirstBootDone string
	// Claims lists the host's files that say what is in the datastore. A copy of them is
	// set aside with it.
	Claims []string
	// FirstBootWork lists what else first boot leaves, and must make again for a new datastore.
	FirstBootWork []string
	// VolumeDirs hold a directory for each volume that the host's storage keeps, beside those
	// of k3s's own provisioner. Each name ends in a slash.
	VolumeDirs []string

	// OtherVolumes name the further file systems that must work, and have room, for a
	// trial to be fair or a file to count as damaged.
	OtherVolumes []string
}

// UsualLayout has k3s where its own installer puts it, the node's inputs in /etc/nodefsm,
// and all else beside k3s's data.
func UsualLayout() Layout {
	const own = "/var/lib/rancher/nodefsm"
	return Layout{
		Binary: actions.UsualK3sBinary, Log: "/var/log/k3s/k3s.log",
		VersionFile: "/etc/nodefsm/k3s-version", ChoiceNote: own + "/k3s-setting", PastSecrets: own + "/past-secrets.json",
		Override: "/etc/nodefsm/k3s.yaml", GoodOverride: own + "/override.yaml", TrialOverride: own + "/override.trial.yaml",
		Volume: "/var/lib", ReleaseDir: own + "/releases", VersionNote: own + "/k3s-installed",
		Token: own + "/token", NodePassword: own + "/node-password", Rotation: own + "/rotation.json",
		ClusterSettings: own + "/cluster-settings.json",
		Unpacked:        own + "/unpacked", StalePassword: own + "/password-stale", FirstBootDone: own + "/first-boot-done",
	}
}

// dropIn returns the path of one of the drop-ins that k3s reads.
func (l Layout) dropIn(name string) string { return path.Join(l.config()+".d", name) }

func (l Layout) config() string { return cmp.Or(l.Config, ConfigFile) }

// operatorsFile is the one that messages name for the override.
func (l Layout) operatorsFile() string {
	if l.Config != "" {
		return ConfigFile
	}
	return l.Override
}

// command returns what runs k3s as a server or an agent.
func (l Layout) command(role string, args ...string) actions.Command {
	if l.Config != "" {
		args = append([]string{"--config=" + l.Config}, args...)
	}
	// Embedded etcd lives on the latency of its syncs.
	return actions.Command{Path: l.Binary, Args: append([]string{role}, args...), UrgentIO: true}
}

// firstBootWork lists all by which a node is known to have come some way through first boot.
func (l Layout) firstBootWork() []string {
	return slices.DeleteFunc(slices.Concat([]string{l.FirstBootDone}, l.Claims, l.FirstBootWork), func(name string) bool { return name == "" })
}

// stagedDir holds a directory for a verified release, named by its version.
func (s *Steps) stagedDir() string { return path.Join(s.Layout.ReleaseDir, "staged") }

// backup returns the path of a part of the way back from a release, or of the whole.
func (s *Steps) backup(part ...string) string {
	return path.Join(s.Layout.backupDir(), path.Join(part...))
}

func (l Layout) backupDir() string { return path.Join(l.ReleaseDir, "backup") }
