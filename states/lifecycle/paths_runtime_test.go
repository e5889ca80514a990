package lifecycle_test

import (
	"github.com/nodefsm/nodefsm/fsm/fsmtest"
	"github.com/nodefsm/nodefsm/states/k3sflow"
	. "github.com/nodefsm/nodefsm/states/lifecycle" //nolint:revive // a path reads better with bare names
)

func runtimeCures() fsmtest.Paths {
	return fsmtest.Paths{
		"a torn checkpoint is set aside":      curing(standalone(), k3sflow.ResetKubelet).To(k3sflow.EndCure, Running),
		"a layer is mended during first boot": curing(fsmtest.From(Longhorn), k3sflow.MendImages).To(k3sflow.EndCure, Longhorn),
		"a mending that stalls counts as one": curing(standalone(), k3sflow.MendImages).TimesOut().To(k3sflow.EndCure, Running),
		"a member's containerd begins afresh": curing(member(), k3sflow.ResetRuntime).To(k3sflow.EndCure, Running),
	}
}
