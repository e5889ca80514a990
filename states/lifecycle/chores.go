package lifecycle

import (
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/fsm"
)

func nodeChores(b *builder) {
	resumed, k3sUp := fsm.Not(PhaseStarting), fsm.Not(K3sStopped)

	b.Chore("logs", do.RotateLogs).If(resumed).Every(time.Minute).
		Doc("Rotate logs past 5 MiB, and prune k3s's old ones.")

	b.Chore("cpu-loan", do.LendCPUs).If(fsm.Is(PhaseInstalling)).Every(time.Minute).
		Doc("Lend EVE's services all CPUs, while there is no workload to take them from.")

	b.Chore("cpu-return", do.ReturnCPUs).If(fsm.Not(PhaseStarting, PhaseInstalling)).
		Doc("Confine EVE's services to their own CPUs again.")

	b.Chore("kubeconfigs", do.CopyKubeconfigs).If(resumed, k3sUp).Every(time.Minute).
		Files(actions.KubeconfigFile, actions.DebugKubeconfigFile).
		Doc("Keep the copies of the kubeconfigs that pillar and edgeview read.")

	b.Chore("cni", do.KeepCNI).If(resumed, k3sUp).Every(time.Minute).
		Files(actions.K3sBundleBin, actions.MultusRequestFile).
		Doc("Keep the CNI programs and their links, also after an upgrade from outside.")

	b.Chore("node-password", do.KeepNodePassword).If(resumed, fsm.Is(K3sHealthy)).Deadline(time.Minute).
		Doc("Save the node password if that has failed, and delete its Secret if it was made for one that is lost.")

	b.Chore("vnc-caller", do.WatchVNCCaller).If(resumed).Files(actions.VNCRequestFile).
		Doc("End a VNC session when the process that asked for it is gone.")

	b.Chore("k3s-release", do.StageK3s).If(fsm.Is(PhaseSteady)).Every(10*time.Minute).
		Files(actions.K3sVersionTopic, actions.K3sBinary).
		Doc("Download and verify the wanted release of k3s, while the old one runs.")

	b.Chore("k3s-rescue", do.StageK3s).If(fsm.Is(PhaseInstalling), fsm.Is(K3sFailing)).Files(actions.K3sVersionTopic).
		Doc("Do the same during first boot, in place of a release that will not start.")
}

func clusterChores(b *builder) {
	serving := []fsm.Cond{fsm.Is(PhaseSteady), fsm.Is(Cluster), fsm.Is(K3sHealthy)}

	b.Chore("join-parameters", do.KeepJoinParameters).If(fsm.Not(PhaseStarting, PhaseLeaving), fsm.Is(Cluster), clusterWanted()).
		Files(actions.ClusterStatusTopic, actions.ClusterConfigTopic, actions.LaterClusterConfigTopic).
		Doc("Keep the join parameters in the vault, since pillar's vanish at boot.")

	b.Chore("peers", do.RememberPeers).If(fsm.Not(PhaseStarting, PhaseLeaving), fsm.Is(Cluster), fsm.Is(K3sHealthy)).
		Doc("Remember the other members, and this node's place in the start-up order.")

	b.Chore("master-leases", do.DropStaleLeases).If(serving...).Deadline(time.Minute).
		Doc("Delete the lease of the address that a founder had while standalone.")
}
