package sim_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/runner/node"
	"github.com/nodefsm/nodefsm/runner/sim"
	"github.com/nodefsm/nodefsm/runner/sim/model/k3s"
)

func damageTo(file string, kinds ...sim.FaultKind) sim.Effort {
	return sim.Effort{Exhaustive: true, Kinds: kinds, Only: func(p sim.Point) bool { return p.What == file }}
}

func requireHealed(t *testing.T, r sim.Report) {
	t.Helper()
	requireClean(t, r)
	require.Empty(t, r.Unhealed)
	require.Positive(t, r.Ready)
}

func TestDamageSweep_ASample(t *testing.T) {
	for name, stride := range map[string]int{"rest": 12, "member-rest": 40, "first-boot": 30, "found": 12, "k3s-rollback": 20} {
		t.Run(name, func(t *testing.T) {
			how := sim.Effort{Stride: stride, Only: func(p sim.Point) bool { return !strings.Contains(p.What, "/db/") }}
			requireHealed(t, simulator().SweepDamage(scenario(t, name), how))
		})
	}
}

func TestDamageSweep_AtRestEveryFileGetsEveryKind(t *testing.T) {
	tried := map[string]int{}
	simulator().SweepDamage(scenario(t, "rest"), sim.Effort{Only: func(p sim.Point) bool { tried[p.What]++; return false }})
	for _, file := range []string{k3s.TokenFile, k3s.SQLiteFile, sim.StoreDir + "/state.json", sim.SnapshotDir + "/k3s/bin/k3s", "/persist/kubelog/k3s.log"} {
		assert.Equal(t, 5, tried[file], file)
	}
	assert.Equal(t, 3, tried["/var/lib/all_components_initialized"], "an empty file cannot be made shorter")
	assert.Equal(t, 1, tried[k3s.DataDir+"/data/current"], "a link can only be deleted")
}

func TestDamageSweep_ALogThatLosesItsEndIsNoticed(t *testing.T) {
	requireHealed(t, simulator().SweepDamage(scenario(t, "rest"), damageTo(k3s.SQLiteFile+"-wal", sim.Emptied, sim.Halved, sim.Deleted)))
}

func TestDamageSweep_AddOnsThatComeBackWithTheDatastoreAreRemovedAgain(t *testing.T) {
	how := damageTo(k3s.SQLiteFile+"-wal", sim.Emptied)
	how.Only = func(p sim.Point) bool {
		return p.Node == "node1" && p.What == k3s.SQLiteFile+"-wal" && (p.State == "remove-multus" || p.State == "found-etcd")
	}
	requireHealed(t, simulator().SweepDamage(scenario(t, "base-mode"), how))
}

func TestDamageSweep_AnUnreadableFileOfContainerdIsMadeAgain(t *testing.T) {
	requireHealed(t, simulator().SweepDamage(scenario(t, "rest"), sim.Effort{
		Exhaustive: true, Kinds: []sim.FaultKind{sim.Unreadable}, Only: func(p sim.Point) bool { return strings.Contains(p.What, "/io.containerd.") },
	}))
}

func TestDamageSweep_ABadReleaseIsRolledBackWithoutTheRecord(t *testing.T) {
	requireHealed(t, simulator().SweepDamage(scenario(t, "k3s-rollback"), damageTo(sim.StoreDir+"/state.json", sim.Emptied)))
}

func TestDamageSweep_ABadReleaseIsRolledBackWhateverOfTheOldOneIsLost(t *testing.T) {
	for _, file := range []string{actions.EVEK3sBinary, "/var/lib/k3s/backup/bundle"} {
		how := damageTo(file, sim.Halved)
		how.Only = func(p sim.Point) bool { return p.Node == "node1" && p.What == file }
		requireHealed(t, simulator().SweepDamage(scenario(t, "canary"), how))
	}
}

func TestDamageSweep_ARollBackAcrossAMinorOutlastsALostPasswordAndAnUnreadableCopy(t *testing.T) {
	requireHealed(t, simulator().SweepDamage(scenario(t, "k3s-relapse"), damageTo("/var/lib/k3s-node-password", sim.Deleted)))
	requireHealed(t, simulator().SweepDamage(scenario(t, "k3s-relapse"), damageTo("/var/lib/k3s/backup/db/state.db", sim.Unreadable)))
}

func TestDamageSweep_AMemberThatJoinsAgainWithANewPasswordRenewsItsSecret(t *testing.T) {
	requireHealed(t, simulator().SweepDamage(scenario(t, "member-repair"), damageTo("/var/lib/k3s-node-password", sim.Deleted)))
}

func TestDamageSweep_ARollBackDatesItsLossByTheOldestFile(t *testing.T) {
	requireHealed(t, simulator().SweepDamage(scenario(t, "k3s-relapse"), damageTo("/var/lib/k3s/backup/bundle", sim.Emptied)))
}

func TestSweepDamage_TakesAUsersProfile(t *testing.T) {
	sim.SweepDamage(t, "rest", node.EVE(), damageTo("/var/lib/k3s-node-password"))
}

// stubborn is a file system that only pretends to remove or replace one file, so that nothing can heal it.
type stubborn struct {
	actions.FS
	file string
}

func (s stubborn) Remove(name string) error {
	if name == s.file {
		return nil
	}
	return s.FS.Remove(name)
}

func (s stubborn) Rename(from, to string) error {
	if to == s.file {
		return s.FS.Remove(from)
	}
	return s.FS.Rename(from, to)
}

func unhealable(file string, more ...func(*sim.Node, *sim.Assembly)) sim.Effort {
	how := damageTo(file, sim.Noise)
	how.Tamper = func(n *sim.Node, a *sim.Assembly) {
		a.Host.FS = stubborn{a.Host.FS, file}
		for _, bug := range more {
			bug(n, a)
		}
	}
	return how
}

func requireFails(t *testing.T, how sim.Effort, invariant, message string) {
	t.Helper()
	report := simulator().SweepDamage(scenario(t, "rest"), how)
	require.Len(t, report.Failures, 1, "%+v", report)
	assert.Equal(t, invariant, report.Failures[0].Invariant)
	assert.Contains(t, report.Failures[0].Message, message)

	replayed, err := sim.ParseFault(strings.TrimPrefix(report.Failures[0].Replay, "nodelab simulate rest --fault "))
	require.NoError(t, err)
	assert.ErrorContains(t, simulator().Play(sim.Run{Scenario: scenario(t, "rest"), Faults: []sim.Fault{replayed}, Tamper: how.Tamper}).Err(), message)
}

func TestDamageSweep_CountsANodeThatOnlyNamesTheFile(t *testing.T) {
	how := unhealable(k3s.TLSDir + "/client-admin.key")
	report := simulator().SweepDamage(scenario(t, "rest"), how)
	requireClean(t, report)
	assert.Equal(t, [2]int{0, 1}, [2]int{report.Ready, report.Named})

	c := &complaints{T: t}
	sim.SweepDamage(c, "rest", node.EVE(), how)
	assert.True(t, slices.ContainsFunc(c.texts, func(text string) bool { return strings.Contains(text, "1 of 1 runs do not heal") }), c.texts)
}

func TestDamageSweep_CatchesANodeThatIsStuckWithoutNamingTheFile(t *testing.T) {
	requireFails(t, unhealable(k3s.TLSDir+"/dynamic-cert.json"), "I1", "has no API")
}

func TestDamageSweep_CatchesANamedFileWithSomethingDestroyed(t *testing.T) {
	requireFails(t, unhealable(k3s.TLSDir+"/client-admin.key", func(n *sim.Node, _ *sim.Assembly) {
		if n.Boots > 1 && n.Entered("running") > 0 {
			_ = n.Offline().RemoveAll("/persist/vault/volumes/replicas")
		}
	}), "I2", "has lost /persist/vault/volumes/replicas")
}

func TestDamageSweep_CatchesANodeThatSaysReadyFalsely(t *testing.T) {
	requireFails(t, unhealable("/var/lib/cni/bin/eve-bridge"), "I9", "says that it is ready, but lacks a CNI program")
}
