package sim_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/runner/sim"
	"github.com/nodefsm/nodefsm/runner/sim/model/eve"
	"github.com/nodefsm/nodefsm/runner/sim/model/k3s"
)

const installedK3s = "/var/lib/k3s/bin/k3s"

func atWork(t *testing.T) (*sim.World, *sim.Node) {
	w := world(t, sim.Standalone(1))
	w.Start()
	return w, w.Nodes[0]
}

func requireReady(t *testing.T, w *sim.World) {
	t.Helper()
	w.Settle()
	require.NoError(t, w.Err())
	require.Empty(t, w.Nodes[0].Shortfall())
}

func TestMend_ADamagedBinaryComesFromTheSnapshotWithNoNetwork(t *testing.T) {
	for _, kind := range sim.DamageKinds() {
		w, n := atWork(t)
		w.Releases.Down = true
		n.Damage(kind, installedK3s)
		requireReady(t, w)
		assert.Equal(t, 1, n.Entered("reinstall-k3s"), kind)
	}
}

func TestMend_ADamagedSpareBinaryIsNotUsed(t *testing.T) {
	w, n := atWork(t)
	requests := w.Releases.Requests
	n.Damage(sim.Halved, installedK3s)
	require.NoError(t, n.Offline().Publish(sim.SnapshotDir+"/k3s/bin/k3s", k3s.Binary(eve.K3sVersion+eve.TamperedSuffix)))
	requireReady(t, w)
	assert.Greater(t, w.Releases.Requests, requests)
}

func TestMend_ABinaryThatStillNamesItsVersionIsKnownByItsChecksum(t *testing.T) {
	w, n := atWork(t)
	n.Shutdown()
	// A modelled binary is too small to rot unseen, so its noted checksum changes in its place.
	const note = "/var/lib/nodefsm/k3s-installed"
	version, _, _ := strings.Cut(n.Offline().Text(note), "\n")
	require.NoError(t, n.Offline().Publish(note, version+"\n37 00000000\n"))
	w.Fleet.Defects[eve.K3sVersion] = k3s.Crashes
	n.PowerOn()
	w.Reach(n, "reinstall-k3s")
	delete(w.Fleet.Defects, eve.K3sVersion)
	requireReady(t, w)
}

// Real k3s starts well on a bundle whose runc is damaged, and then no pod does.
func TestMend_ADamagedBundleIsUnpackedBeforeAnythingFailsOnIt(t *testing.T) {
	w, n := atWork(t)
	n.Damage(sim.Noise, k3s.BundleDir(eve.K3sVersion)+"/bin/runc")
	requireReady(t, w)
	assert.Zero(t, n.Report().Services["k3s"].Restarts)
}

func TestMend_ATokenFileWithOneWrongCharacterIsOutvoted(t *testing.T) {
	w, n := atWork(t)
	n.Shutdown()
	token := n.Offline().Text(k3s.TokenFile)
	require.NoError(t, n.Offline().Publish(k3s.TokenFile, token[:len(token)-2]+"!\n"))
	n.PowerOn()
	requireReady(t, w)
	assert.Equal(t, token, n.Text(k3s.TokenFile))
}

func TestMend_AnOperatorsUnreadableManifestIsKept(t *testing.T) {
	const manifest = k3s.ManifestsDir + "/operators.yaml"
	w, n := atWork(t)
	require.NoError(t, n.Publish(manifest, "{apiVersion: v1, kind: Namespace, metadata: {name: operators}}\n"))
	n.Damage(sim.Unreadable, manifest)
	requireReady(t, w)
	assert.True(t, n.Exists(manifest+".unreadable"))
}

func TestMend_AnUnreadableJournalIsBegunAgain(t *testing.T) {
	w, n := atWork(t)
	n.Damage(sim.Forbidden, sim.StoreDir+"/journal.jsonl")
	requireReady(t, w)
	w.Pass(time.Second)
	assert.Contains(t, n.Text(sim.StoreDir+"/journal.jsonl"), "running")
}
