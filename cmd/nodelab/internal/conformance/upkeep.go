package conformance

import (
	"crypto/sha256"
	"fmt"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func alarms(s server) {
	s.configure(founds, clusterToken, "etcd-arg: [quota-backend-bytes=33554432]")
	s.prepare()
	s.serve()
	s.awaitVoter(s.name)

	s.OverfillEtcd()
	require.ErrorContains(s.t, s.Create(configMap("more")), "database space exceeded", "a compaction alone ends no alarm")

	s.restart()
	s.await("a write, since a start defragments and disarms", func() bool { return s.Create(configMap("more")) == nil })
}

func rotation(founder, second, third server) {
	const password, newToken = "next-password", "token: next-password"
	formCluster(founder, second, third)
	third.stop()

	_, err := founder.Run("token", "rotate", "--new-token", password)
	require.NoError(founder.t, err)
	keys, err := second.EtcdKeys("/bootstrap/")
	require.NoError(second.t, err)
	assert.Equal(second.t, []string{fmt.Sprintf("/bootstrap/%.6x", sha256.Sum256([]byte(password)))}, keys)
	assert.Equal(second.t, second.fullToken("cluster-password"), second.Read(tokenFile), "no other server is told")

	// The founder still accepts only the old token, and the third's own etcd has only that.
	third.configure(founder.asServer(), newToken, third.ownAddress())
	third.refuse(1, "encrypted with different token")

	// With the old token it gets far enough to catch up.
	third.RemoveAll(passwdFile)
	third.configure(founder.asServer(), clusterToken, third.ownAddress())
	third.refuse(0, "encrypted with different token")

	for _, s := range []server{third, second} {
		s.stop()
		s.RemoveAll(passwdFile)
		s.configure(founder.asServer(), newToken, s.ownAddress())
		s.serve()
		assert.Equal(s.t, s.fullToken(password), s.Read(tokenFile))
	}
}
