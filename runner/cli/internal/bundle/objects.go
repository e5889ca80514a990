package bundle

import (
	"context"
	"encoding/json"
	"errors"
	"path"
	"strings"

	"github.com/nodefsm/nodefsm/actions"
)

const (
	// ObjectsDir holds what a bundle has of Kubernetes's objects.
	ObjectsDir = "/kubernetes"

	// listLimit is how many objects of one kind and namespace are kept.
	listLimit = 500
)

// object lists the fields that go into a bundle. Any other may hold a secret, as
// a pod's environment and arguments or a Node's annotations do.
type object struct {
	Metadata struct {
		Name              string            `json:"name"`
		Labels            map[string]string `json:"labels,omitzero"`
		Generation        int               `json:"generation,omitzero"`
		CreationTimestamp string            `json:"creationTimestamp,omitzero"`
		DeletionTimestamp string            `json:"deletionTimestamp,omitzero"`
		Finalizers        []string          `json:"finalizers,omitzero"`
		OwnerReferences   []reference       `json:"ownerReferences,omitzero"`
	} `json:"metadata"`
	Spec struct {
		podSpec
		Template struct {
			Spec podSpec `json:"spec"`
		} `json:"template,omitzero"`
		Replicas      *int            `json:"replicas,omitzero"`
		Unschedulable bool            `json:"unschedulable,omitzero"`
		Taints        json.RawMessage `json:"taints,omitzero"`
	} `json:"spec,omitzero"`
	Status status `json:"status,omitzero"`

	// The fields of an Event.
	InvolvedObject reference `json:"involvedObject,omitzero"`
	outcome
	Count         int    `json:"count,omitzero"`
	LastTimestamp string `json:"lastTimestamp,omitzero"`
}

type reference struct {
	Kind string `json:"kind"`
	Name string `json:"name"`
}

type podSpec struct {
	NodeName       string            `json:"nodeName,omitzero"`
	NodeSelector   map[string]string `json:"nodeSelector,omitzero"`
	InitContainers []container       `json:"initContainers,omitzero"`
	Containers     []container       `json:"containers,omitzero"`
}

type container struct {
	Name      string          `json:"name"`
	Image     string          `json:"image"`
	Resources json.RawMessage `json:"resources,omitzero"`
}

type outcome struct {
	Type    string  `json:"type,omitzero"`
	Reason  string  `json:"reason,omitzero"`
	Message message `json:"message,omitzero"`
}

// message is free text, which is cleared as a log is.
type message string

func (m message) MarshalText() ([]byte, error) { return []byte(scrub(string(m))), nil }

type status struct {
	Phase string `json:"phase,omitzero"`
	outcome
	Conditions []struct {
		outcome
		Status             string `json:"status"`
		LastTransitionTime string `json:"lastTransitionTime,omitzero"`
	} `json:"conditions,omitzero"`

	Addresses   json.RawMessage `json:"addresses,omitzero"`
	Allocatable json.RawMessage `json:"allocatable,omitzero"`
	NodeInfo    json.RawMessage `json:"nodeInfo,omitzero"`

	ObservedGeneration     int `json:"observedGeneration,omitzero"`
	ReadyReplicas          int `json:"readyReplicas,omitzero"`
	UpdatedReplicas        int `json:"updatedReplicas,omitzero"`
	UnavailableReplicas    int `json:"unavailableReplicas,omitzero"`
	DesiredNumberScheduled int `json:"desiredNumberScheduled,omitzero"`
	UpdatedNumberScheduled int `json:"updatedNumberScheduled,omitzero"`
	NumberReady            int `json:"numberReady,omitzero"`
	Succeeded              int `json:"succeeded,omitzero"`
	Failed                 int `json:"failed,omitzero"`

	PodIP                 string            `json:"podIP,omitzero"`
	InitContainerStatuses []containerStatus `json:"initContainerStatuses,omitzero"`
	ContainerStatuses     []containerStatus `json:"containerStatuses,omitzero"`
}

type containerStatus struct {
	Name         string         `json:"name"`
	Ready        bool           `json:"ready"`
	RestartCount int            `json:"restartCount"`
	State        containerState `json:"state"`
	LastState    containerState `json:"lastState,omitzero"`
}

// containerState leaves out the message of a container that has ended, which is
// that container's own output.
type containerState struct {
	Running    json.RawMessage `json:"running,omitzero"`
	Waiting    outcome         `json:"waiting,omitzero"`
	Terminated *struct {
		ExitCode   int    `json:"exitCode"`
		Reason     string `json:"reason"`
		FinishedAt string `json:"finishedAt"`
	} `json:"terminated,omitzero"`
}

// AddObjects adds the Nodes and their Events, and the workloads, pods and Events of
// these namespaces. What the API server does not give is named in the index.
func (b *Bundle) AddObjects(ctx context.Context, api actions.Kubernetes, namespaces []string) {
	b.missing = map[string]error{}
	queries := []actions.Query{{Kind: "v1/Node"}, {Kind: "v1/Event", Fields: "involvedObject.kind=Node"}}
	for _, namespace := range namespaces {
		for _, kind := range []actions.Kind{"apps/v1/DaemonSet", "apps/v1/Deployment", "apps/v1/StatefulSet", "batch/v1/Job", "v1/Pod", "v1/Event"} {
			queries = append(queries, actions.Query{Kind: kind, Namespace: namespace})
		}
	}
	for _, q := range queries {
		name := path.Join(ObjectsDir, q.Namespace, strings.ToLower(q.Kind.Name())+"s.json")
		if content, err := list(ctx, api, q); err != nil {
			b.missing[name] = err
		} else if content != nil {
			b.Files[name] = content
		}
	}
}

// list returns nil if there are no such objects.
func list(ctx context.Context, api actions.Kubernetes, q actions.Query) ([]byte, error) {
	items, err := api.List(ctx, q)
	if len(items) == 0 {
		return nil, err
	}
	items = items[max(0, len(items)-listLimit):]
	objects := make([]object, len(items))
	for i, item := range items {
		err = errors.Join(err, json.Unmarshal(item, &objects[i]))
	}
	if err != nil {
		return nil, err
	}
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false) // or a token with an & would not be recognised
	encoder.SetIndent("", "  ")
	err = encoder.Encode(objects)
	return []byte(text.String()), err
}
