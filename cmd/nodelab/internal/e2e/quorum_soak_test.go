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

func TestSoak_ClusterMendsItself(t *testing.T) {
	const (
		allReady = "node1=True node2=True node3=True"
		replica  = "/persist/vault/volumes/replicas/volume"
		voters   = etcdctl + `ctl member list | grep -c "started.*false$"`
	)
	l := up(t, "--nodes", "3")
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
		l.node("node3").damage(noise, "/var/lib/rancher/k3s/server/db/etcd/member/snap/db")
		mended(l.node("node3"), "set-etcd-aside")
	})
	l.step("a member moves to another address", func(t *testing.T, l lab) {
		controller := pillar.Controller(filepath.Join(l.dir, "lab-state/controller"))
		require.NoError(t, controller.Readdress("node2", netip.MustParsePrefix("10.78.0.42/24")))
		mended(l.node("node2"), "readdress-member")
		l.node("node2").await(`kubectl get node node2 -o jsonpath='{.status.addresses[?(@.type=="InternalIP")].address}'`, "10.78.0.42")
	})
	l.step("the last member is recovered, goes back to snapshots, and the others return together", func(t *testing.T, l lab) {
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
		survivor.damage(noise, "/var/lib/rancher/k3s/server/db/etcd/member/snap/db")
		survivor.await("noderunner history | grep -q 'rewind-etcd was used' && "+usersMaps, "after before")

		l.run("boot", "node1")
		l.run("boot", "node2")
		for _, n := range l.threeNodes()[:2] {
			mended(n, "set-etcd-aside")
			n.sh("kubectl get configmap after")
		}
	})
}
