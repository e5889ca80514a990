package lifecycle_test

import (
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/fsm/fsmtest"
	"github.com/nodefsm/nodefsm/states/k3sflow"
	. "github.com/nodefsm/nodefsm/states/lifecycle" //nolint:revive // a path reads better with bare names
)

func backups() fsmtest.Paths {
	asked := standalone().When(RestoreAsked.Yes(), k3sflow.BackupWanted.Yes()).To(k3sflow.RestoreBackup).When(RestoreAsked.No(), k3sflow.BackupWanted.No())
	restored := asked.To(k3sflow.VerifyBackup)
	paths := fsmtest.Paths{
		"a backup is restored with no reboot":         restored.To(Running),
		"a restore that has changed nothing gives up": asked.When(k3sflow.Replacing.No()).Fails().To(k3sflow.VerifyBackup),
		"a restore that is half done is tried again":  asked.When(k3sflow.Replacing.Yes()).Fails().Stays(),
		"a k3s that hangs on a backup ends the flow":  restored.TimesOut().To(Running),
		"so does one that fails on it":                restored.When(fsm.Is(k3sflow.K3sFailing)).To(Running),
		"a restored backup can be cured":              curing(restored, k3sflow.RestoreDatastore).To(k3sflow.EndCure, k3sflow.VerifyBackup),
		"with no backup, first boot is done again":    curing(standalone(), k3sflow.StartAfresh).To(k3sflow.NodeReady),
	}
	for _, cure := range []fsm.State{k3sflow.RestoreToken, k3sflow.RebuildDatastore, k3sflow.DropDatastoreLog, k3sflow.RestoreDatastore, k3sflow.StartAfresh} {
		begun := curing(standalone(), cure)
		paths[string(cure)+" gives way if it is in vain"] = begun.When(k3sflow.CureInVain.Yes()).Fails().To(k3sflow.ConfirmDamage)
		paths[string(cure)+" waits out a failing disk"] = begun.When(k3sflow.CureInVain.No()).Fails().Stays()
		if cure != k3sflow.StartAfresh {
			paths[string(cure)+" leads back"] = begun.To(k3sflow.EndCure, Running)
		}
	}
	return paths
}
