package device

import (
	"regexp"

	"github.com/nodefsm/nodefsm/actions/eve/internal/pillar"
	"github.com/nodefsm/nodefsm/actions/files"
)

// Edition is a step in EVE's history that a node must know it is past. Each has
// all that the earlier ones brought. They are named for the months of 2026.
type Edition int

// The editions after March's.
const (
	// April has pillar's topics in /run, and some days later the stop flag.
	April Edition = iota + 1
	// June has the management proxy.
	June
	// July turns a cluster's watch cache off, and staggers its members' starts.
	July
	// August has a daemon in place of the script, and no stop flag.
	August
)

const (
	daemonProgram    = "/usr/bin/kube-init"
	scriptLibrary    = "/usr/bin/cluster-utils.sh"
	expectedVersions = "/etc/expected_versions.yaml"
)

var (
	// The versions were stale until KubeVirt 1.7 came, at the end of April.
	kubeVirtOfApril = regexp.MustCompile(`(?m)^kubevirt:\s*["']?v1\.([7-9]|\d\d)\.`)
	stopFlagLine    = regexp.MustCompile(`(?m)^K3S_STOP_FLAG="?(/[^"\s]+)`)
)

// Since reports whether the node runs that edition of EVE or a later one. An
// image may have been stripped of a program, so a later edition's sign counts too.
func (d *Device) Since(edition Edition) bool {
	for e := edition; e <= August; e++ {
		if d.showsSignOf(e) {
			return true
		}
	}
	return false
}

func (d *Device) showsSignOf(e Edition) bool {
	switch e {
	case April:
		if files.Present(d.FS, pillar.LaterNodeInfoTopic) {
			d.sawApril.Store(true)
		}
		return d.sawApril.Load() || kubeVirtOfApril.MatchString(d.Text(expectedVersions))
	case June:
		return files.Present(d.FS, pillar.ProxyProgram)
	case July:
		return files.Present(d.FS, WatchCacheDropIn)
	case August:
		return files.Present(d.FS, daemonProgram)
	}
	return false
}

// ObeyedStopFlag returns the flag on which this EVE's own script would keep k3s
// down, or "" if it knows none.
func (d *Device) ObeyedStopFlag() Marker {
	script, _ := files.Read(d.FS, scriptLibrary, 1<<20) // the image may be without it
	switch named := stopFlagLine.FindSubmatch(script); {
	case d.Since(August):
		return ""
	case named != nil:
		return Marker(named[1])
	case d.Since(April):
		return LaterStopFlag
	}
	return StopFlag
}
