package ignition

// Kind is one of the provider's resources that describe a node.
type Kind string

// The kinds.
const (
	RKE2Config               Kind = "RKE2Config"
	RKE2ConfigTemplate       Kind = "RKE2ConfigTemplate"
	RKE2ControlPlane         Kind = "RKE2ControlPlane"
	RKE2ControlPlaneTemplate Kind = "RKE2ControlPlaneTemplate"
)

// Spec is what the provider's resources say of a node's first boot. The fields
// with JSON names are those of an RKE2Config's spec. The others hold what the
// provider would look up in its cluster, and all of them may be left empty.
type Spec struct {
	Files []File `json:"files"`
	// PreRKE2Commands and PostRKE2Commands are lines of bash, run before RKE2
	// is installed and after it has started.
	PreRKE2Commands         []string    `json:"preRKE2Commands"`
	PostRKE2Commands        []string    `json:"postRKE2Commands"`
	AgentConfig             AgentConfig `json:"agentConfig"`
	PrivateRegistriesConfig Registries  `json:"privateRegistriesConfig"`
	// GzipUserData wraps the config, compressed, in another.
	GzipUserData bool `json:"gzipUserData"`

	// Kind and Version are the defaults for the Node's Role and Version.
	Kind    Kind   `json:"-"`
	Version string `json:"-"`
	// Namespace is where a Reference without one points.
	Namespace    string       `json:"-"`
	ControlPlane ControlPlane `json:"-"`
	Cluster      Cluster      `json:"-"`
	Objects      []Object     `json:"-"`

	// template is set for a resource whose name still holds a ${VARIABLE}.
	template bool
	// forServer is set for an RKE2Config that is labelled as a control plane's.
	forServer bool
}

// File is a file to put on the node.
type File struct {
	Path    string `json:"path"`
	Content string `json:"content"`
	// ContentFrom, if set, takes the place of Content.
	ContentFrom *FileSource `json:"contentFrom"`
	// Encoding is empty or "base64".
	Encoding string `json:"encoding"`
	// Owner is "user", "user:group" or ":group", by name or number.
	Owner string `json:"owner"`
	// Permissions are octal, with or without a leading zero.
	Permissions string `json:"permissions"`
}

// FileSource is one key of either a Secret or a ConfigMap.
type FileSource struct {
	Secret    *KeyReference `json:"secret"`
	ConfigMap *KeyReference `json:"configMap"`
}

// AgentConfig holds the settings that servers and workers share.
type AgentConfig struct {
	// Format is empty, "ignition" or "cloud-config". The output is Ignition for each.
	Format string `json:"format"`
	// AirGapped installs from /opt/install.sh and /opt/rke2-artifacts.
	AirGapped bool `json:"airGapped"`
	// AirGappedChecksum is the SHA-256 of the list sha256sum*.txt among the artifacts.
	AirGappedChecksum string `json:"airGappedChecksum"`
	// CISProfile, if set, prepares the host for RKE2's CIS mode and turns it on.
	CISProfile         string   `json:"cisProfile"`
	NTP                NTP      `json:"ntp"`
	AdditionalUserData UserData `json:"additionalUserData"`
	// Version is where the provider's API v1alpha1 has the RKE2 release.
	Version string `json:"version"`

	// The rest become RKE2's settings.

	ContainerRuntimeEndpoint         string    `json:"containerRuntimeEndpoint"`
	DataDir                          string    `json:"dataDir"`
	EnableContainerdSELinux          bool      `json:"enableContainerdSElinux"`
	ImageCredentialProviderConfigMap Reference `json:"imageCredentialProviderConfigMap"`
	Kubelet                          Process   `json:"kubelet"`
	KubeletPath                      string    `json:"kubeletPath"`
	KubeProxy                        Component `json:"kubeProxy"`
	LoadBalancerPort                 int       `json:"loadBalancerPort"`
	NodeLabels                       []string  `json:"nodeLabels"`
	NodeTaints                       []string  `json:"nodeTaints"`
	PodSecurityAdmissionConfigFile   string    `json:"podSecurityAdmissionConfigFile"`
	ProtectKernelDefaults            bool      `json:"protectKernelDefaults"`
	ResolvConf                       Reference `json:"resolvConf"`
	RuntimeImage                     string    `json:"runtimeImage"`
	Snapshotter                      string    `json:"snapshotter"`
	SystemDefaultRegistry            string    `json:"systemDefaultRegistry"`
}

// Process configures a program that RKE2 starts.
type Process struct {
	ExtraArgs []string `json:"extraArgs"`
}

// Pod configures a static pod.
type Pod struct {
	ExtraEnv map[string]string `json:"extraEnv"`
	// ExtraMounts maps paths on the host to paths in the pod.
	ExtraMounts map[string]string `json:"extraMounts"`
}

// Component configures a program that RKE2 runs as a static pod.
type Component struct {
	Process
	Pod
	OverrideImage string `json:"overrideImage"`
}

// NTP configures chrony, if there are servers and Enabled is not false.
type NTP struct {
	Servers []string `json:"servers"`
	Enabled *bool    `json:"enabled"`
}

// UserData is the user's own Butane, which is merged over the generated config.
type UserData struct {
	Config string `json:"config"`
	// Strict turns the warnings about Config into errors.
	Strict bool `json:"strict"`
}
