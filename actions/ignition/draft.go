package ignition

import (
	"errors"
	"fmt"
	"regexp"
	"slices"

	"github.com/coreos/ignition/v2/config/v3_3/types"
	"go.yaml.in/yaml/v3"
)

// draft is a node's config in the making. Its steps go on after a mistake, so
// that one run names all that is wrong.
type draft struct {
	Node
	placeholders
	own    ownConfig
	butane butane

	// settings are those of RKE2 that the manifest gives.
	settings map[string]*yaml.Node
	files    []types.File
	written  map[string]bool

	warnings []string
	errs     []error
}

func (d *draft) warnf(format string, args ...any) {
	d.warnings = append(d.warnings, fmt.Sprintf(format, args...))
}

// failf records an error, once, and at most a screenful of them.
func (d *draft) failf(format string, args ...any) {
	const most = 20
	err := fmt.Errorf(format, args...)
	if len(d.errs) < most && !slices.ContainsFunc(d.errs, func(e error) bool { return e.Error() == err.Error() }) {
		d.errs = append(d.errs, err)
	}
}

// want fails the draft unless the whole value matches the pattern.
func (d *draft) want(field, value, pattern, wanted string) bool {
	ok := regexp.MustCompile(`^(?:` + pattern + `)$`).MatchString(value)
	if !ok {
		d.refuse(field, value, wanted)
	}
	return ok
}

// refuse fails the draft for a value, or for the unfilled variable in it.
func (d *draft) refuse(field, value, wanted string) {
	if d.filled(field, value) {
		d.failf("%s %q: want %s", field, value, wanted)
	}
}

func (d *draft) outcome() ([]string, error) {
	doubts, unfilled := d.report()
	if err := errors.Join(append([]error{unfilled}, d.errs...)...); err != nil {
		return nil, err
	}
	return append(d.warnings, doubts...), nil
}

// check refuses what could not be written safely into a script or a config file.
func (d *draft) check() {
	agent := d.Spec.AgentConfig
	d.want("OS", string(d.OS), `suse-micro|other|`, "suse-micro or other")
	d.want("agentConfig.airGappedChecksum", agent.AirGappedChecksum, `[0-9A-Fa-f]{64}|`, "a SHA-256 as 64 hex digits")
	d.want("agentConfig.cisProfile", agent.CISProfile, `cis(-[0-9.]+)?|`, "cis, or a numbered profile such as cis-1.23")
	d.want("agentConfig.format", agent.Format, `ignition|cloud-config|`, "ignition")
	for _, server := range agent.NTP.Servers {
		d.want("agentConfig.ntp.servers", server, `[\w.:-]+( +[\w.-]+)*`, "a host name or an address")
	}
	for _, taint := range agent.NodeTaints {
		d.want("agentConfig.nodeTaints", taint, `[\w./-]+(=[\w.-]*)?:(NoSchedule|PreferNoSchedule|NoExecute)`,
			"key=value:effect or key:effect, where the effect is NoSchedule, PreferNoSchedule or NoExecute")
	}
	if agent.AirGappedChecksum != "" && !agent.AirGapped {
		d.warnf("agentConfig.airGappedChecksum: ignored, as airGapped is not set")
	}
	if agent.Format == "cloud-config" {
		d.warnf("agentConfig.format: is cloud-config, but the output is Ignition")
	}
}

// chooseVersion lets the Node's release stand in for the manifest's.
func (d *draft) chooseVersion() {
	switch {
	case d.Version != "":
		d.want("version", d.Version, `[0-9A-Za-z][0-9A-Za-z.+_-]*`, "an RKE2 release such as v1.34.1+rke2r1, made of letters, digits and .+_-")
	case d.Spec.Version != "":
		d.Version = d.Spec.Version
		d.want("the manifest's version", d.Version, `v[0-9][0-9A-Za-z.-]*\+rke2r[0-9]+`, "an RKE2 release such as v1.34.1+rke2r1")
	default:
		d.failf("the manifest names no RKE2 release for this node; give one, such as --version v1.34.1+rke2r1")
	}
}
