package kube

import (
	"encoding/json"
	"errors"

	"sigs.k8s.io/yaml"
)

// Kind is an API version and a kind, joined by a slash.
type Kind string

// The built-in kinds that the stand-ins use.
const (
	Node       Kind = "v1/Node"
	Pod        Kind = "v1/Pod"
	Secret     Kind = "v1/Secret"
	DaemonSet  Kind = "apps/v1/DaemonSet"
	Deployment Kind = "apps/v1/Deployment"
)

// Ref names an object.
type Ref struct {
	Kind            Kind
	Namespace, Name string
}

// Named names an object that has no namespace.
func (k Kind) Named(name string) Ref { return Ref{Kind: k, Name: name} }

// In names an object in a namespace.
func (k Kind) In(namespace, name string) Ref { return Ref{k, namespace, name} }

// Metadata is what the stand-ins read of any object's metadata.
type Metadata struct {
	Name, Namespace, UID, ResourceVersion, DeletionTimestamp string
	Generation                                               int
	Labels, Annotations                                      map[string]string
	Finalizers                                               []string
}

// Object has the fields that the stand-ins read, of all the kinds that they read.
type Object struct {
	Metadata Metadata
	Data     map[string][]byte // Secret
	Value    string            // Longhorn Setting
	Spec     struct {
		NodeName      string                     // Pod
		PodCIDR       string                     // Node
		Unschedulable bool                       // Node
		Disks         map[string]json.RawMessage // Longhorn Node
		Template      struct {
			Spec struct {
				Containers []struct{ Name, Image string }
			}
		}
	}
	Status struct {
		Phase              string
		Conditions         []struct{ Type, Status string }
		Addresses          []struct{ Type, Address string } // Node
		NodeDeploymentMap  map[string]bool                  // EngineImage
		ObservedGeneration int

		OperatorVersion, ObservedKubeVirtVersion string // KubeVirt

		NumberReady, UpdatedNumberScheduled, DesiredNumberScheduled int // DaemonSet
		ReadyReplicas, UpdatedReplicas, Replicas                    int // Deployment
	}
}

// Deleted reports whether the object only waits for its finalizers.
func (o Object) Deleted() bool { return o.Metadata.DeletionTimestamp != "" }

// Image returns that of a workload's first container.
func (o Object) Image() string {
	for _, container := range o.Spec.Template.Spec.Containers {
		return container.Image
	}
	return ""
}

// Is reports whether a condition is true.
func (o Object) Is(condition string) bool {
	for _, c := range o.Status.Conditions {
		if c.Type == condition {
			return c.Status == "True"
		}
	}
	return false
}

// RolledOut reports whether a DaemonSet or Deployment has pods, all of them
// current and ready.
func (o Object) RolledOut() bool {
	s := o.Status
	wanted := s.DesiredNumberScheduled + s.Replicas
	return wanted > 0 && s.ObservedGeneration == o.Metadata.Generation &&
		s.NumberReady+s.ReadyReplicas == wanted && s.UpdatedNumberScheduled+s.UpdatedReplicas == wanted
}

// Identify returns the name of the object that a manifest describes.
func Identify(manifest string) (Ref, error) {
	var head struct {
		APIVersion, Kind string
		Metadata         struct{ Name, Namespace string }
	}
	if err := yaml.Unmarshal([]byte(manifest), &head); err != nil {
		return Ref{}, err
	}
	if head.APIVersion == "" || head.Kind == "" || head.Metadata.Name == "" {
		return Ref{}, errors.New("an object needs apiVersion, kind and metadata.name")
	}
	return Kind(head.APIVersion+"/"+head.Kind).In(head.Metadata.Namespace, head.Metadata.Name), nil
}
