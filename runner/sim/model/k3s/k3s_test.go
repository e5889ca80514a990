package k3s_test

import (
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/runner/sim/model/k3s"
	"github.com/nodefsm/nodefsm/runner/sim/model/kube"
	"github.com/nodefsm/nodefsm/runner/sim/model/machine"
)

// These tests show that the model punishes what only a simulator can do to it.
// The conformance suite covers the rest.

// bench is one machine with k3s and nothing to look after it.
type bench struct {
	*machine.Machine
	t     *testing.T
	fleet *k3s.Fleet
}

func newBench(t *testing.T) *bench {
	site := machine.NewSite(time.Date(2026, time.March, 1, 0, 0, 0, 0, time.UTC))
	b := &bench{t: t, fleet: k3s.NewFleet(site, new(k3s.Cache))}
	b.Machine = site.Add(machine.Spec{
		Name: "node", UUID: "de71ce00-0000-4000-8000-000000000001", Address: netip.MustParseAddr("192.0.2.1"), Image: actionstest.NewTmpfs(),
	})
	b.boot()
	return b
}

func (b *bench) boot() {
	b.PowerOn()
	require.NoError(b.t, b.MkdirAll("/var/lib", 0o755))
	require.NoError(b.t, b.Mount("/var/lib", b.Disks.Zvol))
	require.NoError(b.t, b.Write("/usr/bin/k3s", k3s.Binary("v1.34.2+k3s1"), 0o755))
	b.configure("")
}

func (b *bench) configure(text string) {
	require.NoError(b.t, b.Write("/etc/rancher/k3s/config.yaml", "log: /k3s.log\n"+text, 0o644))
}

func (b *bench) pass(d time.Duration) { _ = b.Site.Run(d, func() bool { return false }) }

// serve starts k3s and returns "" if it comes up, or else its last words.
func (b *bench) serve() string {
	delete(b.Links, "flannel.1") // an earlier start leaves it, and it would fail this one
	require.NoError(b.t, b.Daemon("k3s").Start(actions.Command{Path: "k3s", Args: []string{"server"}, Log: "/k3s.log"}))
	if b.pass(20 * time.Second); !b.On() {
		return "power cut"
	} else if _, err := b.fleet.API(b.Machine); err == nil {
		return ""
	}
	log := strings.TrimSpace(b.Text("/k3s.log"))
	return log[strings.LastIndexByte(log, '\n')+1:]
}

func (b *bench) stop() {
	require.NoError(b.t, b.Daemon("k3s").Terminate())
	b.pass(time.Minute)
}

// cutAt cuts the power after a step.
func (b *bench) cutAt(step string, loss actionstest.Loss) {
	b.Site.OnStep = func(_ *machine.Machine, what string) {
		if strings.HasPrefix(what, step) {
			b.Site.OnStep = func(*machine.Machine, string) {}
			b.After(0, func() { b.PowerOff(loss) })
		}
	}
}

func TestCutWhileUnpacking_LeavesABundleThatIsNeverVerified(t *testing.T) {
	b := newBench(t)
	b.cutAt("k3s renames its bundle", actionstest.LoseData())
	require.Equal(t, "power cut", b.serve())
	b.boot()
	assert.Contains(t, b.serve(), "exec format error")
}

func TestCutAfterAStart_LeavesAnEmptyTokenFile(t *testing.T) {
	b := newBench(t)
	require.Empty(t, b.serve())
	b.stop()
	b.cutAt("k3s writes its token", actionstest.LoseData())
	require.Equal(t, "power cut", b.serve())
	b.boot()
	assert.Contains(t, b.serve(), "failed to normalize server token")
	require.NoError(t, b.Remove(k3s.TokenFile))
	assert.Empty(t, b.serve())
}

func TestDamagedFiles(t *testing.T) {
	for file, want := range map[string]string{
		k3s.TLSDir + "/client-admin.crt":  "does not contain any valid",
		k3s.TLSDir + "/server-ca.key":     "newer than datastore",
		k3s.TLSDir + "/dynamic-cert.json": "TLS handshake error",
		k3s.CPUManagerState:               "could not restore state from checkpoint",
		k3s.SQLiteFile + "-wal":           "malformed",
	} {
		b := newBench(t)
		require.Empty(t, b.serve())
		b.stop()
		require.NoError(t, b.Write(file, "damaged\n", 0o600))
		assert.Contains(t, b.serve(), want, file)
	}
}

func TestSQLite_CutUndoesCommitsThatWereNotWrittenBack(t *testing.T) {
	for wait, kept := range map[time.Duration]bool{0: false, time.Minute: true} {
		b := newBench(t)
		require.Empty(t, b.serve())
		b.pass(time.Minute)
		b.fleet.Server(b.Machine).Datastore.Create(kube.Ref(kube.ConfigMap, "default/new"), actions.Ref{}, nil)
		b.pass(wait)
		b.PowerOff(actionstest.LoseAll())
		b.boot()
		require.Empty(t, b.serve())
		assert.Equal(t, kept, b.fleet.Server(b.Machine).Datastore.Find(kube.ConfigMap, "default/new") != nil)
	}
}

func TestMigration_CutShortIsNeverRetried(t *testing.T) {
	b := newBench(t)
	require.Empty(t, b.serve())
	b.stop()
	b.configure("cluster-init: true\n")
	b.cutAt("k3s migrates half", actionstest.LoseAll())
	require.Equal(t, "power cut", b.serve())
	b.boot()
	b.configure("cluster-init: true\n")
	require.Empty(t, b.serve())
	assert.False(t, b.fleet.Server(b.Machine).Cluster.Migrated)
	assert.True(t, b.Exists(k3s.SQLiteFile))
}

func TestRotation_CutAfterTheTokenFile(t *testing.T) {
	b := newBench(t)
	require.Empty(t, b.serve())
	b.pass(time.Minute)
	b.cutAt("token rotation 2/4", actionstest.LoseAll())
	cut := b.Site.OnStep
	b.Site.OnStep = func(m *machine.Machine, what string) {
		m.Disks.Sync()
		cut(m, what)
	}
	_, err := b.Spawn(actions.Command{Path: "k3s", Args: []string{"token", "rotate", "--new-token", "new-password"}})
	require.NoError(t, err)
	b.pass(time.Second)
	b.boot()
	assert.Contains(t, b.Text(k3s.TokenFile), "new-password")
	assert.Contains(t, b.serve(), "encrypted with different token")
}

func TestClock(t *testing.T) {
	b := newBench(t)
	b.SetNow(time.Unix(0, 0))
	assert.Contains(t, b.serve(), "server time isn't set properly")
	b.SetNow(b.Site.Now())
	require.Empty(t, b.serve())
	b.stop()

	b.SetNow(b.Site.Now().AddDate(0, -1, 0))
	assert.Contains(t, b.serve(), "not yet valid")
	b.SetNow(b.Site.Now())
	b.pass(time.Hour)
	_, err := b.fleet.API(b.Machine)
	require.Error(t, err, "it takes a restart")
	b.stop()
	assert.Empty(t, b.serve())
}

func TestDefectiveRelease_LeavesADatastoreThatTheOldOneCannotRead(t *testing.T) {
	b := newBench(t)
	require.Empty(t, b.serve())
	b.stop()
	b.fleet.Defects["v1.35.0+k3s1"] = k3s.Crashes
	require.NoError(t, b.Write("/usr/bin/k3s", k3s.Binary("v1.35.0+k3s1"), 0o755))
	assert.Contains(t, b.serve(), "apiserver panic")
	require.NoError(t, b.Write("/usr/bin/k3s", k3s.Binary("v1.34.2+k3s1"), 0o755))
	assert.Contains(t, b.serve(), "cannot be decoded")
}

func TestUnknownKubeletArgument(t *testing.T) {
	b := newBench(t)
	b.configure("kubelet-arg+: [no-such-flag=1]\n")
	assert.Contains(t, b.serve(), "unknown flag: --no-such-flag")
}
