//go:build lab && soak

package e2e

import (
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/pillar"
	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/standin"
)

// throughAll changes every member at once, and waits until each has passed a state and works again.
func (l lab) throughAll(state string, change func(node)) {
	l.t.Helper()
	visits := `grep -c '"to":"` + state + `"' /persist/nodefsm/journal.jsonl || true`
	var before []string
	for _, n := range l.threeNodes() {
		before = append(before, n.sh(visits))
		change(n)
	}
	for i, n := range l.threeNodes() {
		n.await(`until [ "$(`+visits+`)" != `+before[i]+` ]; do sleep 2; done`, "")
		n.awaitReady()
	}
}

// smallQuota also keeps k3s from exiting over an alarm before the runner has looked, and from
// curing it by itself as it starts again.
const smallQuota = `etcd-arg+: [quota-backend-bytes=67108864]
kube-controller-manager-arg+: [leader-elect-lease-duration=100s, leader-elect-renew-deadline=90s]
kube-scheduler-arg+: [leader-elect-lease-duration=100s, leader-elect-renew-deadline=90s]
`

func TestCluster_TakesTurns(t *testing.T) {
	l := up(t, "--nodes", "3")
	l.formCluster()
	l.step("an update", func(_ *testing.T, l lab) {
		l.node("node1").whileWriting("update", func() { l.throughAll("verify-k3s", func(n node) { n.askForK3s(standin.NextK3s) }) })
		l.node("node1").await("kubectl get nodes -o name | wc -l; k3s --version | grep -o -m 1 'v[^ ]*k3s1'", "3\n"+standin.NextK3s)
	})
	l.step("an override", func(_ *testing.T, l lab) {
		l.node("node1").whileWriting("override", func() {
			l.throughAll("keep-override", func(n node) { n.put(overrideFile, smallQuota) })
		})
	})
	l.step("a renewal", func(t *testing.T, l lab) {
		const leaf = driftTLS + "client-admin.crt"
		l.node("node1").whileWriting("renewal", func() {
			l.throughAll("verify-restart", func(n node) {
				short := n.redate([]byte(n.sh("cat "+leaf)), "client-ca", time.Now().Add(-time.Hour), time.Now().AddDate(0, 0, 20))
				require.NoError(t, n.with(string(short), "cat >"+leaf).err)
			})
		})
		for _, n := range l.threeNodes() {
			assert.True(t, lastsAYear([]byte(n.sh("cat "+leaf))), n.name)
		}
	})
	l.step("a bad release runs on one member", func(t *testing.T, l lab) {
		for _, n := range l.threeNodes() {
			n.askForK3s(standin.BrokenK3s)
		}
		tried := 0
		for _, n := range l.threeNodes() {
			n.await(`grep -c '"Component":2,"Status":4' `+updateTopic, "1") // k3s, failed
		}
		for _, n := range l.threeNodes() {
			if n.awaitReady(); slices.Contains(n.k3sStarts(), standin.BrokenK3s) {
				tried++
			}
			n.askForK3s(standin.NextK3s)
		}
		assert.Equal(t, 1, tried)
	})
	l.step("a bad override is tried on one member", func(t *testing.T, l lab) {
		const trials = `grep -c '"to":"verify-override"' /persist/nodefsm/journal.jsonl || true`
		var before []string
		for _, n := range l.threeNodes() {
			before = append(before, n.sh(trials))
			n.put(overrideFile, smallQuota+"kubelet-arg+: [no-such-flag=1]\n")
		}
		for _, n := range l.threeNodes() {
			n.await(`noderunner status | grep -q 'rolled.* back' && echo halted`, "halted")
		}
		tried := 0
		for i, n := range l.threeNodes() {
			if n.awaitReady(); n.sh(trials) != before[i] {
				tried++
			}
		}
		assert.Equal(t, 1, tried)
		for _, n := range l.threeNodes() {
			n.put(overrideFile, smallQuota)
		}
	})
	l.step("an etcd near its quota is shrunk before any write fails", func(t *testing.T, l lab) {
		const size = etcdctl + `size() { ctl endpoint status -w fields | sed -n 's/^"DBSize" : //p'; }; `
		n := l.node("node1")
		n.whileWriting("defragmentation", func() {
			l.throughAll("defragment", func(member node) {
				if member.name == "node3" { // the last, so that all have been counted
					n.sh(size + `head -c 1000000 /dev/zero | tr '\0' x >/run/ballast
						while [ "$(size)" -lt 56000000 ]; do ctl put /ballast </run/ballast >/dev/null; done`)
				}
			})
		})
		for _, n := range l.threeNodes() {
			n.await(size+`test "$(size)" -lt 32000000`, "")
			assert.NotContains(t, n.sh("noderunner history"), "free-space")
		}
	})
	l.step("a full etcd takes writes again", func(_ *testing.T, l lab) {
		n := l.node("node1")
		n.overfillEtcd()
		n.await(etcdctl+"ctl alarm list", "")
		n.await("kubectl create configmap after-the-alarm >&2", "")
		assert.Contains(t, n.sh("noderunner history"), "free-space")
		n.awaitReady()
	})
	l.step("the token is rotated, also for a member that is off", func(t *testing.T, l lab) {
		const password = "sed 's/.*://' /var/lib/rancher/k3s/server/token"
		l.run("cut", "node3")
		token, err := pillar.Controller(filepath.Join(l.dir, "lab-state/controller")).ChangeToken()
		require.NoError(t, err)
		l.eventually(func() error {
			if l.node("node1").try("noderunner history | grep -q rotate-cluster-token").err == nil {
				return nil
			}
			return l.node("node2").try("noderunner history | grep -q rotate-cluster-token").err
		})
		l.run("boot", "node3")
		for _, n := range l.threeNodes() {
			n.await(password+"; test ! -e /var/lib/nodefsm/rotation.json && grep -qF "+token+" /var/lib/nodefsm/join.json", token)
			n.awaitReady()
		}
		assert.Equal(t, "1", l.node("node1").sh(etcdctl+"ctl get --prefix --keys-only /bootstrap/ | grep -c ."))
	})
}
