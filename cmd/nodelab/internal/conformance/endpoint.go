package conformance

import (
	"strings"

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
	assert.True(s.t, s.Exists(stateDB+"-wal"))

	ca := s.Read(serverCA)
	s.stop()
	s.Write(stateDB, "")
	s.serve()
	assert.False(s.t, s.has(configMap("kept")), "an empty file is a new datastore")
	assert.Equal(s.t, token, s.Read(tokenFile))
	s.stop()
	s.RemoveAll(tlsDir)
	s.serve()
	assert.Equal(s.t, ca, s.Read(serverCA), "it has taken the keys that were on disk")

	s.stop()
	s.RemoveAll(stateDB + "-wal")
	s.Write(stateDB, strings.Repeat("noise", 1000))
	s.launch() // kine may go on trying for five minutes
	s.await("the log to blame the file", func() bool { return s.logged("file is not a database") || s.logged("disk image is malformed") })
	assert.False(s.t, s.Ready())
}
