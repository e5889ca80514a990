package lifecycle_test

import (
	"github.com/nodefsm/nodefsm/fsm/fsmtest"
	"github.com/nodefsm/nodefsm/states/k3sflow"
	. "github.com/nodefsm/nodefsm/states/lifecycle" //nolint:revive // a path reads better with bare names
)

func memberCures() fsmtest.Paths {
	inVain := func(p fsmtest.Path) fsmtest.Path {
		return p.When(k3sflow.CureInVain.Yes()).Fails().To(k3sflow.ConfirmDamage)
	}
	return fsmtest.Paths{
		"a member moves":                 curing(member(), k3sflow.ReaddressMember).To(k3sflow.EndCure, Running),
		"etcd takes no new address":      curing(member(), k3sflow.ReaddressMember).TimesOut().To(k3sflow.EndCure, Running),
		"a corrupt peer is silent":       curing(member(), k3sflow.ExpelMember).To(k3sflow.EndCure, Running),
		"etcd keeps that peer":           curing(member(), k3sflow.ExpelMember).Fails().To(k3sflow.EndCure, Running),
		"a member gives up its etcd":     curing(member(), k3sflow.SetEtcdAside).To(k3sflow.EndCure, Running),
		"the others have no quorum":      curing(member(), k3sflow.SetEtcdAside).Fails().To(k3sflow.EndCure, Running),
		"an operator recovers a member":  curing(member(), k3sflow.KeepEtcd).To(k3sflow.ResetEtcd, k3sflow.EndCure, Running),
		"a cluster of one goes back":     curing(member(), k3sflow.RewindEtcd).To(k3sflow.EndCure, Running),
		"its restore never works":        curing(member(), k3sflow.RewindEtcd).TimesOut().To(k3sflow.EndCure, Running),
		"it has no snapshot":             inVain(curing(member(), k3sflow.RewindEtcd)),
		"an operator chooses a snapshot": curing(member(), k3sflow.ReturnToSnapshot).To(k3sflow.EndCure, Running),
		"that restore never works":       curing(member(), k3sflow.ReturnToSnapshot).TimesOut().To(k3sflow.EndCure, Running),
		"that snapshot is damaged":       inVain(curing(member(), k3sflow.ReturnToSnapshot)),
		"its etcd is damaged meanwhile":  inVain(curing(member(), k3sflow.KeepEtcd).To(k3sflow.ResetEtcd)),
		"a reset never works":            curing(member(), k3sflow.KeepEtcd).To(k3sflow.ResetEtcd).TimesOut().To(k3sflow.EndCure, Running),
	}
}
