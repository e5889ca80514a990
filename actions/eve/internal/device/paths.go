package device

import (
	"strings"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/k3s"
)

// The places on an EVE node that more than one package uses. Those that wake
// chores are in package actions.
const (
	VarLib   = "/var/lib"
	LogDir   = "/persist/kubelog"
	Vault    = "/persist/vault"
	Volumes  = Vault + "/volumes"
	Ext4Root = Vault + "/kube"
	// SnapshotDir holds the copy of /var/lib that first boot ends with.
	SnapshotDir = Vault + "/kube-save-var-lib"

	// VaultDir is for what outlasts a return to the snapshot, and OwnDir for what
	// goes with k3s's datastore.
	VaultDir = Vault + "/nodefsm"
	OwnDir   = VarLib + "/nodefsm"

	WatchCacheDropIn  = "/etc/kube/04-multinode-watch-cache.yaml"
	OverrideFile      = Vault + "/k3s-user-override.yaml"
	JoinFile          = OwnDir + "/join.json"
	SavedToken        = OwnDir + "/token"
	SavedNodePassword = VarLib + "/k3s-node-password"
	containerdState   = "/run/containerd-user"
	ContainerdSocket  = containerdState + "/containerd.sock"
	RegistrationCopy  = k3s.ManifestsDir + "/persist-registration.yaml"

	// GoodOverride is the last one that k3s worked with. Missing and empty are the same.
	GoodOverride  = VaultDir + "/override.yaml"
	TrialOverride = VaultDir + "/override.trial.yaml"

	// Pillar and edgeview read the kubeconfigs from here.
	KubeconfigCopy      = "/run/.kube/k3s/k3s.yaml"
	DebugKubeconfigCopy = "/run/.kube/k3s/user.yaml"

	ReleaseFile     = "/run/eve-release"
	PersistTypeFile = "/run/eve.persist_type"
	BreakpointDir   = "/persist/k3s"
)

// The two directories in which the CNI programs are looked for.
const (
	CNIDir    = VarLib + "/cni/bin"
	OptCNIDir = "/opt/cni/bin"
)

const (
	// InstalledNote holds the version of the k3s binary, and goes with the datastore.
	InstalledNote = OwnDir + "/k3s-installed"
	// SettingNote holds the last k3s.version that pillar published, unless that was empty.
	SettingNote = VaultDir + "/k3s-setting"
)

// Layout is where k3s and all that goes with it are on EVE.
func Layout() k3s.Layout {
	return k3s.Layout{
		Binary: actions.EVEK3sBinary, Log: LogDir + "/k3s.log", RuntimeSocket: ContainerdSocket,
		RuntimeRoot: actions.EVERuntimeRoot, RuntimeState: containerdState,
		SpareBinary: SnapshotDir + strings.TrimPrefix(actions.EVEK3sBinary, VarLib),
		VersionFile: actions.K3sVersionTopic, ChoiceNote: SettingNote, PastSecrets: VaultDir + "/past-secrets.json",
		Override: OverrideFile, GoodOverride: GoodOverride, TrialOverride: TrialOverride,
		Volume: VarLib, ReleaseDir: VarLib + "/k3s", VersionNote: InstalledNote,
		Token: SavedToken, NodePassword: SavedNodePassword, Rotation: RotationFile,
		ClusterSettings: OwnDir + "/cluster-settings.json",
		Unpacked:        string(K3sUnpacked), StalePassword: string(StalePassword), Claims: DatastoreMarkers(),
		FirstBootWork: []string{string(DebugUserDone), string(LabelsDone), SnapshotDir}, VolumeDirs: []string{Replicas},
		OtherVolumes: []string{"/persist", Vault},
	}
}
