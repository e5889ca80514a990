package device

import "github.com/nodefsm/nodefsm/actions"

// The places on an EVE node that more than one package uses. Those that wake
// chores are in package actions.
const (
	VarLib   = "/var/lib"
	LogDir   = "/persist/kubelog"
	Vault    = "/persist/vault"
	Volumes  = Vault + "/volumes"
	Ext4Root = Vault + "/kube"

	// RunDir is for what one boot remembers, VaultDir for what outlasts a return
	// to the snapshot, and OwnDir for what goes with k3s's datastore.
	RunDir   = actions.RunDir
	VaultDir = Vault + "/nodefsm"
	OwnDir   = VarLib + "/nodefsm"

	K3sDir       = VarLib + "/rancher/k3s"
	ServerDir    = K3sDir + "/server"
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

	DropInDir         = "/etc/rancher/k3s/config.yaml.d"
	WatchCacheDropIn  = "/etc/kube/04-multinode-watch-cache.yaml"
	OverrideFile      = Vault + "/k3s-user-override.yaml"
	JoinFile          = OwnDir + "/join.json"
	SavedToken        = OwnDir + "/token"
	SavedNodePassword = VarLib + "/k3s-node-password"
	ContainerdSocket  = "/run/containerd-user/containerd.sock"
	RegistrationCopy  = ManifestsDir + "/persist-registration.yaml"

	// GoodOverride is the last one that k3s worked with. Missing and empty are the same.
	GoodOverride  = VaultDir + "/override.yaml"
	TrialOverride = VaultDir + "/override.trial.yaml"
	// OverrideLimit is the most bytes that any of them may have.
	OverrideLimit = 256 << 10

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
