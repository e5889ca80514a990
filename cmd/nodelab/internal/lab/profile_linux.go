package lab

import (
	"cmp"
	"context"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/cloud"
)

// Profile is the kind of node that a lab has.
type Profile string

// The profiles.
const (
	EVE Profile = "eve"
	// Cloud makes node1 the server, and the others its workers.
	Cloud Profile = "cloud"
)

// kind is all in which the lab treats profiles differently.
type kind struct {
	kubeconfig string
	// stage writes the lab's own releases to staged, and records those that the user
	// has not supplied. k3s is the path of a real one, or "".
	stage func(l Lab, ctx context.Context, r *record, staged, k3s string) error
	// furnish fills a node's root, and start, if set, starts what runs beside its runner.
	furnish, start func(nodeConfig) error
	// runFlags are those of "noderunner run".
	runFlags []string
	// device is [Profile.IsDevice].
	device bool
}

func kinds() map[Profile]kind {
	return map[Profile]kind{
		EVE: {
			kubeconfig: actions.KubeconfigFile, stage: Lab.stageK3sReleases, furnish: furnishEVE, start: startEVE,
			device: true,
		},
		Cloud: {kubeconfig: cloud.Kubeconfig, stage: Lab.stageCloud, furnish: furnishCloud, runFlags: []string{"--profile", "cloud"}},
	}
}

// kind takes a lab that names no profile for EVE's.
func (p Profile) kind() kind { return kinds()[cmp.Or(p, EVE)] }

// Known reports whether the lab has such a profile.
func (p Profile) Known() bool {
	_, known := kinds()[p]
	return known
}

// IsDevice reports whether its nodes have k3s, a vault, a management proxy and a cpuset.
func (p Profile) IsDevice() bool { return p.kind().device }
