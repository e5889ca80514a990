package sim

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/runner/sim/model/eve"
	"github.com/nodefsm/nodefsm/runner/sim/model/k3s"
	"github.com/nodefsm/nodefsm/runner/sim/model/kube"
	"github.com/nodefsm/nodefsm/runner/sim/model/machine"
	"github.com/nodefsm/nodefsm/states/k3sflow"
)

// The files of a Linux host's user.
const (
	K3sConfig  = "/etc/rancher/k3s/config.yaml"
	Registries = "/etc/rancher/k3s/registries.yaml"
)

// Hosts is an origin of nodes with the linux profile. In a cluster, the first three are servers.
func Hosts(nodes int, stage Stage) Origin { return Origin{Nodes: nodes, Stage: stage, breed: hosts{}} }

// hosts is the [breed] of nodes with the linux profile, which join as they are installed.
type hosts struct{}

func (hosts) add(w *World, _ Origin) { w.AddHost() }

func (hosts) before(o Origin) Origin { return Hosts(o.Nodes, Unused) }

func (hosts) advance(w *World, o Origin) {
	if o.Stage == Clustered {
		w.ConfigureCluster()
	}
	w.Start()
}

func (hosts) vary(o Origin, _ *rand.Rand) Origin { return o }

func linuxScenarios() []Scenario {
	start := (*World).Start
	return []Scenario{{
		Name: "linux-install", Doc: "A blank Linux host installs k3s, Longhorn and a manifest.",
		From: Hosts(1, Unused), Prepare: askForAddOns, Play: (*World).PowerOn,
	}, {
		Name: "linux-adopt", Doc: "The runner takes over a server and an agent that get.k3s.io has installed, and they keep their release.",
		From: Hosts(4, Clustered), Prepare: disownHosts, Play: (*World).PowerOn,
	}, {
		Name: "linux-override", Doc: "A user changes k3s's configuration and its registries, and then breaks the former.",
		From: Hosts(1, Installed), Prepare: start, Play: editK3sFiles,
	}, {
		Name: "linux-roll-back", Doc: "A Linux host is given a release that crashes.",
		From: Hosts(1, Installed), Prepare: start, Play: func(w *World) {
			w.Fleet.Defects[NextK3s] = k3s.Relapses
			w.Nodes[0].Configure(func(s *actions.Settings) { s.Versions.K3s = NextK3s })
			w.Reach(w.Nodes[0], k3sflow.RejectUpdate)
		},
	}, {
		Name: "linux-cluster", Doc: "Four blank hosts become three servers and an agent.",
		From: Hosts(4, Unused), Prepare: (*World).ConfigureCluster, Play: (*World).PowerOn,
	}, {
		Name: "linux-join", Doc: "A standalone host founds a cluster. Another waits until it may drop its objects, and joins.",
		From: Hosts(2, Installed), Prepare: start, Play: func(w *World) {
			w.ConfigureCluster()
			w.Pass(3 * time.Minute)
			w.Nodes[1].Configure(func(s *actions.Settings) { s.Cluster.DropObjects = true })
		},
	}, {
		Name: "linux-update", Doc: "Three servers and an agent are given the next release. The servers take turns, and the agent goes last.",
		From: Hosts(4, Clustered), Prepare: start, Play: func(w *World) {
			for _, n := range w.Nodes {
				n.Configure(func(s *actions.Settings) { s.Versions.K3s = NextK3s })
			}
		},
	}, {
		Name: "linux-repair", Doc: "The founder's etcd is damaged beside two servers and an agent, and its configuration is gone.",
		From: Hosts(4, Clustered), Prepare: func(w *World) { w.Start(); w.Pass(time.Minute) }, Play: func(w *World) {
			w.Nodes[0].Unconfigure()
			w.Nodes[0].SpoilEtcd(k3s.EtcdBackend, "noise")
			w.Reach(w.Nodes[0], k3sflow.SetEtcdAside)
		},
	}, {
		Name: "linux-leave", Doc: "A server and an agent are asked to leave their cluster.",
		From: Hosts(4, Clustered), Prepare: start, Play: func(w *World) {
			for _, n := range w.Nodes[2:] {
				n.Configure(func(s *actions.Settings) {
					s.Cluster = actions.ClusterSettings{Role: actions.AsStandalone, Leave: true}
				})
			}
		},
	}}
}

// ConfigureCluster tells the first host to found a cluster, the next two to be servers, and all others to be agents.
func (w *World) ConfigureCluster() {
	const tokenFile = "/etc/nodefsm/token"
	for i, n := range w.Nodes {
		wish := actions.ClusterSettings{Role: choose(i < 3, actions.AsServer, actions.AsAgent), Address: w.Nodes[0].Address.String(), TokenFile: tokenFile}
		if i == 0 {
			wish.Role, wish.Address = actions.AsFounder, ""
		}
		n.Edit(tokenFile, hostsToken+"\n")
		n.Configure(func(s *actions.Settings) { s.Cluster = wish })
	}
}

func askForAddOns(w *World) {
	const manifest = "/etc/nodefsm/shop.yaml"
	n := w.Nodes[0]
	n.Edit(manifest, "{apiVersion: v1, kind: ConfigMap, metadata: {name: shop, namespace: default}}\n")
	n.Configure(func(s *actions.Settings) {
		s.AddOns.Longhorn, s.Versions.Longhorn, s.Manifests = true, "v1.9.1", []actions.ManifestSource{{Path: manifest}}
	})
}

func editK3sFiles(w *World) {
	n := w.Nodes[0]
	n.Edit(Registries, "mirrors:\n  docker.io:\n    endpoint: [\"https://mirror.example\"]\n")
	n.Edit(K3sConfig, GoodOverride)
	n.awaitRunning("both changes to be in use", func(s *k3s.Server) bool {
		return len(s.Config["kubelet-arg"]) > 0 && n.Text(s.Config.Get("private-registry")) != ""
	})
	n.Edit(K3sConfig, BadOverride)
	w.Reach(n, k3sflow.VerifyOldOverride)
}

// disownHosts leaves what get.k3s.io and "noderunner install" would, on another release than the built-in one.
func disownHosts(w *World) {
	for _, n := range w.Nodes {
		n.Configure(func(s *actions.Settings) { s.Versions.K3s = PatchedK3s })
	}
	w.finishing = true
	w.Start()
	w.finishing = false
	for i, n := range w.Nodes {
		n.Shutdown()
		disk := n.Offline()
		machine.Must(cmp.Or(disk.RemoveAll("/var/lib/rancher/nodefsm"), disk.RemoveAll(n.platform.profile().StoreDir), disk.Remove("/persist/etc/nodefsm/token")))
		if i > 0 {
			n.Edit("/etc/nodefsm/k3s-arguments.yaml", "server: https://"+w.Nodes[0].Address.String()+":6443\ntoken: "+hostsToken+"\n")
		}
		n.Disks.Sync()
		n.Configure(func(s *actions.Settings) { *s = actions.LinuxSettings() })
	}
}

// addOnsShortfall checks the few that the scenarios ask for.
func (n *Node) addOnsShortfall(api *k3s.Datastore) string {
	wanted := n.host.settings
	return cmp.Or(
		unless(!wanted.AddOns.Longhorn || eve.ComponentReady(api.Store, "longhorn"), "has no working Longhorn"),
		unless(!slices.ContainsFunc(wanted.Manifests, func(m actions.ManifestSource) bool { return m.Path == "/etc/nodefsm/shop.yaml" && n.Text(m.Path) != "" }) ||
			api.Find(kube.ConfigMap, "default/shop") != nil || len(n.wounds) > 0, "has not applied its manifest"))
}
