package actions

import "github.com/nodefsm/nodefsm/actions/calendar"

// SettingsFile is where a runner looks for its configuration.
const SettingsFile = "/etc/nodefsm/config.yaml"

// Settings are the choices that a node's owner can make. Start from [DefaultSettings], or
// from [LinuxSettings].
type Settings struct {
	Versions Versions `yaml:"versions"`
	URLs     URLs     `yaml:"urls"`
	Sources  Sources  `yaml:",inline"`
	AddOns   AddOns   `yaml:"addOns"`

	// Only a Linux host has these two.
	Cluster   ClusterSettings  `yaml:"cluster,omitempty"`
	Manifests []ManifestSource `yaml:"manifests,omitempty"`

	Maintenance Maintenance `yaml:"maintenance"`
	// UpdateWindow says when planned work that can wait may begin.
	UpdateWindow calendar.Setting `yaml:"updateWindow"`

	// Unknown says that the owner's choices cannot be read, and that these only stand in for them.
	Unknown bool `yaml:"-"`
}

// Versions are those that a node installs. Apart from K3s, one that is left at its
// zero value is the image's.
type Versions struct {
	// K3s applies unless the controller sets k3s.version.
	K3s      string `yaml:"k3s,omitempty"`
	Multus   string `yaml:"multus,omitempty"`
	KubeVirt string `yaml:"kubevirt,omitempty"`
	CDI      string `yaml:"cdi,omitempty"`
	Longhorn string `yaml:"longhorn,omitempty"`
	// Components is the generation of the add-ons, EVE's KUBE_VERSION. Raising
	// it starts a component update.
	Components int `yaml:"components,omitempty"`
}

// URLs are where releases are published: a file is at URL/version/name.
type URLs struct {
	K3s      string `yaml:"k3s"`
	KubeVirt string `yaml:"kubevirt"`
	CDI      string `yaml:"cdi"`
	Longhorn string `yaml:"longhorn"`
	Multus   string `yaml:"multus,omitempty"`
}

// AddOns says which optional add-ons a node gets.
type AddOns struct {
	// KubeVirt includes CDI, and counts on amd64 only.
	KubeVirt    bool `yaml:"kubevirt"`
	Longhorn    bool `yaml:"longhorn"`
	Descheduler bool `yaml:"descheduler"`
	// Only a Linux host has a choice of these two. Its KubeVirt does not include CDI.
	CDI    bool `yaml:"cdi,omitempty"`
	Multus bool `yaml:"multus,omitempty"`
}

// DefaultSettings returns EVE's own choices.
func DefaultSettings() Settings {
	return Settings{
		Versions: Versions{K3s: "v1.34.2+k3s1"},
		URLs: URLs{
			K3s:      "https://github.com/k3s-io/k3s/releases/download",
			KubeVirt: "https://github.com/kubevirt/kubevirt/releases/download",
			CDI:      "https://github.com/kubevirt/containerized-data-importer/releases/download",
			Longhorn: "https://raw.githubusercontent.com/longhorn/longhorn",
		},
		Sources: Sources{Artifacts: "/usr/share/nodefsm/artifacts"},
		AddOns:  AddOns{KubeVirt: true, Longhorn: true, Descheduler: true},

		Maintenance: Maintenance{Sentinel: "/run/reboot-required"},
	}
}
