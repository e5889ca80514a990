package cloud_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/fsm/fsmtest"
	"github.com/nodefsm/nodefsm/states/cloud"
)

func TestTable_EveryCase(t *testing.T) { everyCase(t, cloud.Machine().Table) }

func everyCase(t fsmtest.TB, machine *fsm.Table) {
	for _, c := range fsmtest.Exhaust(t, machine) {
		spec, _ := machine.Spec(c.At.State)
		if spec.Is(cloud.Applying) && c.On == fsm.Timeout {
			assert.NotZero(t, spec.Deadline, "%v", c)
			assert.Equal(t, c.Facts["kube-env"] == "on-trial", c.To == cloud.RollBack, "only a push is rolled back, and from anywhere: %v", c)
		}
		if c.To == cloud.AcceptPush && c.Facts["backup"] == "needed" && c.At.State != cloud.CheckBackup {
			assert.Equal(t, "no", c.Facts["serving"], "data that works is not put at stake without a backup: %v", c)
		}
		switch c.To {
		case cloud.RestoreEtcd:
			assert.Equal(t, "restoring", c.Facts["undo"], "a restore is on record before it begins: %v", c)
		case cloud.AcceptPush:
			assert.True(t, c.Facts["push"] == "staged" || spec.Is(cloud.BackingUp), "an unchecked kube-env changes nothing: %v", c)
		case cloud.Commit:
			assert.Equal(t, cloud.NodeReady, c.At.State, "only a Ready node proves a kube-env: %v", c)
		}
	}
}

func TestFacts(t *testing.T) {
	for want, o := range map[string]actions.CloudObservation{
		"missing none":    {},
		"first offered":   {Loaded: true, Trying: true, Offered: true},
		"on-trial staged": {Loaded: true, Trying: true, Proven: true, Offered: true, Staged: true},
		"proven none":     {Loaded: true, Proven: true},
	} {
		facts := cloud.Facts(o)
		assert.Equal(t, want, facts["kube-env"]+" "+facts["push"])
		assert.Len(t, facts, len(cloud.Machine().Facts()))
	}
}
