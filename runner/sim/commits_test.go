package sim_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/runner/sim"
	"github.com/nodefsm/nodefsm/runner/sim/model/kube"
)

func TestCut_TakesNoWriteThatAStandaloneNodeHasAcknowledged(t *testing.T) {
	w := started(t, sim.Standalone(1))
	n := w.Nodes[0]
	pass(t, w, 5*time.Minute)
	n.Server().Datastore.Create(kube.Ref(kube.ConfigMap, "default/last"), actions.Ref{}, nil)
	n.PowerOff(actionstest.LoseAll())
	n.PowerOn()
	settle(t, w)
	assert.NotNil(t, n.Server().Datastore.Find(kube.ConfigMap, "default/last"))
}
