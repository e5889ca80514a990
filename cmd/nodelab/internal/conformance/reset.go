package conformance

import (
	"regexp"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const resetFlag = serverDir + "/db/reset-flag"

// reset runs "k3s server --cluster-reset", and requires the words in its log.
func (s server) reset(works bool, words string, args ...string) {
	s.t.Helper()
	s.Write(LogFile, "")
	if _, err := s.Run(append([]string{"server", "--cluster-reset"}, args...)...); (err == nil) != works || !s.logged(words) {
		s.fail("a reset should log " + words)
	}
}

const resetDone = "restart without --cluster-reset flag now"

func resetting(founder, joiner server) {
	founder.configure(founds, clusterToken, founder.ownAddress())
	joiner.configure(founder.asServer(), clusterToken, joiner.ownAddress())
	for _, s := range []server{founder, joiner} {
		s.prepare()
		s.serve()
		founder.awaitVoter(s.name)
	}
	require.NoError(joiner.t, joiner.Create(configMap("before")))

	// A member at another address still reaches its peer, and serves once etcd is told.
	// The peer restarts too, since k3s ends when it has been without quorum for a while.
	founder.stop()
	joiner.stop()
	founder.launch()
	moved := joiner.AddAddress()
	joiner.configure(founder.asServer(), clusterToken, "node-ip: "+moved)
	joiner.stall("this server is a not a member of the etcd cluster")
	joiner.await("etcd to take the address", func() bool { return joiner.EtcdMove(moved) == nil })
	joiner.await("k3s to serve", joiner.Ready)

	joiner.stop()
	founder.stop()
	name := joiner.Read(memberName)
	joiner.reset(false, "cannot perform cluster-reset while server URL is set")
	joiner.configure(clusterToken, joiner.ownAddress())
	joiner.reset(true, resetDone)
	joiner.reset(false, "cluster-reset was successfully performed")
	joiner.serve()
	assert.False(joiner.t, joiner.Exists(resetFlag))
	assert.NotEqual(joiner.t, name, joiner.Read(memberName))
	assert.Equal(joiner.t, []member{{joiner.Read(memberName), []string{"https://" + joiner.Address() + ":2380"}}}, joiner.members())
	assert.True(joiner.t, joiner.has(configMap("before")))
}

func snapshots(s server) {
	const asked, bad = "/persist/snapshot", "/persist/noise"
	s.configure(founds, clusterToken, s.ownAddress())
	s.prepare()
	s.serve()
	require.NoError(s.t, s.Create(configMap("before")))
	require.NoError(s.t, s.EtcdSnapshot(asked))
	require.NoError(s.t, s.Create(configMap("between")))
	saved := s.saveSnapshot()
	require.NoError(s.t, s.Create(configMap("after")))
	s.stop()
	_, err := s.Run("etcd-snapshot", "save")
	require.Error(s.t, err, "only a running server saves")

	s.Write(etcdDir+"/member/snap/db", "noise")
	s.refuse(1, "")

	s.Write(bad, "noise")
	s.reset(false, "", "--cluster-reset-restore-path="+bad)
	assert.False(s.t, s.Exists(etcdLog), "the member goes before the file is checked")
	for _, snapshot := range []string{saved, asked} {
		s.Sleep(time.Second) // k3s names the directory that it moves away by the second
		s.reset(true, resetDone, "--cluster-reset-restore-path="+snapshot)
		s.serve()
		assert.True(s.t, s.has(configMap("before")))
		assert.Equal(s.t, snapshot == saved, s.has(configMap("between")))
		assert.False(s.t, s.has(configMap("after")))
		s.stop()
	}
}

// saveSnapshot runs "k3s etcd-snapshot save", and returns the file that it names.
func (s server) saveSnapshot() string {
	output, err := s.Run("etcd-snapshot", "save")
	require.NoError(s.t, err)
	name := regexp.MustCompile(`Snapshot (on-demand-\S+-\d{10}) saved\.`).FindStringSubmatch(output)
	require.NotNil(s.t, name, output)
	return serverDir + "/db/snapshots/" + name[1]
}
