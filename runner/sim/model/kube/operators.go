package kube

import (
	"strings"

	"github.com/nodefsm/nodefsm/actions"
)

// workload makes a Deployment or DaemonSet whose pods have one label.
func (s *Store) workload(kind actions.Kind, name string, owner actions.Ref, label, value string) {
	if ref := Ref(kind, name); s.Get(ref) == nil {
		s.Create(ref, owner, At(Doc{label: value}, "spec", "template", "metadata", "labels"))
	}
}

// finalize keeps a finalizer on an operator's object, and reports whether the
// object is to be served. Once it is being deleted, the operator takes one
// step to delete its workloads and another to let it go.
func (s *Store) finalize(o *Object, finalizer string) bool {
	if !o.Deleting() {
		s.update(o.Ref, At([]any{finalizer}, "metadata", "finalizers"))
		return true
	}
	if s.empty(func(other *Object) bool { return other.Owner == o.Ref }) {
		s.update(o.Ref, At(nil, "metadata", "finalizers"))
	}
	return false
}

// Tag returns that of the image of a workload's first container.
func Tag(workload *Object) string {
	for _, first := range Field[[]any](workload, "spec", "template", "spec", "containers") {
		container, _ := first.(Doc)
		image, _ := container["image"].(string)
		return image[strings.LastIndexByte(image, ':')+1:]
	}
	return ""
}

// operateKubeVirt is virt-operator, after pkg/virt-operator/kubevirt.go of
// KubeVirt. An update leaves the phase as it is. What the operator registers
// cluster-wide, and the labels that it puts on nodes, outlast it.
func (s *Store) operateKubeVirt() {
	o := s.Find(KubeVirt, "kubevirt/kubevirt")
	if o == nil || !s.Available("kubevirt/virt-operator") || !s.finalize(o, "foregroundDeleteKubeVirt") {
		return
	}
	s.workload(Deployment, "kubevirt/virt-api", o.Ref, "kubevirt.io", "virt-api")
	s.workload(Deployment, "kubevirt/virt-controller", o.Ref, "kubevirt.io", "virt-controller")
	s.workload(DaemonSet, "kubevirt/virt-handler", o.Ref, "kubevirt.io", "virt-handler")
	version := Tag(s.Find(Deployment, "kubevirt/virt-operator"))
	if Field[string](o, "status", "operatorVersion") != version {
		s.update(o.Ref, At(version, "status", "operatorVersion"))
		s.beginDeploying(o)
		for _, ref := range []actions.Ref{Ref(Deployment, "kubevirt/virt-controller"), Ref(DaemonSet, "kubevirt/virt-handler")} {
			s.update(ref, At(version, "spec", "template", "metadata", "annotations", "kubevirt.io/install-strategy-version"))
		}
		return
	}
	if !s.Available("kubevirt/virt-api") {
		return
	}
	var none actions.Ref
	s.Create(Ref(APIService, "v1.subresources.kubevirt.io"), none, At(Doc{"namespace": "kubevirt", "name": "virt-api"}, "spec", "service"))
	s.Create(Ref(MutatingWebhook, "virt-api-mutator"), none, nil)
	s.Create(Ref(ValidatingWebhook, "virt-api-validator"), none, nil)
	s.Create(Ref(ValidatingWebhook, "virt-operator-validator"), none, nil)
	for _, node := range s.Of(Node) {
		s.update(node.Ref, At("true", "metadata", "labels", "kubevirt.io/schedulable"))
	}
	if s.Available("kubevirt/virt-controller") && s.Rolled("kubevirt/virt-handler") {
		s.update(o.Ref, Doc{"status": Doc{"phase": "Deployed", "observedKubeVirtVersion": version}})
	}
}

func (s *Store) beginDeploying(o *Object) {
	if Field[string](o, "status", "phase") == "" {
		s.update(o.Ref, At("Deploying", "status", "phase"))
	}
}

func (s *Store) operateCDI() {
	o := s.Find(CDI, "cdi")
	if o == nil || !s.Available("cdi/cdi-operator") || !s.finalize(o, "operator.cdi.kubevirt.io") {
		return
	}
	s.beginDeploying(o)
	s.workload(Deployment, "cdi/cdi-deployment", o.Ref, "cdi.kubevirt.io", "")
	if s.Available("cdi/cdi-deployment") {
		s.update(o.Ref, At("Deployed", "status", "phase"))
	}
}
