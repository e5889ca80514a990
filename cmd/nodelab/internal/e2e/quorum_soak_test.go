//go:build lab && soak

package e2e

import (
	"net/netip"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/pillar"
)

// move has the controller give a member another address, and waits until its Node and its etcd have that.
func (n node) move(to string) {
	n.t.Helper()
	controller := pillar.Controller(filepath.Join(n.dir, "lab-state/controller"))
	require.NoError(n.t, controller.Readdress(n.name, netip.MustParsePrefix(to+"/24")))
	n.await(`kubectl get node `+n.name+` -o jsonpath='{.status.addresses[?(@.type=="InternalIP")].address}'`, to)
	n.await(etcdctl+"ctl member list | grep -c https://"+to+":2380", "1")
}

func TestSoak_ClusterMendsItself(t *testing.T) {
	const (
		allReady = "node1=True node2=True node3=True"
		replica  = "/persist/vault/volumes/replicas/volume"
		backend  = "/var/lib/rancher/k3s/server/db/etcd/member/snap/db"
		voters   = etcdctl + `ctl member list | grep -c "started.*false$"`
	)
	l := up(t, "--nodes", "3")
	for _, n := range l.threeNodes() {
		// Before 3.6, etcd's check at start knows of no peer until there is a snapshot.
		n.put(overrideFile, "etcd-arg+: [snapshot-count=100]\n")
		n.await("noderunner history | grep -q keep-override && echo kept", "kept")
	}
	for _, n := range l.threeNodes() {
		n.awaitRunning("single")
	}
	l.formCluster()
	l.node("node1").sh("kubectl create configmap before && kubectl label node --all rack=north")
	for _, n := range l.threeNodes() {
		n.sh("mkdir -p " + filepath.Dir(replica) + " && echo data >" + replica + " && sync -f /persist")
	}
	mended := func(n node, cure string) {
		n.t.Helper()
		n.await("noderunner history | grep -q "+cure+" && echo cured", "cured")
		n.awaitRunning("cluster")
		n.await(voters, "3")
		n.await(readyNodes, allReady)
		assert.Equal(n.t, "data north", n.sh(`echo $(cat `+replica+`) $(kubectl get node `+n.name+` -o jsonpath='{.metadata.labels.rack}')`))
		n.sh("kubectl get configmap before")
	}

	l.step("a member with noise in etcd's file joins again", func(_ *testing.T, l lab) {
		l.node("node3").damage(noise, backend)
		mended(l.node("node3"), "set-etcd-aside")
	})
	l.step("while the others have no quorum, it keeps the file and says so", func(t *testing.T, l lab) {
		n := l.node("node1")
		l.run("cut", "node2")
		n.damage(noise, backend)
		n.awaitDegraded("Quorum lost")
		assert.Contains(t, n.sh("noderunner status"), backend+" is damaged")
		assert.True(t, n.exists(backend))
		assert.NotContains(t, n.sh("noderunner history"), "set-etcd-aside")
		l.run("boot", "node2")
		mended(n, "set-etcd-aside")
	})
	// rot changes a value in the file of node3's running etcd, and returns the wait for its cure.
	rot := func(l lab, name string) (awaitCure func()) {
		n := l.node("node3")
		right, wrong := "all-members-have-"+name, "one-member-holds-"+name
		value := "kubectl get configmap " + name + " -o jsonpath='{.data.v}'"
		n.sh("kubectl create configmap " + name + " --from-literal v=" + right)
		n.await("grep -q "+right+" "+backend, "")
		n.sh("for at in $(grep -abo " + right + " " + backend + " | cut -d: -f1); do printf " + wrong +
			" | dd of=" + backend + " bs=1 seek=$at conv=notrunc,fsync status=none; done")
		n.await(value, wrong)
		return func() {
			n.await(value, right)
			mended(n, "set-etcd-aside")
			n.sh("kubectl delete configmap " + name)
		}
	}
	l.step("a member whose data both others refuse joins again", func(_ *testing.T, l lab) {
		awaitCure := rot(l, "refused")
		l.node("node3").powerCycle()
		awaitCure()
	})
	l.step("a member whose data differs keeps no other from starting, and is outvoted", func(t *testing.T, l lab) {
		awaitCure, whole := rot(l, "outvoted"), l.node("node2")
		whole.powerCycle()
		whole.awaitRunning("cluster")
		whole.sh("test -e /etc/rancher/k3s/config.yaml.d/99-unchecked-etcd.yaml")
		l.node("node3").sh("kill " + runnerPID) // its successor votes at once
		awaitCure()
		assert.NotContains(t, whole.sh("noderunner history"), "set-etcd-aside")
	})
	l.step("a member moves to another address", func(_ *testing.T, l lab) {
		l.node("node2").move("10.78.0.42")
		mended(l.node("node2"), "readdress-member")
	})
	l.step("the last member is recovered, goes back to snapshots and moves, and the others return together", func(t *testing.T, l lab) {
		survivor := l.node("node3")
		assert.Contains(t, survivor.try("noderunner recover --yes").stderr, "has quorum")
		l.run("cut", "node1")
		l.run("cut", "node2")
		survivor.await(`noderunner status --json | grep -c "Quorum lost: node1 .* was last seen at .* node2 "`, "1")
		assert.Contains(t, survivor.try("noderunner doctor").stdout, "Quorum lost")
		t.Log(survivor.sh("noderunner recover; noderunner recover --yes; noderunner wait --for running --timeout 4m"))
		survivor.await("kubectl create configmap after >&2", "")

		snapshot := survivor.sh("noderunner backup; kubectl create configmap unwanted >&2")
		survivor.sh("noderunner restore " + snapshot + " --yes")
		survivor.await("noderunner history | grep -q 'return-to-snapshot was used' && "+usersMaps, "after before")
		survivor.damage(noise, backend)
		survivor.await("noderunner history | grep -q 'rewind-etcd was used' && "+usersMaps, "after before")
		survivor.move("10.78.0.14")
		survivor.await(usersMaps, "after before")

		l.run("boot", "node1")
		l.run("boot", "node2")
		for _, n := range l.threeNodes()[:2] {
			n.await("kubectl get configmap after >&2", "") // they have a quorum of their own, until the survivor has told them where it is
			mended(n, "set-etcd-aside")
		}
	})
}
