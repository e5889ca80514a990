package conformance

import (
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// endpoint names the usual SQLite file, with kine's parameters and one more. Their
// source is pkg/drivers/sqlite/sqlite.go of github.com/k3s-io/kine.
func endpoint(s server) {
	s.prepare()
	s.serve()
	require.NoError(s.t, s.Create(configMap("kept")))
	token := s.Read(tokenFile)

	s.configure(founds, "datastore-endpoint: sqlite://"+stateDB+"?_journal=WAL&cache=shared&_busy_timeout=30000&_txlock=immediate&_synchronous=FULL")
	s.restart()
	assert.True(s.t, s.has(configMap("kept")))
	assert.Equal(s.t, token, s.Read(tokenFile), "the token file still opens the datastore")
	assert.True(s.t, s.Exists(stateDB))
	assert.False(s.t, s.Exists(etcdLog), "with an endpoint, cluster-init is ignored")
}
