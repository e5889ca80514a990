package sim

import (
	"encoding/base64"
	"io/fs"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/runner/sim/model/gce"
	"github.com/nodefsm/nodefsm/runner/sim/model/metadata"
)

// cloudWorld returns a server and workers that are off and blank.
func cloudWorld(t *testing.T, count int) *World {
	w := New().World(Origin{})
	for range count {
		w.AddInstance()
	}
	t.Cleanup(func() {
		assert.NoError(t, w.Err())
		w.Close()
	})
	return w
}

type withoutSyncAll struct{ actions.FS }

func (withoutSyncAll) SyncAll(string) error { return nil }

// amnesiac never finds one file.
type amnesiac struct {
	actions.FS
	suffix string
}

func (a amnesiac) Lstat(name string) (fs.FileInfo, error) {
	if strings.HasSuffix(name, a.suffix) {
		return nil, fs.ErrNotExist
	}
	return a.FS.Lstat(name)
}

func (a amnesiac) Stat(name string) (fs.FileInfo, error) {
	if _, err := a.Lstat(name); err != nil {
		return nil, err
	}
	return a.FS.Stat(name)
}

func TestCloud_PlantedDefectsAreFound(t *testing.T) {
	for name, c := range map[string]struct {
		spoil func(actions.FS) actions.FS
		want  string
	}{
		"a release that is not synced":   {func(f actions.FS) actions.FS { return withoutSyncAll{f} }, "I1"},
		"a key that is generated afresh": {func(f actions.FS) actions.FS { return amnesiac{f, "/service-account.key"} }, "has lost"},
		"a script that runs again":       {func(f actions.FS) actions.FS { return amnesiac{f, "/user-script.result"} }, "a second time"},
	} {
		w := New().World(Origin{})
		w.Tamper = func(_ *Node, a *Assembly) { a.Host.FS = c.spoil(a.Host.FS) }
		server := w.AddInstance()
		server.PowerOn()
		w.Pass(20 * time.Second)
		server.Cut(actionstest.LoseData())
		w.Settle()
		assert.ErrorContains(t, w.Err(), c.want, name)
		w.Close()
	}
}

func TestCloud_RebootNeedsNoMetadataAndNoMirror(t *testing.T) {
	w := cloudWorld(t, 2)
	w.Start()
	w.Releases.Down = true
	for _, n := range w.Nodes {
		clear(n.Cloud.Attributes)
		n.Cut(actionstest.LoseData())
	}
	w.Settle()
	assert.Equal(t, 1, w.Nodes[1].Cloud.ScriptRuns)
	assert.Contains(t, w.Nodes[1].Text("/etc/motd"), "This node runs Kubernetes v1")
}

func TestCloud_RefusedPushesTouchNothing(t *testing.T) {
	w := cloudWorld(t, 1)
	w.Start()
	server := w.Nodes[0]
	for complaint, change := range map[string]gce.Settings{
		"CA_KEY: not the base64":                 {"CA_KEY": "x"},
		"SERVICE_CLUSTER_IP_RANGE cannot change": {"SERVICE_CLUSTER_IP_RANGE": "10.1.0.0/16"},
		"its SHA-512 checksum is":                {"SERVER_BINARY_TAR_HASH": strings.Repeat("0", 128)},
		"STATE_DISK cannot change":               {"STATE_DISK": "/dev/another"},
		"has no manifest in":                     {"NETWORK_POLICY_PROVIDER": "calico"},
		"KUBELET_ARGS names /etc/absent.crt":     {"KUBELET_ARGS": "--tls-cert-file /etc/absent.crt"},
		"seems to ask for protection":            {"ENCRYPTION_PROVIDER_CONFG": "x"},
		"the release in":                         {"SERVER_BINARY_TAR_URL": "https://mirror.sim.test/v1/manifests.tar.gz", "SERVER_BINARY_TAR_HASH": ""},
	} {
		server.Cloud.PushBad(change)
		w.Pass(15 * time.Second)
		assert.Contains(t, server.Report().Chores["stage-push"].LastError, complaint)
	}
	assert.Zero(t, server.Entered("accept-push"))
	assert.Empty(t, server.Shortfall())
}

func TestCloud_PushRestartsOnlyWhatHasChanged(t *testing.T) {
	w := cloudWorld(t, 1)
	w.Start()
	server := w.Nodes[0]
	manifests := func() (all []string) {
		server.Walk("/etc/kubernetes/manifests", func(name string) { all = append(all, server.Text(name)) })
		return all
	}
	before := manifests()
	server.Cloud.Push(gce.Settings{"KUBE_BEARER_TOKEN": `a,"b`, "KUBE_PROXY_DAEMONSET": "true"})
	w.Reach(server, "commit")

	changed := slices.DeleteFunc(manifests(), func(m string) bool { return slices.Contains(before, m) })
	require.Len(t, changed, 1)
	assert.Contains(t, changed[0], "/kube-apiserver")
	assert.Contains(t, server.Text("/mnt/disks/master-pd/pki/known_tokens.csv"), `"a,""b",admin,`)
	assert.Len(t, manifests(), len(before)-1)
	assert.NotNil(t, w.Project.Store.Find("apps/v1/DaemonSet", "kube-system/kube-proxy"))
	assert.Equal(t, 1, server.Cloud.KubeletStarts)
}

func TestCloud_UselessKubeletIsRolledBackOnce(t *testing.T) {
	w := cloudWorld(t, 2)
	w.Start()
	worker := w.Nodes[1]
	worker.Cloud.PushBad(gce.Settings{"KUBELET_ARGS": gce.IdleFlag})
	w.Reach(worker, "roll-back")
	w.Settle()
	worker.Cut(actionstest.LoseAll())
	w.Pass(10 * time.Minute)
	assert.Equal(t, 1, worker.Entered("accept-push"))
	assert.Contains(t, worker.Report().Chores["stage-push"].LastError, "rolled back")

	require.NoError(t, worker.Runner().Retry())
	w.Reach(worker, "accept-push")
}

func TestCloud_PauseHoldsAPushBack(t *testing.T) {
	w := cloudWorld(t, 1)
	w.Start()
	server := w.Nodes[0]
	require.NoError(t, server.Runner().Pause())
	server.Cloud.Push(gce.Release("v2"))
	w.Pass(time.Minute)
	assert.Zero(t, server.Entered("accept-push"))
	require.NoError(t, server.Runner().Resume())
	w.Settle()
}

func TestCloud_FirstKubeEnvIsCorrected(t *testing.T) {
	for state, mistake := range map[fsm.State]gce.Settings{
		"kube-env":      {"KUBERNETES_MASTER": "yes"},
		"disks":         {"STATE_DISK": "/dev/absent"},
		"release":       {"SERVER_BINARY_TAR_HASH": strings.Repeat("0", 40)},
		"start-kubelet": {"KUBELET_ARGS": gce.BrokenFlag},
		"control-plane": {"APISERVER_TEST_ARGS": gce.BrokenFlag},
	} {
		w := cloudWorld(t, 1)
		server := w.Nodes[0]
		server.Cloud.PushBad(mistake)
		server.PowerOn()
		w.Pass(10 * time.Minute)
		assert.Equal(t, state, server.State())
		assert.NotEmpty(t, server.Report().LastError)
		assert.Contains(t, server.Text("/etc/motd"), "noderunner status")
		server.Cloud.Push(nil)
		w.Settle()
	}
}

func TestCloud_DiskWithUnknownDataIsNotFormatted(t *testing.T) {
	w := cloudWorld(t, 1)
	server := w.Nodes[0]
	server.PowerOn()
	require.NoError(t, server.Publish(gce.StateDisk, "somebody's data"))
	w.Pass(time.Minute)
	assert.Contains(t, server.Report().LastError, "holds data but no known file system")
}

func TestCloud_CertificatesAreRenewed(t *testing.T) {
	w := cloudWorld(t, 1)
	w.Start()
	server := w.Nodes[0]
	old := server.Text("/etc/kubernetes/kubeconfig")
	server.SetNow(server.Now().AddDate(0, 8, 0))
	w.Pass(2 * time.Minute)
	assert.Equal(t, 1, server.Entered("configure"))
	server.SetNow(server.Now().AddDate(0, 2, 0))
	w.Pass(2 * time.Minute)
	w.Settle()
	assert.Equal(t, 2, server.Entered("configure"))
	assert.NotEqual(t, old, server.Text("/etc/kubernetes/kubeconfig"))
}

func TestCloud_InterruptedScriptIsReportedAndNotRepeated(t *testing.T) {
	w := cloudWorld(t, 1)
	server := w.Nodes[0]
	server.PowerOn()
	w.Await("the script", func() bool { return server.Cloud.ScriptRuns == 1 })
	server.Cut(actionstest.LoseAll())
	w.Settle()
	assert.Contains(t, server.Report().Chores["user-script"].LastError, "has not finished")
}

func TestCloud_SecretsAreEncryptedAndRequestsAudited(t *testing.T) {
	w := cloudWorld(t, 1)
	w.Start()
	server, key := w.Nodes[0], strings.Repeat("k", 32)
	server.Cloud.Push(gce.Settings{"ENCRYPTION_PROVIDER_CONFIG": metadata.Encryption(key), "ENABLE_APISERVER_ADVANCED_AUDIT": "true"})
	w.Reach(server, "commit")

	manifest, encoded := server.Text("/etc/kubernetes/manifests/kube-apiserver.json"), base64.StdEncoding.EncodeToString([]byte(key))
	for flag, content := range map[string]string{"--encryption-provider-config": encoded, "--audit-policy-file": "kind: Policy"} {
		file := regexp.MustCompile(flag + `=([^"]+)`).FindStringSubmatch(manifest)
		require.NotNil(t, file, flag)
		assert.Contains(t, server.Text(file[1]), content)
	}
	assert.Contains(t, manifest, "--audit-log-path=")
	assert.NotContains(t, manifest+server.Runner().Redact(encoded), encoded)
}
