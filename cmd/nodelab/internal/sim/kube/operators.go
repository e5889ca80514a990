package kube

import (
	"slices"

	"github.com/nodefsm/nodefsm/actions"
)

const (
	longhornNamespace = "longhorn-system"
	longhornComponent = "longhorn.io/component"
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

// operateKubeVirt is virt-operator. What it registers cluster-wide, and the
// labels that it puts on nodes, outlast it.
func (s *Store) operateKubeVirt() {
	o := s.Find(KubeVirt, "kubevirt/kubevirt")
	if o == nil || !s.Available("kubevirt/virt-operator") || !s.finalize(o, "foregroundDeleteKubeVirt") {
		return
	}
	s.workload(Deployment, "kubevirt/virt-api", o.Ref, "kubevirt.io", "virt-api")
	s.workload(Deployment, "kubevirt/virt-controller", o.Ref, "kubevirt.io", "virt-controller")
	s.workload(DaemonSet, "kubevirt/virt-handler", o.Ref, "kubevirt.io", "virt-handler")
	if !s.Available("kubevirt/virt-api") {
		return
	}
	var none actions.Ref
	s.Create(Ref(APIService, "v1.subresources.kubevirt.io"), none, At(Doc{"namespace": "kubevirt", "name": "virt-api"}, "spec", "service"))
	s.Create(Ref(MutatingWebhook, "virt-api-mutator"), none, nil)
	s.Create(Ref(ValidatingWebhook, "virt-api-validator"), none, nil)
	s.Create(Ref(ValidatingWebhook, "virt-operator-validator"), none, nil)
	s.update(o.Ref, At("Deployed", "status", "phase"))
	for _, node := range s.Of(Node) {
		s.update(node.Ref, At("true", "metadata", "labels", "kubevirt.io/schedulable"))
	}
}

func (s *Store) operateCDI() {
	o := s.Find(CDI, "cdi")
	if o != nil && s.Available("cdi/cdi-operator") && s.finalize(o, "operator.cdi.kubevirt.io") {
		s.workload(Deployment, "cdi/cdi-deployment", o.Ref, "cdi.kubevirt.io", "")
	}
}

// operateLonghorn is longhorn-manager. Only the uninstall job takes its
// finalizers off again.
func (s *Store) operateLonghorn() {
	const in = longhornNamespace + "/"
	manager := s.Find(DaemonSet, in+"longhorn-manager")
	if Field[float64](manager, "status", "numberReady") == 0 || len(s.Of(Node)) == 0 {
		return
	}
	s.workload(DaemonSet, in+"engine-image-ei", manager.Ref, longhornComponent, "engine-image")
	s.workload(DaemonSet, in+"longhorn-csi-plugin", manager.Ref, "app", "longhorn-csi-plugin")
	for _, name := range []string{"csi-attacher", "csi-provisioner", "csi-resizer", "csi-snapshotter"} {
		s.workload(Deployment, in+name, manager.Ref, "app", name)
	}
	var none actions.Ref
	held := At([]any{"longhorn.io"}, "metadata", "finalizers")
	s.Create(Ref(StorageClass, "longhorn"), none, Doc{"provisioner": "driver.longhorn.io"})
	s.Create(Ref(EngineImage, in+"ei"), none, held)
	deployed := Doc{}
	for _, pod := range s.Of(Pod) {
		node := Field[string](pod, "spec", "nodeName")
		switch {
		case pod.Owner == manager.Ref && pod.Condition("Ready"):
			s.serveLonghornNode(node, held)
		case pod.Label(longhornComponent) == "engine-image":
			deployed[node] = pod.Condition("Ready")
		}
	}
	s.update(Ref(EngineImage, in+"ei"), Doc{"status": Doc{"ownerID": s.Of(Node)[0].Name, "nodeDeploymentMap": deployed}})
}

func (s *Store) serveLonghornNode(node string, held Doc) {
	ref := Ref(LonghornNode, longhornNamespace+"/"+node)
	s.Create(ref, actions.Ref{}, held)
	o := s.Get(ref)
	if o == nil {
		return
	}
	if Field[Doc](o, "status") == nil {
		disk := Doc{"path": "/persist/vault/volumes", "allowScheduling": true, "evictionRequested": false}
		s.update(ref, Doc{
			"spec":   Doc{"allowScheduling": true, "evictionRequested": false, "disks": Doc{"default-disk": disk}},
			"status": Doc{"conditions": []any{Condition("Ready", true), Condition("Schedulable", true)}},
		})
	}
	pod := Ref(Pod, longhornNamespace+"/instance-manager-"+node)
	if s.Get(pod) == nil && !Field[bool](s.Find(Node, node), "spec", "unschedulable") {
		owner := Doc{"kind": "InstanceManager", "name": pod.Name, "controller": true}
		s.Create(pod, ref, Doc{
			"metadata": Doc{"labels": Doc{longhornComponent: "instance-manager"}, "ownerReferences": []any{owner}},
			"spec":     Doc{"nodeName": node},
			"status":   Doc{"phase": "Pending"},
		})
	}
}

// jobFinishes does a running job's work and reports whether it succeeded.
func (s *Store) jobFinishes(job actions.Ref) bool {
	if job.Name != "longhorn-uninstall" {
		return true
	}
	confirmed := Field[string](s.Find(LonghornSetting, longhornNamespace+"/deleting-confirmation-flag"), "value") == "true"
	if !confirmed {
		return false
	}
	s.delete(Ref(DaemonSet, longhornNamespace+"/longhorn-manager"))
	for _, o := range slices.Concat(s.Of(LonghornNode), s.Of(EngineImage)) {
		s.Remove(o.Ref)
	}
	return true
}
