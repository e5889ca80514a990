package lab

import (
	"cmp"
	"context"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/cloud"
	"github.com/nodefsm/nodefsm/actions/linux"
)

// Profile is the kind of node that a lab has.
type Profile string

// The profiles.
const (
	EVE Profile = "eve"
	// Cloud makes node1 the server, and the others its workers.
	Cloud Profile = "cloud"
	// Linux makes several nodes one cluster: node1 founds it, and those after node3 are agents.
	Linux Profile = "linux"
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
	// These answer the methods of [Profile].
	k3s, pillar, installs bool
}

func kinds() map[Profile]kind {
	return map[Profile]kind{
		EVE: {
			kubeconfig: actions.KubeconfigFile, stage: Lab.stageK3sReleases, furnish: furnishEVE, start: startEVE,
			k3s: true, pillar: true,
		},
		Linux: {
			kubeconfig: actions.KubeconfigFile + ":" + linux.Kubeconfig, stage: Lab.stageK3sReleases, furnish: furnishHost,
			runFlags: []string{"--profile", "linux"}, k3s: true, installs: true,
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

// HasK3s reports whether its nodes run k3s.
func (p Profile) HasK3s() bool { return p.kind().k3s }

// HasPillar reports whether its nodes have EVE's services, which the lab can make slow or strict.
func (p Profile) HasPillar() bool { return p.kind().pillar }

// Installs reports whether the runner installs itself there, as a service of systemd's.
func (p Profile) Installs() bool { return p.kind().installs }
