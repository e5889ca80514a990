package device

import (
	"cmp"
	"slices"
	"strings"

	"github.com/spf13/afero"
	"golang.org/x/mod/semver"
	"sigs.k8s.io/yaml"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/kube"
)

// The files of the image that tell the add-ons' versions.
const (
	MultusFile           = "/etc/multus-daemonset.yaml"
	KubeVirtOperatorFile = "/etc/kubevirt-operator.yaml"
	// LonghornFiles has the version in place of its star.
	LonghornFiles = "/etc/lh-cfg-*.yaml"
)

const (
	// The releases of March 2026 stand in for what an image does not tell.
	firstKubeVirt, firstCDI, firstLonghorn = "v1.6.0", "v1.57.1", "v1.9.1"
	// EVE went from generation 2 to 3 with this release of KubeVirt.
	thirdKubeVirt = "v1.7.3"
)

// Shipped is the add-ons' releases in the image. Its tags are the keys of EVE's
// list of expected versions.
type Shipped struct {
	Multus   string `json:"multus"`
	KubeVirt string `json:"kubevirt"`
	CDI      string `json:"cdi"`
	Longhorn string `json:"longhorn"`
	// Stale says that the image's list disagrees with its manifests, as it does
	// before April 2026.
	Stale bool `json:"-"`
}

// Shipped reads the image's manifests, once.
func (d *Device) Shipped() Shipped {
	if known := d.shipped.Load(); known != nil {
		return *known
	}
	multus, _ := kube.Read(d.FS, MultusFile) // applying a manifest says what is wrong with it
	operator, err := kube.Read(d.FS, KubeVirtOperatorFile)
	s := Shipped{KubeVirt: cmp.Or(kubeVirtVersion(operator), firstKubeVirt), CDI: firstCDI, Longhorn: firstLonghorn}
	for _, w := range multus.Workloads() {
		s.Multus = w.Version()
	}
	if held := d.LonghornVersions(); len(held) > 0 {
		s.Longhorn = slices.MaxFunc(held, semver.Compare)
	}
	// The image has no manifest of CDI, so only the list can tell.
	var listed Shipped
	if content, err := files.Read(d.FS, expectedVersions, 4096); err == nil && yaml.Unmarshal(content, &listed) == nil {
		if s.Stale = listed.KubeVirt != s.KubeVirt || listed.Longhorn != s.Longhorn; !s.Stale && semver.IsValid(listed.CDI) {
			s.CDI = listed.CDI
		}
	}
	if files.IgnoreMissing(err) == nil {
		d.shipped.Store(&s)
	}
	return s
}

// kubeVirtVersion returns the release that the operator is told to install, which
// by default is its own.
func kubeVirtVersion(operator kube.Manifest) (own string) {
	for _, w := range operator.Workloads() {
		for _, container := range w.Spec.Template.Spec.Containers {
			for _, variable := range container.Env {
				if variable.Name == "KUBEVIRT_VERSION" && semver.IsValid(variable.Value) {
					return variable.Value
				}
			}
		}
		own = w.Version()
	}
	return own
}

// LonghornVersions lists those that the image has a manifest for.
func (d *Device) LonghornVersions() (versions []string) {
	prefix, suffix, _ := strings.Cut(LonghornFiles, "*")
	names, _ := afero.Glob(d.FS, LonghornFiles) // the pattern is well formed
	for _, name := range names {
		versions = append(versions, strings.TrimSuffix(strings.TrimPrefix(name, prefix), suffix))
	}
	return versions
}

// Versions returns the settings', with the image's in place of those that are not set.
func (d *Device) Versions() actions.Versions {
	v, shipped, generation := d.Settings.Versions, d.Shipped(), 2
	if semver.Compare(shipped.KubeVirt, thirdKubeVirt) >= 0 {
		generation = 3
	}
	v.KubeVirt, v.CDI, v.Longhorn = cmp.Or(v.KubeVirt, shipped.KubeVirt), cmp.Or(v.CDI, shipped.CDI), cmp.Or(v.Longhorn, shipped.Longhorn)
	v.Components = cmp.Or(v.Components, generation)
	return v
}
