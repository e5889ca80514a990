package lifecycle

import (
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/states/k3sflow"
)

func nodeChores(b *builder) {
	resumed, k3sUp := fsm.Not(k3sflow.PhaseStarting), fsm.Not(k3sflow.K3sStopped)

	shared().LogChore(b)

	b.Chore("cpu-loan", do.LendCPUs).If(fsm.Is(k3sflow.PhaseInstalling)).Every(time.Minute).
		Doc("Lend EVE's services all CPUs, while there is no workload to take them from.")

	b.Chore("cpu-return", do.ReturnCPUs).If(fsm.Not(k3sflow.PhaseStarting, k3sflow.PhaseInstalling)).
		With(k3sflow.NeedsNoSettings{}).Doc("Confine EVE's services to their own CPUs again.")

	b.Chore("kubeconfigs", do.CopyKubeconfigs).If(resumed, k3sUp).Every(time.Minute).
		Files(actions.KubeconfigFile, actions.DebugKubeconfigFile).
		With(k3sflow.NeedsNoSettings{}).Doc("Keep the copies of the kubeconfigs that pillar and edgeview read.")

	b.Chore("cni", do.KeepCNI).If(resumed, k3sUp).Every(time.Minute).
		Files(actions.K3sBundleBin, actions.MultusRequestFile).
		With(k3sflow.NeedsNoSettings{}).Doc("Keep the CNI programs and their links, also after an upgrade from outside.")

	shared().PasswordChore(b)
	shared().DriftChores(b)

	b.Chore("vnc-caller", do.WatchVNCCaller).If(resumed).Files(actions.VNCRequestFile).
		With(k3sflow.NeedsNoSettings{}).Doc("End a VNC session when the process that asked for it is gone.")

	shared().ReleaseChores(b)
}

func clusterChores(b *builder) {
	serving := []fsm.Cond{fsm.Is(k3sflow.PhaseSteady), fsm.Is(Cluster), fsm.Is(k3sflow.K3sHealthy)}

	b.Chore("join-parameters", do.KeepJoinParameters).If(fsm.Not(k3sflow.PhaseStarting, k3sflow.PhaseLeaving), fsm.Is(Cluster), k3sflow.ClusterWanted()).
		Files(actions.ClusterStatusTopic, actions.ClusterConfigTopic, actions.LaterClusterConfigTopic).
		With(k3sflow.NeedsNoSettings{}).Doc("Keep the join parameters in the vault, since pillar's vanish at boot.")

	b.Chore("peers", do.RememberPeers).If(fsm.Not(k3sflow.PhaseStarting, k3sflow.PhaseLeaving), fsm.Is(Cluster), fsm.Is(k3sflow.K3sHealthy)).
		With(k3sflow.NeedsNoSettings{}).Doc("Remember the other members, and this node's place in the start-up order.")

	shared().MemberChores(b, fsm.Is(Cluster))

	b.Chore("master-leases", do.DropStaleLeases).If(serving...).Deadline(time.Minute).
		With(k3sflow.NeedsNoSettings{}).Doc("Delete the lease of the address that a founder had while standalone.")
}
