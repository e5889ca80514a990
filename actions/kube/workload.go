package kube

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/mod/semver"

	"github.com/nodefsm/nodefsm/actions"
)

// Workload is a DaemonSet or a Deployment.
type Workload struct {
	Object
	APIVersion, Kind string
	Spec             struct {
		Template struct {
			Object
			Spec struct {
				Containers []struct {
					Image string
					Env   []struct{ Name, Value string }
				}
			}
		}
	}
	Status struct {
		DesiredNumberScheduled, NumberReady int // of a DaemonSet
		AvailableReplicas                   int // of a Deployment
	}
}

// ObjectKind returns [DaemonSet] or [Deployment], for a workload of a manifest.
func (w Workload) ObjectKind() actions.Kind { return actions.Kind(w.APIVersion + "/" + w.Kind) }

// Version returns the tag of the first container's image if that names a release, else "".
func (w Workload) Version() string {
	if containers := w.Spec.Template.Spec.Containers; len(containers) > 0 {
		name, _, _ := strings.Cut(containers[0].Image, "@")
		if tag := name[strings.LastIndexByte(name, ':')+1:]; semver.IsValid(tag) {
			return tag
		}
	}
	return ""
}

// Workloads returns the manifest's DaemonSets and Deployments. It leaves it to the
// API to refuse one that is malformed.
func (m Manifest) Workloads() (workloads []Workload) {
	for _, item := range m {
		var w Workload
		if (item.Kind == DaemonSet || item.Kind == Deployment) && json.Unmarshal(item.JSON, &w) == nil {
			workloads = append(workloads, w)
		}
	}
	return workloads
}

// Up reports whether a DaemonSet is ready on all its nodes, of which it has
// some, or a Deployment has a replica available.
func (w Workload) Up() bool {
	s := w.Status
	return s.AvailableReplicas > 0 || s.NumberReady > 0 && s.NumberReady == s.DesiredNumberScheduled
}

// NotUp returns "" if a workload is [Workload.Up], and else names it.
func NotUp(ctx context.Context, api actions.Kubernetes, ref actions.Ref) string {
	workload, err := Get[Workload](ctx, api, ref)
	if workload.Up() {
		return ""
	}
	return Explain(ref.String(), err)
}

// Pod is a pod.
type Pod struct {
	Object
	Status struct {
		Phase             string
		Conditions        Conditions
		ContainerStatuses []struct{ RestartCount int }
	}
}

// Restarts counts those of all the pod's containers.
func (p Pod) Restarts() (n int) {
	for _, container := range p.Status.ContainerStatuses {
		n += container.RestartCount
	}
	return n
}

// Running reports whether the pod runs and is meant to go on.
func (p Pod) Running() bool { return p.Status.Phase == "Running" && !p.Deleting() }

// PodsOn returns the query for one node's pods. An empty namespace or label
// selector selects all.
func PodsOn(node, namespace, labels string) actions.Query {
	return actions.Query{Kind: PodKind, Namespace: namespace, Labels: labels, Fields: "spec.nodeName=" + node}
}

// DeleteAll starts deleting the matching objects.
func DeleteAll(ctx context.Context, api actions.Kubernetes, q actions.Query) error {
	objects, err := List[Object](ctx, api, q)
	for _, object := range objects {
		err = errors.Join(err, Delete(ctx, api, object.Ref(q.Kind)))
	}
	return err
}

// Drain evicts the pods of a cordoned node and waits, as [Await] does, until
// they are gone. Those of DaemonSets, and static ones, stay, and so do those that
// a label selector leaves out. An eviction that is refused is asked for again.
func Drain(ctx context.Context, host actions.Host, limit time.Duration, node string, labels ...string) error {
	q := PodsOn(node, "", strings.Join(labels, ","))
	return Await(ctx, host, limit, func() string {
		pods, err := List[Pod](ctx, host.Kubernetes, q)
		if err != nil {
			return Explain("the pods on Node "+node, err)
		}
		var left []string
		for _, pod := range slices.DeleteFunc(pods, Pod.bound) {
			var refusal error
			if !pod.Deleting() {
				refusal = host.Kubernetes.Evict(ctx, pod.Ref(PodKind))
			}
			left = append(left, Explain(fmt.Sprintf("%v to leave", pod.Ref(PodKind)), refusal))
		}
		return All(left...)
	}, q)
}

// bound reports whether evicting the pod would only bring it back.
func (p Pod) bound() bool {
	return slices.ContainsFunc(p.OwnerReferences, func(owner struct{ Kind string }) bool {
		return owner.Kind == DaemonSet.Name() || owner.Kind == NodeKind.Name()
	})
}
