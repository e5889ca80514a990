package conformance

import (
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	founds       = "cluster-init: true"
	clusterToken = "token: cluster-password"
)

func (s server) ownAddress() string { return "node-ip: " + s.Address() }
func (s server) asServer() string   { return "server: https://" + s.Address() + ":6443" }

func founding(s server) {
	const leases = "/registry/masterleases/"
	s.prepare()
	s.serve()
	s.awaitReadyNode(s.name)
	require.NoError(s.t, s.Create(configMap("before")))
	ca := s.Read(serverCA)
	s.stop()

	s.configure(founds, clusterToken)
	s.serve()
	s.awaitVoter(s.name)
	assert.True(s.t, s.has(configMap("before")))
	assert.True(s.t, s.Exists(etcdLog))
	assert.False(s.t, s.Exists(stateDB))
	assert.Equal(s.t, ca, s.Read(serverCA))
	assert.Equal(s.t, s.fullToken("cluster-password"), s.Read(tokenFile), "founding adopts a new token")
	assert.Regexp(s.t, "^"+s.name+"-[0-9a-f]{8}$", s.Read(memberName))
	s.await("the server's lease", func() bool {
		keys, _ := s.EtcdKeys(leases)
		return slices.Contains(keys, leases+s.Address())
	})
	require.NoError(s.t, s.Delete(configMap("before")))
	s.stop()

	// This is what a migration that was cut short leaves. It is not run again.
	s.Rename(stateDB+".migrated", stateDB)
	s.serve()
	assert.False(s.t, s.has(configMap("before")))
	assert.True(s.t, s.Exists(stateDB))

	s.configure(clusterToken)
	s.restart()
	assert.False(s.t, s.has(configMap("before")), "no setting leads back to SQLite")
	s.stop()

	s.RemoveAll(etcdDir)
	s.configure(founds, clusterToken)
	s.serve()
	assert.True(s.t, s.has(configMap("before")), "without its etcd directory it migrates again")
}

func joining(founder, joiner server) {
	founder.configure(clusterToken, founder.ownAddress())
	founder.prepare()
	founder.serve()
	founder.Sleep(4 * time.Second) // makes the joiner's own keys the newer ones
	joiner.prepare()
	joiner.serve()
	require.NoError(joiner.t, joiner.Create(configMap("own")))
	joiner.stop()

	join := func(settings ...string) {
		joiner.configure(append(settings, founder.asServer(), joiner.ownAddress())...)
	}
	join(clusterToken)
	joiner.refuse(1, "failed to bootstrap cluster data: etcd disabled")
	founder.stop()
	joiner.refuse(1, "failed to get CA certs")

	founder.configure(founds, clusterToken, founder.ownAddress())
	founder.serve()
	join("token: another")
	joiner.refuse(1, "failed to bootstrap cluster data: not authorized")
	join("token: K10" + strings.Repeat("0", 64) + "::server:cluster-password")
	joiner.refuse(1, "token CA hash does not match")
	join(clusterToken, "cluster-domain: other.local")
	joiner.refuse(1, "critical configuration value mismatch")
	join(clusterToken)
	joiner.refuse(1, "newer than datastore")

	join(clusterToken, "disable: servicelb") // it is declared critical, and never compared
	joiner.RemoveAll(tlsDir)
	joiner.serve()
	founder.awaitVoter(joiner.name)
	joiner.awaitVoter(founder.name)
	assert.Equal(joiner.t, founder.Read(serverCA), joiner.Read(serverCA))
	assert.False(joiner.t, joiner.has(configMap("own")))
	assert.True(joiner.t, joiner.Exists(stateDB), "state.db is left alone")

	joiner.stop()
	founder.await("the loss of the quorum", func() bool { return !founder.Ready() })
}

// formCluster has the first server found one, and the others join it.
func formCluster(servers ...server) {
	founder := servers[0]
	for _, s := range servers {
		s.configure(founder.asServer(), clusterToken, s.ownAddress())
		if s.name == founder.name {
			s.configure(founds, clusterToken, s.ownAddress())
		}
		s.prepare()
		s.serve()
		founder.awaitVoter(s.name)
	}
}

func members(founder, second, third server) {
	formCluster(founder, second, third)

	// A member needs neither its server: nor, among three, any one other member.
	founder.stop()
	second.restart()
	second.await("a write", func() bool { return second.Create(configMap("meanwhile")) == nil })
	founder.configure(founder.asServer(), clusterToken, founder.ownAddress())
	founder.serve()
	founder.awaitObject(configMap("meanwhile"), true)

	require.NoError(founder.t, founder.Delete(nodeRef(third.name)))
	third.await("a tombstone", func() bool { return third.Exists(etcdDir + "/tombstone") })
	founder.awaitObject(nodeRef(third.name), false)
	third.await("its removal in the log", func() bool { return third.logged("This node has been removed from the cluster") })
	third.Sleep(2 * time.Second)
	_, ended := third.Exit()
	assert.False(third.t, ended, "a member that is removed stays alive")
	third.restart()
	founder.awaitVoter(third.name)

	// Wiping a node removes nothing from the cluster.
	third.stop()
	earlier := third.Read(memberName)
	third.RemoveAll(serverDir + "/db")
	third.refuse(0, `Shutdown request received: \"etcd cluster join failed: duplicate node name found`)
	assert.False(third.t, third.Exists(memberName))
	founder.removeMember(earlier, third.Address())
	third.serve()
	founder.awaitVoter(third.name)

	// An annotation removes a member and leaves its Node, which then takes the next.
	founder.await("the Node to name its new member", func() bool {
		node, _ := founder.Get(nodeRef(third.name))
		return strings.Contains(node, third.Read(memberName))
	})
	third.stop()
	third.RemoveAll(serverDir + "/db")
	request := founder.adminRequest(http.MethodPatch, "/api/v1/nodes/"+third.name, `{"metadata": {"annotations": {"etcd.k3s.cattle.io/remove": "true"}}}`)
	request.Header["Content-Type"] = "application/merge-patch+json"
	_, err := founder.Ask(request)
	require.NoError(founder.t, err)
	founder.await("the removal to be noted", func() bool {
		node, _ := founder.Get(nodeRef(third.name))
		return strings.Contains(node, "etcd.k3s.cattle.io/removed-node-name")
	})
	assert.Len(founder.t, founder.members(), 2)
	dismissed, _ := founder.Get(nodeRef(third.name))
	assert.NotContains(founder.t, dismissed, `"etcd.k3s.cattle.io/node-address"`)
	third.serve()
	founder.await("the note to be taken back", func() bool {
		node, _ := founder.Get(nodeRef(third.name))
		return strings.Contains(node, third.Read(memberName)) && !strings.Contains(node, `"etcd.k3s.cattle.io/removed-node-name"`)
	})
	third.Sleep(10 * time.Second)
	assert.Len(founder.t, founder.members(), 3)
}
