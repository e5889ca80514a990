package cloud_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/fsm/fsmtest"
	. "github.com/nodefsm/nodefsm/states/cloud" //nolint:revive // a path reads better with bare names
)

func TestPaths(t *testing.T) {
	assert.Empty(t, fsmtest.Follow(t, Machine(), flows()...), "rules that no path takes")
}

func flows() []fsmtest.Paths { return []fsmtest.Paths{boots(), pushes(), backups(), restores()} }

func boots() fsmtest.Paths {
	configured := fsmtest.From(Network).To(KubeEnv).When(fsm.Is(First, Proven)).To(Disks, Firewall, Release, Images, Configure)
	starting := configured.To(StartKubelet)
	script := starting.To(Register, NodeReady, Commit, UserScript)
	return fsmtest.Paths{
		"a worker boots": script.To(Running).Stays(),
		"a server brings up its control plane first": starting.When(Server.Yes()).To(ControlPlane, AddOns, Register, NodeReady, Commit, UserScript, Running),
		"after a power cut it walks the whole path":  starting.Restarts().To(KubeEnv, Disks),

		"a kubelet on another configuration is stopped":       configured.When(KubeletStale.Yes()).To(StopKubelet, StartKubelet),
		"a kubelet that is not confirmed is configured again": starting.Fails().To(Configure),
		"a restore ends the wait for a Node":                  starting.To(Register).When(KubeletStale.Yes()).To(Configure, StopKubelet),
		"a restore ends the wait for a Ready one":             starting.To(Register, NodeReady).When(KubeletStale.Yes()).To(Configure, StopKubelet),
		"with nothing to go back to, a step keeps trying":     starting.TimesOut().Stays(),

		"the user's script fails, and the node runs": script.Fails().To(Running),
		"the user's script hangs, and the node runs": script.TimesOut().To(Running),
	}
}

func pushes() fsmtest.Paths {
	staged := fsm.Is(PushStaged)
	running := fsmtest.From(Running).When(fsm.Is(Proven))
	trial := running.When(staged).To(AcceptPush).When(fsm.Is(PushNone), fsm.Is(OnTrial)).To(Disks, Firewall, Release, Images, Configure, StartKubelet)
	return fsmtest.Paths{
		"an unchecked push changes nothing":     running.When(fsm.Is(PushOffered)).Stays(),
		"a push is kept once the Node is Ready": trial.To(Register, NodeReady, Commit, UserScript, Running),
		"a push that hangs is rolled back":      trial.TimesOut().To(RollBack).When(fsm.Is(Proven)).To(Disks),
		"a push mends a boot that is stuck":     fsmtest.From(Release).When(fsm.Is(First)).Fails().Stays().When(staged).To(AcceptPush, Disks),
		"a push waits for a commit":             fsmtest.From(Commit).When(staged).To(UserScript, Running, AcceptPush),

		"certificates are renewed, with no download":      running.When(RenewalDue.Yes()).To(Configure),
		"a kubelet that is outdated at rest is restarted": running.When(KubeletStale.Yes()).To(Configure, StopKubelet),
		"a push goes before a renewal":                    running.When(RenewalDue.Yes(), staged).To(AcceptPush),
	}
}

func backups() fsmtest.Paths {
	server := fsmtest.From(Running).When(fsm.Is(Proven), Server.Yes(), Serving.Yes())
	wise, needed := server.When(fsm.Is(PushStaged), fsm.Is(BackupWise)).To(CopyEtcd), server.When(fsm.Is(PushStaged), fsm.Is(BackupNeeded)).To(CopyEtcd)
	booting := fsmtest.From(ControlPlane).When(fsm.Is(Proven), fsm.Is(PushStaged), fsm.Is(BackupNeeded))
	cold := booting.TimesOut().To(CopyEtcd).TimesOut().To(CopyStoppedEtcd)
	return fsmtest.Paths{
		"a server backs up before a push":               needed.To(CheckBackup, AcceptPush),
		"a push that is withdrawn ends the backup":      needed.When(fsm.Is(PushNone), fsm.Is(NoBackup)).To(Disks),
		"a harmless push goes on if the backup fails":   wise.Fails().To(AcceptPush),
		"a harmless push goes on if the backup hangs":   wise.TimesOut().To(AcceptPush),
		"any other waits for its backup":                needed.Fails().Stays().TimesOut().Stays(),
		"a copy that fails its check is made again":     needed.To(CheckBackup).Fails().To(CopyEtcd),
		"a copy on which no etcd starts is made again":  needed.To(CheckBackup).TimesOut().To(CopyEtcd),
		"a boot goes before a push that needs a backup": booting.To(AddOns),

		"a server that stays down is backed up cold": cold.To(AcceptPush),
		"without that backup it is not pushed to":    cold.Fails().To(Disks),
		"nor if that backup hangs":                   cold.TimesOut().To(Disks),
		"nor if the push is withdrawn meanwhile":     cold.When(fsm.Is(PushNone), fsm.Is(NoBackup)).To(Disks),
	}
}

func restores() fsmtest.Paths {
	reopening := fsmtest.From(StartKubelet).When(fsm.Is(Proven), Server.Yes(), fsm.Is(UndoPending)).To(ReopenEtcd)
	stopping := reopening.TimesOut().To(StopEtcd)
	return fsmtest.Paths{
		"data that opens after a roll-back is kept":       reopening.To(ControlPlane),
		"data that does not is replaced, once":            stopping.When(fsm.Is(Restoring)).To(RestoreEtcd).When(fsm.Is(Restored)).To(Configure, StartKubelet, ReopenEtcd).TimesOut().Stays(),
		"a backup that is not whole is not used":          stopping.When(fsm.Is(NoUndo)).Fails().To(Configure),
		"with nothing to undo, nothing is restored":       stopping.When(fsm.Is(NoUndo)).To(Configure),
		"a restore that was cut short goes before a push": fsmtest.From(Images).When(fsm.Is(Proven), fsm.Is(Restoring), fsm.Is(PushStaged)).To(StopEtcd, RestoreEtcd),
	}
}
