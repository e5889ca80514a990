package eve_test

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
)

const replica = "/persist/vault/volumes/replicas/pvc/data"

// enterCluster leaves what being a member adds to /var/lib.
func (r *rig) enterCluster() {
	r.write(sqlite+"-wal", "foreign", k3sDir+"/server/db/etcd/member/wal/0.wal", "x", k3sDir+"/server/tls/dynamic-cert.json", "{}",
		"/var/lib/edge-node-cluster-mode", "", "/var/lib/base-k3s-mode", "", actions.RegistrationFile, "", replica, "user's")
}

func TestLeave_ReturnsToTheSnapshotOnlyWhenAskedAndOnce(t *testing.T) {
	withK3s(t, func(r *rig) {
		require.NoError(t, files.Remove(r.fs, "/var/lib/all_components_initialized"))
		r.write(k3sDir+"/server/token", "token\n")
		r.twice(r.TakeSnapshot)
		want := r.tree("/var/lib")
		// The script seals nothing, and a race in it can leave this marker.
		require.NoError(t, files.Remove(r.fs, "/persist/vault/kube-save-var-lib/nodefsm/seal.json"))
		r.write("/persist/vault/kube-save-var-lib/edge-node-cluster-mode", "")
		delete(want, "node-labels-initialized")
		r.enterCluster()

		require.ErrorContains(t, r.RestoreSnapshot(r.ctx), "will not restore")
		r.twice(r.WipeReplicas, r.FinishRestore)
		assert.Equal(t, "user's", r.text(replica))
		assert.True(t, r.Observe().Disk.Etcd)

		r.twice(r.RecordLeave, r.RestoreSnapshot, r.WipeReplicas)
		assert.Equal(t, want, r.tree("/var/lib"))
		assert.False(t, files.Present(r.fs, replica) || files.Present(r.fs, actions.RegistrationFile))
	})
}

func TestLeave_TheGoDaemonsSnapshotGoesOverTheLiveTree(t *testing.T) {
	withK3s(t, func(r *rig) {
		want := r.tree("/var/lib")
		for _, name := range []string{"rancher/k3s/server/db/state.db", "rancher/k3s/server/token"} {
			want[name] = "saved"
			r.write("/persist/kube-save-var-lib/"+name, "saved")
		}
		r.enterCluster()
		r.twice(r.RecordLeave, r.RestoreSnapshot, r.WipeReplicas)
		assert.Equal(t, want, r.tree("/var/lib"))
	})
}

func TestLeave_WithNoUsableSnapshotKeepsOnlyTheBinary(t *testing.T) {
	withK3s(t, func(r *rig) {
		r.write("/persist/kube-save-var-lib/rancher/k3s/server/db/state.db", "nothing opens this")
		r.enterCluster()
		r.twice(r.RecordLeave, r.RestoreSnapshot, r.WipeReplicas)
		assert.Equal(t, map[string]string{"k3s/bin/k3s": builtIn}, r.tree("/var/lib"))
		r.requested = nil
		r.twice(r.InstallK3s)
		assert.Empty(t, r.requested)
	})
}

func TestAcceptWish_AFounderThatHasLeftJoinsAPeerThatStillServes(t *testing.T) {
	const id = "11111111-1111-4111-8111-111111111111"
	withK3s(t, func(r *rig) {
		r.write(actions.ClusterConfigTopic, `{"ClusterID":{"UUID":"`+id+`"}}`, actions.ClusterStatusTopic, `{"ClusterID":{"UUID":"`+id+`"},
			"ClusterInterface":"eth1","ClusterIPIsReady":true,"BootstrapNode":true,"EncryptedClusterToken":"password",
			"ClusterIPPrefix":{"IP":"192.0.2.11","Mask":"////8A=="},"JoinServerIP":"192.0.2.11"}`)
		r.memory = actions.Memory{Stage: actions.StagePending, Cluster: actions.Cluster{ID: id}, Peers: []netip.Addr{netip.MustParseAddr("192.0.2.12")}}
		assert.Contains(t, r.stuck(r.AcceptWish), "former peer 192.0.2.12", "silence is no answer")
		r.published["http://192.0.2.12:12346/status"] = ""
		assert.Contains(t, r.stuck(r.AcceptWish), "former peer 192.0.2.12", "nor is that of a member whose k3s is down")
		for _, serves := range []string{"22222222-2222-4222-8222-222222222222", id} {
			r.published["http://192.0.2.12:12346/status"] = "cluster:" + serves
			r.twice(r.AcceptWish)
			assert.Equal(t, serves == id, r.memory.Formed)
		}
	})
}
