package sim

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/runner/sim/model/eve"
	"github.com/nodefsm/nodefsm/runner/sim/model/k3s"
	"github.com/nodefsm/nodefsm/runner/sim/model/kube"
)

const (
	multus          = "kube-system/kube-multus-ds"
	longhornManager = "longhorn-system/longhorn-manager"
)

// Settle lets time pass until every node works, in the mode that the controller
// wants (I1), and then checks what is on their disks. Dependencies that a script
// has broken must be mended first. A node that is stranded is only watched.
func (w *World) Settle() {
	w.run(actions.Forever, func() bool { return w.disturbances == 0 })
	if w.awaitGoal(); slices.ContainsFunc(w.Nodes, (*Node).stranded) {
		w.Pass(strandedWatch)
		w.awaitGoal()
		if i := slices.IndexFunc(w.Nodes, (*Node).strandedByAWound); i >= 0 && w.violation == nil {
			w.giveUp(w.Nodes[i])
		} else if w.violation == nil {
			w.rescue()
		}
	}
	for _, n := range w.Nodes {
		if w.violation != nil || !n.On() {
			continue
		}
		if n.platform.audit != nil && n.Shortfall() == "" {
			n.platform.audit(n)
		}
		n.auditWrites()
		n.auditWounds()
		n.auditMarkers(n.Files)
		n.auditSecrets()
		n.noteRelease()
	}
	if w.violation == nil {
		w.Say("", "every node works as the controller wants")
	}
}

func (w *World) awaitGoal() {
	end := w.Site.Elapsed() + patience
	for pause := time.Second; w.violation == nil; pause = min(pause+time.Second/2, time.Minute) {
		i := slices.IndexFunc(w.Nodes, func(n *Node) bool { return n.Shortfall() != "" && !n.stranded() })
		if i < 0 {
			return
		}
		switch n := w.Nodes[i]; {
		case w.Site.Elapsed() >= end:
			w.giveUp(n)
		case n.State() != "running":
			w.run(time.Minute, func() bool { return n.State() == "running" })
			pause = time.Second / 2
		default:
			w.Pass(pause)
		}
	}
}

// describe says what each runner and k3s have to say for themselves.
func (w *World) describe() string {
	var b strings.Builder
	for _, n := range w.Nodes {
		if n.runner == nil {
			fmt.Fprintf(&b, "\n  %s: no runner", n.Name)
			continue
		}
		status := n.Report()
		log := strings.TrimSpace(n.Text(n.platform.log))
		fmt.Fprintf(&b, "\n  %s: in %s, waiting for %q, last error %q\n    k3s.log: %s",
			n.Name, status.State, status.WaitingFor, status.LastError, log[strings.LastIndexByte(log, '\n')+1:])
		for _, name := range slices.Sorted(maps.Keys(status.Chores)) {
			if chore := status.Chores[name]; !chore.OK {
				fmt.Fprintf(&b, "\n    chore %s: %s", name, chore.LastError)
			}
		}
	}
	return b.String()
}

// unless returns the flaw if what is wanted does not hold.
func unless(holds bool, flaw string) string {
	if holds {
		return ""
	}
	return flaw
}

// Shortfall says how the node differs from one that works as the controller
// wants, or "" if it does not.
func (n *Node) Shortfall() string {
	if n.State() != "running" {
		return "is not running"
	}
	if flaw := n.platform.shortfall(n); flaw != "" {
		return flaw
	}
	status := n.Report()
	return unless(status.Ready, fmt.Sprintf("does not say that it is ready: %q", status.Degraded))
}

func (n *Node) deviceShortfall() string {
	if !n.Settled() || n.rebooting {
		return "has yet to hear from pillar"
	}
	api, err := n.world.Fleet.API(n.Machine)
	if err != nil {
		return "has no API: " + err.Error()
	}
	if n.Wish != nil && (n.mourns() || n.world.superseded(n.Server().Cluster)) {
		return n.memberShortfall(api)
	}
	if flaw := n.nodeShortfall(api); flaw != "" {
		return flaw
	}
	if flaw := n.upkeepShortfall(); flaw != "" && n.world.finishing {
		return flaw
	}
	if n.Wish == nil {
		return cmp.Or(
			unless(n.Server().Cluster == nil, "is still on etcd"),
			unless(!n.Exists(clusterMarker) && !inBaseMode(n.Files), "has a cluster's markers"),
			unless(!n.Exists(eve.RegistrationFile) || !n.Exists(k3s.ManifestsDir+"/persist-registration.yaml"), "is still registered"),
			n.addonShortfall(api, true), n.addressShortfall(api),
		)
	}
	return cmp.Or(n.memberShortfall(api), n.addonShortfall(api, n.Wish.Type != eve.Base), n.tieBreakerShortfall(api))
}

func (n *Node) nodeShortfall(api *k3s.Datastore) string {
	node := api.Find(kube.Node, n.Name)
	if !node.Condition("Ready") || kube.Field[string](node, "status", "nodeInfo", "bootID") != n.ID {
		return "has no Node that is Ready in this boot"
	}
	kubeconfig, user := n.Text(k3s.Kubeconfig), n.Text("/run/.kube/k3s/user.yaml")
	_, ca, _ := strings.Cut(kubeconfig, "certificate-authority-data: ")
	ca, _, _ = strings.Cut(ca, "\n")
	_, multusLink := n.Lstat(k3s.BinDir + "/multus")
	_, _, cniPlugin := n.Load("/var/lib/cni/bin/eve-bridge")
	return cmp.Or(
		unless(node.Label("node-uuid") == n.UUID, "has no label node-uuid"),
		unless(n.Text(eve.KubeconfigCopy) == kubeconfig, "has not given pillar its kubeconfig"),
		unless(strings.Contains(user, ca), "has no debug user for its present CA"),
		unless(n.Server().PasswordAccepted(), "has a node password that its Secret rejects"),
		unless(n.Listener(k3s.ContainerdSocket) != nil, "runs no containerd"),
		unless(n.Listener("/run/cni/dhcp.sock") != nil, "runs no DHCP daemon"),
		unless(multusLink == nil && cniPlugin == nil, "lacks a CNI program"),
		unless(n.Exists(initializedMarker) && !n.Exists(leavingMarker), "lacks the markers of a node at rest"),
		unless(!n.Exists(OlderSnapshotDir), "has its snapshot outside the vault"),
		unless(len(n.Server().DeafPods()) == 0, "has pods whose watches no longer see changes"),
		unless(eve.ComponentReady(api.Store, "multus"), "has no working Multus"),
	)
}

func (n *Node) memberShortfall(api *k3s.Datastore) string {
	s := n.Server()
	if s.Cluster == nil || n.world.clusterID(s.Cluster) != n.Wish.ID {
		return "is no member of cluster " + n.Wish.ID
	}
	if n.world.superseded(s.Cluster) {
		return "goes on with the history from before a reset"
	}
	// The lease of a server that has left expires. One that came from SQLite does not.
	stale := slices.ContainsFunc(api.Keys(k3s.MasterLeases), func(key string) bool {
		return !slices.ContainsFunc(n.world.Nodes, func(peer *Node) bool { return key == k3s.MasterLeases+peer.ClusterAddress.Addr().String() }) &&
			!slices.ContainsFunc(s.Cluster.Members, func(m k3s.Member) bool { return key == k3s.MasterLeases+m.Address.String() })
	})
	multusConfig := string(api.Find(kube.ConfigMap, "kube-system/multus-cni-config").JSON())
	return cmp.Or(
		unless(s.Cluster.Migrated, "serves a partial migration"),
		unless(s.Password == n.Wish.Token && k3s.StoredPassword(api.Store) == n.Wish.Token, "is not on the controller's token"),
		unless(s.NodeIP == n.ClusterAddress.Addr(), "is not on its cluster address"),
		unless(!s.Cluster.Alarmed(), "has an etcd that takes no write"),
		unless(!stale, "has a stale master lease"),
		unless(strings.Contains(multusConfig, n.ClusterAddress.Masked().String()), "has Multus on another prefix"),
		unless(n.Exists(clusterMarker) && inBaseMode(n.Files) == (n.Wish.Type == eve.Base), "lacks the markers of its mode"),
		unless(!n.Wish.Registers || api.Find(kube.ConfigMap, "default/registration") != nil, "is not registered"),
	)
}

func (n *Node) addonShortfall(api *k3s.Datastore, wanted bool) string {
	for _, addon := range [][2]string{{"longhorn", "longhorn-system"}, {"kubevirt", "kubevirt"}, {"cdi", "cdi"}} {
		switch name, namespace := addon[0], addon[1]; {
		case !wanted && api.Find(kube.Namespace, namespace) != nil:
			return "still has " + name
		case wanted && !eve.ComponentReady(api.Store, name) && (name == "longhorn" || n.Arch == "amd64"):
			return "has no working " + name
		}
	}
	if !wanted {
		return ""
	}
	return cmp.Or(
		unless(n.Arch != "amd64" || slices.Contains(k3s.Images(n.Files), eve.BootImage+":"+eve.Release), "has no boot image"),
		unless(n.Wish != nil && n.Wish.Type == eve.Unspecified || api.Find(kube.StorageClass, "lh-sc-rep1") != nil, "has no storage classes"),
		unless(api.Find(kube.Node, n.Name).Label("node.longhorn.io/create-default-disk") == "config", "has no label for Longhorn's disk"),
	)
}

func (n *Node) tieBreakerShortfall(api *k3s.Datastore) string {
	if n.Wish.TieBreaker == "" || len(api.Of(kube.Node)) != 3 {
		return ""
	}
	node, breaks := api.Find(kube.Node, n.Name), n.Wish.TieBreaker == n.UUID
	busy := slices.ContainsFunc(api.Of(kube.Pod), func(pod *kube.Object) bool {
		return kube.Field[string](pod, "spec", "nodeName") == n.Name && pod.Owner != kube.Ref(kube.DaemonSet, multus) && pod.Owner.Kind != kube.Job
	})
	return cmp.Or(
		unless(node.Label("tie-breaker-node") == fmt.Sprint(breaks) && node.Label("tie-breaker-config-applied") == "1", "lacks the tie-breaker's labels"),
		unless(kube.Field[bool](node, "spec", "unschedulable") == breaks, "is cordoned wrongly"),
		unless(!breaks || !busy, "is the tie-breaker and not drained"),
	)
}
