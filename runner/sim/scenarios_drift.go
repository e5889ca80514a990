package sim

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/runner/sim/model/k3s"
	"github.com/nodefsm/nodefsm/runner/sim/model/kube"
	"github.com/nodefsm/nodefsm/runner/sim/model/machine"
)

const localVolume actions.Kind = "v1/PersistentVolume"

func driftScenarios() []Scenario {
	return []Scenario{{
		Name: "renewal", Doc: "Ten months pass while k3s runs, and its certificates are renewed.",
		From: Standalone(1), Prepare: (*World).Start, Play: renewal,
	}, {
		Name: "future-clock", Doc: "k3s has made its certificates two years in the future, and the clock is set right.",
		From: Standalone(1), Prepare: startInTheFuture, Play: func(w *World) { w.Nodes[0].SetNow(w.Site.Now()) },
	}, {
		Name: "no-uplink", Doc: "An installed node boots with no network, runs without, and follows it when it comes.",
		From: Standalone(1), Play: noUplink,
	}, {
		Name: "new-address", Doc: "DHCP gives a standalone node another address.",
		From: Standalone(1), Prepare: (*World).Start, Play: func(w *World) { w.Nodes[0].SetAddress(netip.MustParseAddr("192.0.2.200")) },
	}, {
		Name: "rename", Doc: "A standalone node with pods and volumes boots under a new name.",
		From: Origin{Nodes: 1, Stage: Installed, ZFS: true, Later: true}, Prepare: tieAndRename, Play: awaitRename,
	}, {
		Name: "rename-member", Doc: "A member boots under a new name, and stays in etcd.",
		From: Origin{Nodes: 2, Stage: Clustered, ZFS: true, Later: true}, Prepare: tieAndRename, Play: awaitRename,
	}}
}

// addressShortfall is for a standalone node whose operator has chosen no address.
func (n *Node) addressShortfall(api *k3s.Datastore) string {
	s := n.Server()
	link := s.Config.Get("flannel-iface")
	if _, made := n.Links[link]; !made && link+s.Config.Get("node-ip") != "" {
		return ""
	}
	config := string(api.Find(kube.ConfigMap, "kube-system/multus-cni-config").JSON())
	return cmp.Or(
		unless(n.Has(s.NodeIP) && (s.NodeIP == n.Address || !n.Routed()), "has k3s on another address"),
		unless(strings.Contains(config, s.NodeIP.String()+"/32"), "has Multus on another address"),
	)
}

func renewal(w *World) {
	n := w.Nodes[0]
	n.SetNow(n.Now().AddDate(0, 10, 0))
	n.awaitRunning("new certificates", func(s *k3s.Server) bool { return s.ServesUntil().After(n.Now().AddDate(0, 11, 0)) })
}

func startInTheFuture(w *World) {
	w.Nodes[0].SetNow(w.Site.Now().AddDate(2, 0, 0))
	w.Start()
}

func noUplink(w *World) {
	n := w.Nodes[0]
	address := n.Address
	n.SetAddress(netip.Addr{})
	w.Start()
	n.SetAddress(address)
}

// tieAndRename gives the last node what a rename could lose, switches it off, and renames it.
func tieAndRename(w *World) {
	w.Start()
	n := w.Nodes[len(w.Nodes)-1]
	api, err := w.Fleet.API(n.Machine)
	machine.Must(err)
	onHost := []any{kube.At([]any{kube.Doc{"key": "kubernetes.io/hostname", "operator": "In", "values": []any{n.Name}}}, "matchExpressions")}
	api.AddVolume("replicated", n.Name)
	api.Create(kube.Ref(localVolume, "local"), actions.Ref{}, kube.Doc{"spec": kube.Doc{
		"persistentVolumeReclaimPolicy": "Delete", "nodeAffinity": kube.At(onHost, "required", "nodeSelectorTerms"),
	}})
	api.Create(kube.Ref(kube.Pod, "default/bare"), actions.Ref{}, kube.At(n.Name, "spec", "nodeName"))
	api.Create(kube.Ref(kube.Deployment, "default/pinned"), actions.Ref{}, kube.At(n.Name, "spec", "template", "spec", "nodeSelector", "kubernetes.io/hostname"))
	machine.Must(api.Patch(kube.Ref(kube.Node, n.Name), kube.At("north", "metadata", "labels", "site")))
	w.Pass(time.Minute)
	earlier := n.Name
	machine.Must(n.TakeName("renamed-" + earlier))
	n.Shutdown()
	for _, c := range w.Fleet.Clusters {
		if i := slices.IndexFunc(c.Members, func(m k3s.Member) bool { return m.Node == earlier }); i >= 0 {
			c.Members[i].Node = n.Name // the model's own note of whose it is
		}
	}
}

func awaitRename(w *World) {
	n := w.Nodes[len(w.Nodes)-1]
	n.PowerOn()
	n.awaitRunning("one Node, with its labels, pods and volumes", func(s *k3s.Server) bool {
		api := s.Datastore
		volume, pod := api.Find(localVolume, "local"), api.Find(kube.Pod, "default/bare")
		return len(api.Of(kube.Node)) == len(w.Nodes) && len(api.Of(kube.LonghornNode)) == len(w.Nodes) &&
			api.Find(kube.Node, n.Name).Label("site") == "north" && len(api.Replicas("nodeID", n.Name)) == 1 &&
			volume != nil && strings.Contains(string(volume.JSON()), n.Name) && kube.Field[string](volume, "spec", "persistentVolumeReclaimPolicy") == "Delete" &&
			pod.Condition("Ready") && kube.Field[string](pod, "spec", "nodeName") == n.Name && api.Available("default/pinned") &&
			!slices.ContainsFunc(api.Of(kube.ConfigMap), func(o *kube.Object) bool { return strings.HasPrefix(o.Name, "nodefsm-rename") })
	})
}
