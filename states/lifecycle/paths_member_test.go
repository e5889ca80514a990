package lifecycle_test

import (
	"github.com/nodefsm/nodefsm/fsm/fsmtest"
	"github.com/nodefsm/nodefsm/states/k3sflow"
	. "github.com/nodefsm/nodefsm/states/lifecycle" //nolint:revive // a path reads better with bare names
)

func memberCures() fsmtest.Paths {
	return fsmtest.Paths{
		"a member moves":                curing(member(), k3sflow.ReaddressMember).To(k3sflow.EndCure, Running),
		"etcd takes no new address":     curing(member(), k3sflow.ReaddressMember).TimesOut().To(k3sflow.EndCure, Running),
		"a member gives up its etcd":    curing(member(), k3sflow.SetEtcdAside).To(k3sflow.EndCure, Running),
		"the others have no quorum":     curing(member(), k3sflow.SetEtcdAside).Fails().To(k3sflow.EndCure, Running),
		"an operator recovers a member": curing(member(), k3sflow.KeepEtcd).To(k3sflow.ResetEtcd, k3sflow.EndCure, Running),
		"a reset never works":           curing(member(), k3sflow.KeepEtcd).To(k3sflow.ResetEtcd).TimesOut().To(k3sflow.EndCure, Running),
	}
}
