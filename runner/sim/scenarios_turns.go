package sim

import (
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/runner/sim/model/eve"
	"github.com/nodefsm/nodefsm/runner/sim/model/k3s"
	"github.com/nodefsm/nodefsm/states/k3sflow"
)

func turnScenarios() []Scenario {
	of3 := func(name, doc string, play func(*World)) Scenario {
		return Scenario{Name: name, Doc: doc, From: Cluster(3), Prepare: (*World).StartUpToDate, Play: play}
	}
	return []Scenario{
		of3("rolling-update", "Three members are given a release and an override at once, and take turns.", rollingUpdate),
		of3("rolling-renewal", "Ten months pass, and three members renew their certificates in turn.", rollingRenewal),
		of3("canary", "Three members are given a release that crashes. The first rolls it back, and the others never try it.", canary),
		of3("etcd-quota", "etcd nears its quota, and is defragmented in turn. Then it raises NOSPACE, and is cured without a Lease.", etcdQuota),
		of3("cluster-token", "The controller changes the token while one of three members is off.", clusterToken),
	}
}

// AskForRelease gives all nodes the same k3s.version.
func (w *World) AskForRelease(version string) {
	for _, n := range w.Nodes {
		n.tell(n.SetK3sVersion, version)
	}
}

// AskForOverride gives all nodes the same override.
func (w *World) AskForOverride(override string) {
	for _, n := range w.Nodes {
		n.tell(n.SetOverride, override)
	}
}

// ChangeToken makes the controller give the cluster another token.
func (w *World) ChangeToken() {
	i := slices.IndexFunc(w.Nodes, func(n *Node) bool { return n.Wish != nil })
	if i < 0 {
		return
	}
	c := *w.Nodes[i].Wish
	c.Token = fmt.Sprintf("rotatedClusterToken%04d", len(w.Controller.Clusters))
	w.Controller.Clusters = append(w.Controller.Clusters, &c)
	w.Say("", "the controller changes the token")
	for _, n := range w.Nodes {
		n.Want(&c)
	}
}

// Etcd returns the cluster that was founded last.
func (w *World) Etcd() *k3s.Cluster { return w.Fleet.Clusters[len(w.Fleet.Clusters)-1] }

// FillEtcd makes so many percent of etcd's quota history.
func (w *World) FillEtcd(percent int64) {
	w.noteTruth()
	w.Say("", "etcd grows by %d%% of its quota", percent)
	w.Etcd().Grow(k3s.Space{History: k3s.DefaultQuota / 100 * percent})
}

func (w *World) awaitRoom() {
	w.Await("every member's file to be small again", func() bool {
		c := w.Etcd()
		return !c.Alarmed() && !slices.ContainsFunc(c.Members, func(m k3s.Member) bool { return c.Size(m) > k3s.DefaultQuota/2 })
	})
}

func rollingUpdate(w *World) {
	w.AskForOverride(GoodOverride)
	w.AskForRelease(PatchedK3s)
}

// age lets ten months pass at once, which brings the certificates near their end.
func (w *World) age() {
	w.Site.Leap(10 * 30 * 24 * time.Hour)
	for _, n := range w.Nodes {
		n.SetNow(n.Now())
	}
}

func rollingRenewal(w *World) {
	w.age()
	for _, n := range w.Nodes {
		n.awaitRunning("new certificates", func(s *k3s.Server) bool { return s.ServesUntil().After(n.Now().AddDate(0, 11, 0)) })
	}
}

func canary(w *World) {
	w.Fleet.Defects[PatchedK3s] = k3s.Crashes
	w.AskForRelease(PatchedK3s)
	for _, n := range w.Nodes {
		n.awaitRunning("the failure to be reported", func(s *k3s.Server) bool { return s.Build == eve.K3sVersion && n.Reported() == "k3s failed" })
	}
	w.Pass(5 * time.Minute)
}

func etcdQuota(w *World) {
	w.FillEtcd(85)
	w.awaitRoom()
	w.FillEtcd(101)
	w.awaitRoom()
}

func clusterToken(w *World) {
	back := w.Nodes[2].KeepOff(actionstest.LoseAll())
	w.ChangeToken()
	w.Await("the datastore to get the token", func() bool { return k3s.StoredPassword(w.Etcd().Store) == w.Nodes[0].Wish.Token })
	w.Pass(2 * time.Minute)
	back()
	w.Reach(w.Nodes[2], k3sflow.Running)
}

// upkeepHistory gives all members of a cluster work, faster than they can do it.
func upkeepHistory(members int) Scenario {
	return Scenario{
		Name: fmt.Sprint("upkeep-history-", members), From: Cluster(members),
		Doc: fmt.Sprintf("All %d members get releases, overrides, renewals, tokens and a full etcd while things go wrong at random.", members),
		Play: func(w *World) {
			const crashing = "v1.34.8+k3s1"
			w.Fleet.Defects[crashing] = k3s.Crashes
			corrected := func(ask func(string), bad string, correct func(*Node)) func() {
				return func() {
					ask(bad)
					for _, n := range w.Nodes {
						correct(n)
					}
				}
			}
			chores := []func(){
				func() { w.AskForRelease(PatchedK3s) }, func() { w.AskForRelease(NextK3s) }, corrected(w.AskForRelease, crashing, (*Node).correctRelease),
				func() { w.AskForOverride(GoodOverride) }, corrected(w.AskForOverride, BadOverride, (*Node).correctOverride),
				func() { w.FillEtcd(85) }, func() { w.FillEtcd(101) },
				w.ChangeToken, sync.OnceFunc(func() { w.age(); w.Pass(time.Hour - w.Site.Elapsed()%time.Hour) }),
			}
			w.PowerOn()
			for range 1 + w.Rand.IntN(3) {
				w.Pass(w.moment(3 * time.Minute))
				chores[w.Rand.IntN(len(chores))]()
			}
			w.Disturb()
		},
	}
}
