package ignition

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
)

// Spec is the part of an RKE2Config's spec that shapes the first boot.
type Spec struct {
	Files []File `json:"files"`
	// PreRKE2Commands and PostRKE2Commands are lines of bash, run before RKE2
	// is installed and after it has started.
	PreRKE2Commands  []string    `json:"preRKE2Commands"`
	PostRKE2Commands []string    `json:"postRKE2Commands"`
	AgentConfig      AgentConfig `json:"agentConfig"`
	// GzipUserData wraps the config, compressed, in another.
	GzipUserData bool `json:"gzipUserData"`
}

// File is a file to put on the node.
type File struct {
	Path    string `json:"path"`
	Content string `json:"content"`
	// Encoding is empty or "base64".
	Encoding string `json:"encoding"`
	// Owner is "user", "user:group" or ":group", by name or number.
	Owner string `json:"owner"`
	// Permissions are octal, with or without a leading zero.
	Permissions string `json:"permissions"`
}

// AgentConfig holds the settings that servers and workers share.
type AgentConfig struct {
	// Format is empty or "ignition".
	Format string `json:"format"`
	// AirGapped installs from /opt/install.sh and /opt/rke2-artifacts.
	AirGapped bool `json:"airGapped"`
	// AirGappedChecksum is the SHA-256 of the list sha256sum*.txt among the artifacts.
	AirGappedChecksum string `json:"airGappedChecksum"`
	// CISProfile, if set, prepares the host for RKE2's CIS mode.
	CISProfile         string   `json:"cisProfile"`
	NTP                NTP      `json:"ntp"`
	AdditionalUserData UserData `json:"additionalUserData"`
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

// ParseSpec reads an RKE2Config manifest, in YAML or JSON. The warnings name
// fields that take effect through RKE2's own configuration, not through
// Ignition. Any other unknown field is an error.
func ParseSpec(manifest []byte) (spec Spec, warnings []string, err error) {
	root, err := parseMapping(manifest)
	if err != nil {
		return Spec{}, nil, err
	}
	var head struct{ Kind string }
	if err := root.Decode(&head); err != nil || head.Kind != "RKE2Config" {
		return Spec{}, nil, fmt.Errorf("kind is %q, want RKE2Config", head.Kind)
	}
	var resource struct {
		Spec Spec `json:"spec"`
	}
	d := decoder{
		keyOf: func(name string) string { return name },
		extra: func(_ reflect.Value, e entry) error {
			switch {
			case slices.Contains([]string{"apiVersion", "kind", "metadata", "status"}, e.path):
			case e.key == "contentFrom":
				return e.errorf("there is no cluster to read it from; give the content itself")
			case configuresRKE2(e.path):
				warnings = append(warnings, e.errorf("ignored; set it in RKE2's config file, or add a file").Error())
			default:
				return e.errorf("unknown field")
			}
			return nil
		},
	}
	if err := d.decode(entry{node: root}, reflect.ValueOf(&resource).Elem()); err != nil {
		return Spec{}, nil, err
	}
	return resource.Spec, warnings, nil
}

// configuresRKE2 reports whether the field at path is one that the provider
// turns into RKE2's configuration before it generates Ignition.
func configuresRKE2(path string) bool {
	return slices.Contains(strings.Fields(`privateRegistriesConfig dataDir nodeLabels nodeAnnotations
		nodeTaints nodeName imageCredentialProviderConfigMap containerRuntimeEndpoint snapshotter
		podSecurityAdmissionConfigFile resolvConf protectKernelDefaults systemDefaultRegistry
		enableContainerdSElinux kubeletPath kubelet kubeProxy runtimeImage loadBalancerPort`),
		strings.TrimPrefix(strings.TrimPrefix(path, "spec."), "agentConfig."))
}
