package eve_test

import (
	"crypto/sha256"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/actions/files"
)

const (
	builtIn, newer = "v1.34.2+k3s1", "v1.34.3+k3s1"
	releases       = "github.com/k3s-io/k3s/releases/download/"
	sqlite         = k3sDir + "/server/db/state.db"
	dropIns        = "/etc/rancher/k3s/config.yaml.d/"
)

func sums(binary string) string { return fmt.Sprintf("%x  k3s-arm64\n", sha256.Sum256([]byte(binary))) }

func (r *rig) publish(base, version, binary string) {
	dir := base + releases + strings.Replace(version, "+", "%2B", 1)
	r.published[dir+"/k3s-arm64"], r.published[dir+"/sha256sum-arm64.txt"] = binary, sums(version)
}

func withK3s(t *testing.T, test func(*rig)) {
	t.Helper()
	withRig(t, func(r *rig) {
		r.publish("https://", builtIn, builtIn)
		r.twice(r.MountVarLib, r.InstallK3s)
		r.write(sqlite, "objects", "/var/lib/all_components_initialized", "")
		test(r)
	})
}

func TestInstallK3s_FromTheArtifactsWithNoNetwork(t *testing.T) {
	withRig(t, func(r *rig) {
		dir := "/usr/share/nodefsm/artifacts/" + releases + builtIn
		r.write(dir+"/k3s-arm64", builtIn, dir+"/sha256sum-arm64.txt", sums(builtIn))
		r.twice(r.InstallK3s)
		r.fs.Cut(actionstest.LoseAll())

		assert.Empty(t, r.requested)
		assert.Equal(t, builtIn, r.text("/var/lib/k3s/bin/kubectl"))
		assert.Equal(t, builtIn, r.text(actions.K3sBundleBin+"/containerd"))
		assert.True(t, files.Present(r.fs, "/var/lib/k3s_installed_unpacked"))
	})
}

func TestInstallK3s_NeverRunsWhatFailsItsChecksum(t *testing.T) {
	withRig(t, func(r *rig) {
		r.listening = 5443
		r.publish("https://mirror.example/", builtIn, "tampered")
		require.ErrorContains(t, r.InstallK3s(r.ctx), "checksum")
		assert.Empty(t, r.ran)
		assert.Empty(t, r.tree("/var/lib/k3s"))

		r.publish("https://", builtIn, builtIn)
		r.twice(r.InstallK3s)
		assert.Equal(t, builtIn, r.text(actions.EVEK3sBinary))
		assert.True(t, strings.HasSuffix(r.requested[0], " http://127.0.0.1:5443"), "through pillar's proxy")
	}, func(s *actions.Settings) { s.Sources.Mirrors = []string{"https://mirror.example/"} })
}

func TestUpdate_RollsBackAndGoesForwardAgainInOneBoot(t *testing.T) {
	withK3s(t, func(r *rig) {
		r.write(actions.K3sVersionTopic, `{"K3sVersion":"`+newer+`"}`, k3sDir+"/data/unused/bin/containerd", "")
		r.publish("https://", newer, newer)
		running := func() []string {
			return []string{r.text(actions.EVEK3sBinary), r.text(actions.K3sBundleBin + "/containerd"), r.text(sqlite)}
		}
		try := func() {
			r.twice(r.StageK3s)
			r.memory.K3s.Trying = r.Observe().StagedK3s
			r.twice(r.BackUpK3s, r.SwitchK3s)
			r.write(sqlite, "converted")
			assert.Equal(t, []string{newer, newer, "converted"}, running())
		}

		try()
		r.write("/persist/kubelog/k3s.log", `level=fatal msg="boom"`)
		r.memory.K3s.Rejected = newer
		r.twice(r.RollBackK3s, r.RejectUpdate)
		assert.Equal(t, []string{builtIn, builtIn, "converted"}, running(), "within a minor the datastore stays")
		require.EqualError(t, r.StageK3s(r.ctx), "k3s "+newer+" was rolled back: boom")
		assert.False(t, files.Present(r.fs, k3sDir+"/data/unused"))

		r.memory.K3s = actions.Trial{}
		try() // k3s leaves the link alone, since this bundle exists
		r.twice(r.FinishUpdate, r.StageK3s)
		assert.Equal(t, map[string]string{"bin/k3s": newer}, r.tree("/var/lib/k3s"))
	})
}

func TestStageK3s_LeavesBaseModeAloneAndNeedsRoom(t *testing.T) {
	withK3s(t, func(r *rig) {
		r.write(actions.K3sVersionTopic, `{"K3sVersion":"`+newer+`"}`)
		r.publish("https://", newer, newer)
		r.disk.SetFree(30)
		require.ErrorContains(t, r.StageK3s(r.ctx), "no space left")
		r.disk.SetFree(1 << 20)

		r.write("/var/lib/native-kubernetes-mode", "")
		r.twice(r.StageK3s)
		assert.Empty(t, r.Observe().StagedK3s)
	})
}

func TestOverride_OnlyAProvenOneOutlastsItsTrial(t *testing.T) {
	const source, dropIn = "/persist/vault/k3s-user-override.yaml", dropIns + "99-k3s-config-user-overrides.yaml"
	withK3s(t, func(r *rig) {
		try := func(content string) {
			r.write(source, content)
			r.memory.Override = actions.Trial{Trying: r.Observe().Override}
			r.twice(r.StageOverride, r.prepareK3s)
			assert.Equal(t, content, r.text(dropIn))
		}
		try("debug: true\r\n")
		r.twice(r.KeepOverride)
		assert.Empty(t, r.Observe().Override)

		try("kubelet-arg: nonsense\n")
		r.memory.Override = actions.Trial{Rejected: r.memory.Override.Trying}
		r.twice(r.RevertOverride, r.prepareK3s)
		assert.Equal(t, "debug: true\r\n", r.text(dropIn))
		assert.Contains(t, r.Observe().Problems[0].Message, "rolled back")
	})
}

func TestPrepareK3s_MendsWhatACutLeavesAndKeepsTheRest(t *testing.T) {
	const tls, token = k3sDir + "/server/tls/", k3sDir + "/server/token"
	const whole = "-----BEGIN PEM-----\nAAAA\n-----END PEM-----\n"
	const rotten = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"
	withK3s(t, func(r *rig) {
		r.write(token, "K10"+strings.Repeat("0", 64)+"::server:password\n")
		r.twice(r.prepareK3s)
		nodePassword := r.text("/etc/rancher/node/password")
		assert.Empty(t, r.text(dropIns+"01-clusterconfig.yaml"))

		r.write(token, "K100", "/etc/rancher/node/password", "", tls+"server-ca.crt", whole, tls+"server-ca.key", whole,
			tls+"client-admin.crt", whole[:30], tls+"client-controller.crt", rotten, tls+"client-scheduler.crt", whole+whole[:30],
			tls+"dynamic-cert.json", "", k3sDir+"/server/cred/passwd", "password,node,node,k3s:agent\n")
		r.twice(r.prepareK3s)
		assert.Equal(t, map[string]string{"db/state.db": "objects", "token": "K100", "tls/server-ca.crt": whole, "tls/server-ca.key": whole}, r.tree(k3sDir+"/server"))
		assert.Equal(t, "token: password\n", r.text(dropIns+"01-clusterconfig.yaml"))
		assert.Len(t, nodePassword, 33)
		assert.Equal(t, nodePassword, r.text("/etc/rancher/node/password"))
		assert.Equal(t, "[redacted] and [redacted]", r.Redact("password and "+strings.TrimSpace(nodePassword)))
	})
}

func TestPrepareK3s_AMemberWaitsForItsParametersAndItsTurn(t *testing.T) {
	withK3s(t, func(r *rig) {
		r.write(k3sDir+"/server/db/etcd/member/wal/0.wal", "x", "/var/lib/cluster-startup-rank", "2\n", "/etc/kube/04-multinode-watch-cache.yaml", "cache", "/var/lib/edge-node-cluster-mode", "")
		assert.Contains(t, r.stuck(r.prepareK3s), "this node has etcd data")
		r.memory = actions.Memory{Stage: actions.StageMember, Cluster: actions.Cluster{ID: "ours"}}
		assert.Contains(t, r.stuck(r.prepareK3s), "pillar to publish")

		r.write("/var/lib/nodefsm/join.json", `{"id":"ours","type":2,"address":"192.0.2.12/28","joinServer":"192.0.2.11","interface":"eth1","token":"t"}`)
		began := r.clock.Uptime()
		r.twice(r.prepareK3s)
		assert.Equal(t, 50*time.Second, r.clock.Uptime()-began)
		assert.Equal(t, map[string]string{
			"01-clusterconfig.yaml":          "server: https://192.0.2.11:6443\ntoken: K10e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855::server:t\nflannel-iface: eth1\nnode-ip: 192.0.2.12\n",
			"03-enc-disable-local-path.yaml": "disable+:\n    - local-storage\n",
			"04-multinode-watch-cache.yaml":  "cache",
		}, r.tree(strings.TrimSuffix(dropIns, "/")))

		r.write(k3sDir+"/server/db/etcd/tombstone", "")
		assert.Contains(t, r.stuck(r.prepareK3s), "removed from etcd")
	})
}

func TestPrepareK3s_NeverBesideAnotherK3s(t *testing.T) {
	withK3s(t, func(r *rig) {
		r.listening = 6443
		assert.Contains(t, r.stuck(r.prepareK3s), "port 6443")
	})
}

func TestContainerd_UsesAndNotesPillarsProxy(t *testing.T) {
	withK3s(t, func(r *rig) {
		r.listening = 5443
		containerd := r.program("containerd")
		command, err := containerd.Prepare(r.ctx)
		require.NoError(t, err)
		require.NoError(t, containerd.Health(r.ctx))
		assert.Contains(t, command.Env, "HTTPS_PROXY=http://127.0.0.1:5443")
		assert.Contains(t, r.text("/run/mgmtproxy-containerd-env"), "\nNO_PROXY=127.0.0.0/8,")

		server, err := r.program("k3s").Prepare(r.ctx)
		require.NoError(t, err)
		assert.Empty(t, server.Env)
		r.write("/run/kube/mgmtproxy-disable", "")
		command, _ = containerd.Prepare(r.ctx)
		assert.Empty(t, command.Env)
	})
}

func TestInstallK3s_TakesTheReleaseThatReplacesABadOne(t *testing.T) {
	withK3s(t, func(r *rig) {
		r.write(actions.K3sVersionTopic, `{"K3sVersion":"`+newer+`"}`)
		r.publish("https://", newer, newer)
		r.twice(r.StageK3s, r.InstallK3s)
		assert.Equal(t, newer+" "+newer, r.text(actions.EVEK3sBinary)+" "+r.text(actions.K3sBundleBin+"/containerd"))
		assert.Empty(t, r.Observe().StagedK3s)
	})
}

func TestRollBack_NeverPutsBackADatastoreThatWasUsedSince(t *testing.T) {
	withK3s(t, func(r *rig) {
		r.write(actions.K3sVersionTopic, `{"K3sVersion":"`+newer+`"}`)
		r.publish("https://", newer, newer)
		r.memory.K3s.Trying = newer
		r.twice(r.StageK3s, r.BackUpK3s)
		r.clock.Wait(r.ctx, 48*time.Hour, nil)
		r.write(sqlite, "two days under the script")
		r.twice(r.SwitchK3s, r.RollBackK3s)
		assert.Equal(t, "two days under the script", r.text(sqlite))
	})
}

func TestVerifyK3s_AReadyFromBeforeTheRestartProvesNothing(t *testing.T) {
	withK3s(t, func(r *rig) {
		beat := func() {
			require.NoError(t, r.api.Put(actions.Ref{Kind: "v1/Node"}, fmt.Sprintf(
				`{"status":{"conditions":[{"type":"Ready","status":"True","lastHeartbeatTime":%q}]}}`, r.clock.Now().Format(time.RFC3339))))
		}
		beat()
		r.clock.Wait(r.ctx, 5*time.Second, nil)
		r.twice(r.prepareK3s)
		assert.Contains(t, r.stuck(r.VerifyK3s), "the restarted kubelet")
		beat()
		r.twice(r.VerifyK3s)
	})
}
