package kube

import (
	"slices"

	"github.com/nodefsm/nodefsm/actions"
)

const (
	longhornNamespace = "longhorn-system"
	inLonghorn        = longhornNamespace + "/"
	longhornComponent = "longhorn.io/component"
	instanceManager   = "instance-manager"
	// VolumeLabel names the Longhorn volume that a pod uses.
	VolumeLabel = "volume"
)

// operateLonghorn is longhorn-manager. Only the uninstall job takes its
// finalizers off again.
func (s *Store) operateLonghorn() {
	manager := s.Find(DaemonSet, inLonghorn+"longhorn-manager")
	if Field[float64](manager, "status", "numberReady") == 0 || len(s.Of(Node)) == 0 {
		return
	}
	s.workload(DaemonSet, inLonghorn+"engine-image-ei", manager.Ref, longhornComponent, "engine-image")
	s.workload(DaemonSet, inLonghorn+"longhorn-csi-plugin", manager.Ref, "app", "longhorn-csi-plugin")
	for _, name := range []string{"csi-attacher", "csi-provisioner", "csi-resizer", "csi-snapshotter"} {
		s.workload(Deployment, inLonghorn+name, manager.Ref, "app", name)
	}
	var none actions.Ref
	held := At([]any{"longhorn.io"}, "metadata", "finalizers")
	s.Create(Ref(StorageClass, "longhorn"), none, Doc{"provisioner": "driver.longhorn.io"})
	s.Create(Ref(EngineImage, inLonghorn+"ei"), none, held)
	deployed := Doc{}
	for _, pod := range s.Of(Pod) {
		switch {
		case pod.Owner == manager.Ref && pod.Condition("Ready"):
			s.serveLonghornNode(nodeOf(pod), held)
		case pod.Label(longhornComponent) == "engine-image":
			deployed[nodeOf(pod)] = pod.Condition("Ready")
		}
	}
	s.update(Ref(EngineImage, inLonghorn+"ei"), Doc{"status": Doc{"ownerID": s.Of(Node)[0].Name, "nodeDeploymentMap": deployed}})
	s.attachVolumes()
}

func nodeOf(pod *Object) string { return Field[string](pod, "spec", "nodeName") }

// serveLonghornNode is what a manager does for its own node, after
// controller/node_controller.go of longhorn-manager.
func (s *Store) serveLonghornNode(node string, held Doc) {
	ref := Ref(LonghornNode, inLonghorn+node)
	made, _ := merge(held, Doc{"spec": Doc{"name": node, "allowScheduling": true, "evictionRequested": false}})
	s.Create(ref, actions.Ref{}, made)
	o := s.Get(ref)
	if o == nil {
		return
	}
	if Field[Doc](o, "spec", "disks") == nil {
		disk := Doc{"path": "/persist/vault/volumes", "allowScheduling": true, "evictionRequested": false}
		s.update(ref, At(disk, "spec", "disks", "default-disk"))
	}
	cordoned := Field[bool](s.Find(Node, node), "spec", "unschedulable")
	if pod := Ref(Pod, inLonghorn+instanceManager+"-"+node); s.Get(pod) == nil && !cordoned {
		owner := Doc{"kind": "InstanceManager", "name": pod.Name, "controller": true}
		s.Create(pod, ref, Doc{
			"metadata": Doc{"labels": Doc{longhornComponent: instanceManager}, "ownerReferences": []any{owner}},
			"spec":     Doc{"nodeName": node},
			"status":   Doc{"phase": "Pending"},
		})
	}
	s.claimReplicas(node)
	// For each replica, the sync looks the node up by spec.name. If that fails, it writes no status.
	replicas := s.Replicas("nodeID", node)
	if len(replicas) > 0 && Field[string](o, "spec", "name") == "" {
		return
	}
	s.update(ref, At([]any{Condition("Ready", true), Condition("Schedulable", !cordoned)}, "status", "conditions"))
	if Field[bool](o, "spec", "evictionRequested") {
		for _, replica := range replicas {
			s.evictReplica(replica)
		}
	}
}

// claimReplicas moves to a node those that lie on its disk, which Longhorn knows by a file
// on it, and lets the disk's earlier Node go once that is deleted.
// The model takes the device's UUID for that of the disk.
func (s *Store) claimReplicas(node string) {
	disk := s.Find(Node, node).Label("node-uuid")
	if disk == "" {
		return
	}
	s.update(Ref(LonghornNode, inLonghorn+node), At(disk, "status", "diskUUID"))
	for _, other := range s.Of(LonghornNode) {
		if other.Name != node && Field[string](other, "status", "diskUUID") == disk {
			for _, replica := range s.Replicas("nodeID", other.Name) {
				s.update(replica.Ref, At(node, "spec", "nodeID"))
			}
			if other.Deleting() {
				s.Remove(other.Ref)
			}
		}
	}
}

// AddVolume makes a Longhorn volume with a healthy replica on each of the nodes.
func (s *Store) AddVolume(name string, nodes ...string) {
	s.Create(Ref(LonghornVolume, inLonghorn+name), actions.Ref{}, At(float64(len(nodes)), "spec", "numberOfReplicas"))
	for _, node := range nodes {
		s.addReplica(name, node, deletionTime)
	}
}

func (s *Store) addReplica(volume, node, healthyAt string) {
	spec := Doc{"volumeName": volume, "nodeID": node, "healthyAt": healthyAt, "failedAt": ""}
	s.Create(Ref(LonghornReplica, inLonghorn+volume+"-r-"+node), Ref(LonghornVolume, inLonghorn+volume), Doc{"spec": spec})
}

// Replicas returns Longhorn's replicas that have a value in a field of their spec.
func (s *Store) Replicas(field, value string) []*Object {
	return slices.DeleteFunc(slices.Clone(s.Of(LonghornReplica)), func(o *Object) bool { return Field[string](o, "spec", field) != value })
}

func healthy(replica *Object) bool { return Field[string](replica, "spec", "healthyAt") != "" }

// evictReplica takes one step: it starts a copy on a node that has none, lets
// that finish, or deletes the original. With no such node it does nothing.
func (s *Store) evictReplica(replica *Object) {
	volume := Field[string](replica, "spec", "volumeName")
	all := s.Replicas("volumeName", volume)
	if i := slices.IndexFunc(all, func(o *Object) bool { return !healthy(o) }); i >= 0 {
		s.update(all[i].Ref, At(deletionTime, "spec", "healthyAt"))
		return
	}
	if float64(len(all)) > Field[float64](s.Find(LonghornVolume, inLonghorn+volume), "spec", "numberOfReplicas") {
		s.delete(replica.Ref)
		return
	}
	for _, node := range s.Of(LonghornNode) {
		if Field[bool](node, "spec", "allowScheduling") && s.Find(LonghornReplica, inLonghorn+volume+"-r-"+node.Name) == nil {
			s.addReplica(volume, node.Name, "")
			return
		}
	}
}

// attachVolumes has each volume follow its pod. It leaves a node only once the
// CSI plugin there has unmounted it.
func (s *Store) attachVolumes() {
	for _, volume := range s.Of(LonghornVolume) {
		attached, wanted, unmounts := Field[string](volume, "status", "currentNodeID"), "", false
		for _, pod := range s.Of(Pod) {
			if pod.Label(VolumeLabel) == volume.Name {
				wanted = nodeOf(pod)
			}
			unmounts = unmounts || pod.Label("app") == "longhorn-csi-plugin" && nodeOf(pod) == attached && pod.Condition("Ready")
		}
		if attached == "" || unmounts {
			s.update(volume.Ref, At(wanted, "status", "currentNodeID"))
		}
	}
}

// protects reports whether Longhorn keeps the disruption budget of a node's
// instance manager, after canDeleteInstanceManagerPDB of longhorn-manager: while
// a volume is attached there, or has its last healthy replica there.
func (s *Store) protects(node string) bool {
	attached := func(volume *Object) bool { return Field[string](volume, "status", "currentNodeID") == node }
	last := func(replica *Object) bool {
		all := s.Replicas("volumeName", Field[string](replica, "spec", "volumeName"))
		return !slices.ContainsFunc(all, func(other *Object) bool { return other != replica && healthy(other) })
	}
	return !Field[bool](s.Find(Node, node), "spec", "unschedulable") ||
		slices.ContainsFunc(s.Of(LonghornVolume), attached) || slices.ContainsFunc(s.Replicas("nodeID", node), last)
}

// jobFinishes does a running job's work and reports whether it succeeded.
func (s *Store) jobFinishes(job actions.Ref) bool {
	if job.Name != "longhorn-uninstall" {
		return true
	}
	confirmed := Field[string](s.Find(LonghornSetting, inLonghorn+"deleting-confirmation-flag"), "value") == "true"
	if !confirmed {
		return false
	}
	s.delete(Ref(DaemonSet, inLonghorn+"longhorn-manager"))
	for _, o := range slices.Concat(s.Of(LonghornNode), s.Of(EngineImage), s.Of(LonghornVolume)) {
		s.Remove(o.Ref)
	}
	return true
}
