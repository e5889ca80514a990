package kube

import (
	"fmt"
	"slices"
	"strings"

	"github.com/nodefsm/nodefsm/actions"
)

// Kubelets tells the controllers what the nodes can do.
type Kubelets interface {
	// Runs reports whether a node's kubelet can start and report a pod now.
	Runs(node string, pod *Object) bool
	// Pulls reports whether a pod's image can be pulled.
	Pulls(pod *Object) bool
	// Boot returns the ID of the boot that a node's kubelet runs in, or "" if it does not.
	Boot(node string) string
	// Abandoned reports whether a node has been silent for longer than a pod tolerates.
	Abandoned(node string) bool
}

// Reconcile lets every controller and operator take one step. Work of several
// steps needs as many calls, which is how add-ons take time.
func (s *Store) Reconcile(kubelets Kubelets) {
	s.collectGarbage()
	s.operateKubeVirt()
	s.operateCDI()
	s.operateLonghorn()
	s.runPods(kubelets)
	for _, crd := range s.Of(CRD) {
		if !crd.Condition("Established") && slices.Contains(s.queued, crd.Ref) {
			s.update(crd.Ref, At([]any{Condition("Established", true)}, "status", "conditions"))
		}
	}
	s.queued = nil
	owned := map[actions.Ref][]*Object{}
	for _, pod := range s.Of(Pod) {
		owned[pod.Owner] = append(owned[pod.Owner], pod)
	}
	for _, o := range s.Of(DaemonSet) {
		s.syncDaemonSet(o, owned[o.Ref])
	}
	for _, o := range s.Of(Deployment) {
		s.syncDeployment(o, owned[o.Ref])
	}
	for _, o := range s.Of(Job) {
		s.syncJob(o, owned[o.Ref])
	}
}

// collectGarbage deletes orphans, and empties namespaces and kinds that are going.
func (s *Store) collectGarbage() {
	var doomed []*Object
	for _, o := range s.objects {
		if o.Owner.Kind != "" && s.Get(o.Owner) == nil {
			doomed = append(doomed, o)
		}
	}
	slices.SortFunc(doomed, func(a, b *Object) int { return strings.Compare(a.String(), b.String()) })
	for _, o := range doomed {
		s.delete(o.Ref)
	}
	for _, crd := range s.Of(CRD) {
		if crd.Deleting() && s.empty(func(o *Object) bool { return defines(crd, o.Kind) }) {
			s.Remove(crd.Ref)
		}
	}
	for _, ns := range s.Of(Namespace) {
		// An API that is registered but unserved might hold objects too.
		if ns.Deleting() && s.empty(func(o *Object) bool { return o.Namespace == ns.Name }) && !s.discoveryFails() {
			s.Remove(ns.Ref)
		}
	}
}

// empty deletes the chosen objects and reports whether there were none.
func (s *Store) empty(chosen func(*Object) bool) bool {
	none := true
	for _, o := range s.All() {
		if chosen(o) {
			s.delete(o.Ref)
			none = false
		}
	}
	return none
}

func (s *Store) discoveryFails() bool {
	return slices.ContainsFunc(s.Of(APIService), func(o *Object) bool {
		backend := Field[string](o, "spec", "service", "namespace") + "/" + Field[string](o, "spec", "service", "name")
		return !s.Available(backend)
	})
}

// Available reports whether the Deployment "namespace/name" has a replica up.
func (s *Store) Available(deployment string) bool {
	return Field[float64](s.Find(Deployment, deployment), "status", "availableReplicas") > 0
}

// Rolled reports whether the DaemonSet "namespace/name" is ready on all its nodes.
func (s *Store) Rolled(daemonSet string) bool {
	o := s.Find(DaemonSet, daemonSet)
	ready := Field[float64](o, "status", "numberReady")
	return ready > 0 && ready == Field[float64](o, "status", "desiredNumberScheduled")
}

func (s *Store) runPods(kubelets Kubelets) {
	for _, pod := range s.Of(Pod) {
		name := Field[string](pod, "spec", "nodeName")
		node, phase := s.Find(Node, name), Field[string](pod, "status", "phase")
		switch {
		case node == nil, pod.Owner.Kind == Deployment && kubelets.Abandoned(name):
			s.delete(pod.Ref)
		case phase == "Succeeded":
		case !node.Condition("Ready"):
			s.stopPod(pod, phase)
		case pod.Condition("Ready") && pod.Owner.Kind == Job && s.jobFinishes(pod.Owner):
			s.stopPod(pod, "Succeeded")
		case Outlived(pod, kubelets.Boot(name)) && kubelets.Pulls(pod) && !kubelets.Runs(name, pod):
			s.stopPod(pod, phase)
		case Outlived(pod, kubelets.Boot(name)), !pod.Condition("Ready") && kubelets.Runs(name, pod):
			s.runPod(pod, kubelets.Boot(name))
		case phase == "Pending" && !kubelets.Pulls(pod):
			waiting := Doc{"image": "registry.example/" + pod.Owner.Name, "state": At("ImagePullBackOff", "waiting", "reason")}
			s.update(pod.Ref, At([]any{waiting}, "status", "containerStatuses"))
		}
	}
}

func podStatus(phase string, ready bool, containers any) Doc {
	conditions := []any{Condition("Ready", ready), Condition("ContainersReady", ready)}
	return Doc{"status": Doc{"phase": phase, "conditions": conditions, "containerStatuses": containers}}
}

// stopPod reports a pod as not ready.
func (s *Store) stopPod(pod *Object, phase string) { s.update(pod.Ref, podStatus(phase, false, nil)) }

// runPod reports a pod as ready, with a container whose ID is that of the boot.
func (s *Store) runPod(pod *Object, boot string) {
	s.update(pod.Ref, podStatus("Running", true, []any{Doc{"ready": true, "containerID": "containerd://" + boot}}))
}

// Outlived reports whether a pod is Ready with a container of another boot than the given one, if any.
func Outlived(pod *Object, boot string) bool {
	return boot != "" && slices.ContainsFunc(Field[[]any](pod, "status", "containerStatuses"), func(status any) bool {
		container, _ := status.(Doc)
		return container["ready"] == true && container["containerID"] != "containerd://"+boot
	})
}

func fits(workload, node *Object) bool {
	for key, value := range Field[Doc](workload, "spec", "template", "spec", "nodeSelector") {
		if node.Label(key) != value {
			return false
		}
	}
	return node != nil
}

// keep deletes the pods that a workload no longer wants, and returns the nodes
// of the others and how many of them are ready.
func (s *Store) keep(workload *Object, pods []*Object, limit int) (nodes []string, ready float64) {
	template := Field[Doc](workload, "spec", "template")
	for _, pod := range pods {
		node := Field[string](pod, "spec", "nodeName")
		if len(nodes) == limit || !equal(pod.applied, template) || !fits(workload, s.Find(Node, node)) {
			s.delete(pod.Ref)
			continue
		}
		nodes = append(nodes, node)
		if pod.Condition("Ready") {
			ready++
		}
	}
	return nodes, ready
}

func (s *Store) startPod(workload *Object, node string) {
	ref := actions.Ref{Kind: Pod, Namespace: workload.Namespace, Name: fmt.Sprintf("%s-%d", workload.Name, s.number())}
	if s.admit(ref) != nil {
		return
	}
	owner := Doc{"kind": workload.Kind.Name(), "name": workload.Name, "controller": true}
	if workload.Kind == Deployment {
		owner["kind"] = "ReplicaSet" // which the model does not keep
	}
	s.Put(s.fresh(&Object{Ref: ref, Owner: workload.Ref, applied: Field[Doc](workload, "spec", "template")}, Doc{
		"metadata": Doc{"labels": Field[any](workload, "spec", "template", "metadata", "labels"), "ownerReferences": []any{owner}},
		"spec":     Doc{"nodeName": node, "serviceAccountName": Field[string](workload, "spec", "template", "spec", "serviceAccountName")},
		"status":   Doc{"phase": "Pending"},
	}))
}

// schedule starts a pod on the node that can take it and has the fewest of its like.
func (s *Store) schedule(workload *Object, taken []string) (node string) {
	fewest := len(taken) + 1
	for _, o := range s.Of(Node) {
		count := len(slices.DeleteFunc(slices.Clone(taken), func(name string) bool { return name != o.Name }))
		if count < fewest && fits(workload, o) && o.Condition("Ready") && !Field[bool](o, "spec", "unschedulable") {
			node, fewest = o.Name, count
		}
	}
	if node != "" {
		s.startPod(workload, node)
	}
	return node
}

func (s *Store) syncDaemonSet(o *Object, pods []*Object) {
	nodes, ready := s.keep(o, pods, -1)
	desired := 0.0
	for _, node := range s.Of(Node) {
		if fits(o, node) {
			desired++
			if !slices.Contains(nodes, node.Name) {
				s.startPod(o, node.Name)
			}
		}
	}
	s.update(o.Ref, Doc{"status": Doc{
		"observedGeneration": Field[float64](o, "metadata", "generation"), "desiredNumberScheduled": desired,
		"currentNumberScheduled": float64(len(nodes)), "updatedNumberScheduled": float64(len(nodes)), "numberReady": ready, "numberAvailable": ready,
	}})
}

func (s *Store) syncDeployment(o *Object, pods []*Object) {
	replicas := 1
	if given, ok := Field[any](o, "spec", "replicas").(float64); ok {
		replicas = int(given)
	}
	nodes, ready := s.keep(o, pods, replicas)
	for len(nodes) < replicas {
		nodes = append(nodes, s.schedule(o, nodes))
	}
	s.update(o.Ref, Doc{"status": Doc{
		"observedGeneration": Field[float64](o, "metadata", "generation"), "readyReplicas": ready, "availableReplicas": ready,
	}})
}

func (s *Store) syncJob(o *Object, pods []*Object) {
	switch {
	case o.Condition("Complete"), o.Condition("Failed"):
	case len(pods) == 0:
		s.schedule(o, nil)
	case Field[string](pods[0], "status", "phase") == "Succeeded":
		s.update(o.Ref, Doc{"status": Doc{"succeeded": 1.0, "conditions": []any{Condition("Complete", true)}}})
	}
}
