package eve_test

import (
	"io/fs"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
	"github.com/nodefsm/nodefsm/actions/k3s"
)

func TestPrepareK3s_SQLiteSyncsEachCommitUnlessAnotherDatastoreIsChosen(t *testing.T) {
	const dropIn = dropIns + "02-datastore.yaml"
	for override, synced := range map[string]bool{
		"debug: true\n": true, "cluster-init: false\n": true, "cluster-init: yes\n": false, "server: https://192.0.2.1:6443\n": false,
		"datastore-endpoint: postgres://\n": false, "data-dir: /elsewhere\n": false, "disable-apiserver: true\n": false,
	} {
		withK3s(t, func(r *rig) {
			r.twice(r.prepareK3s)
			assert.Contains(t, r.text(dropIn), "datastore-endpoint: sqlite://"+k3sDir+"/server/db/state.db?")
			r.write(device.GoodOverride, override, device.OverrideFile, override)
			r.twice(r.prepareK3s)
			assert.Equal(t, synced, r.text(dropIn) != "", override)
		})
	}
}

func TestPrepareK3s_ANewSQLiteGetsAPrivateDirectory(t *testing.T) {
	withK3s(t, func(r *rig) {
		require.NoError(t, r.fs.RemoveAll(k3s.DBDir))
		r.twice(r.prepareK3s)
		info, err := r.fs.Stat(k3s.DBDir)
		require.NoError(t, err)
		assert.Equal(t, fs.FileMode(0o700), info.Mode().Perm())
	})
}
