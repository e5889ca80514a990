package actions

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path"
)

// ErrNotFound says that a server answered and has no such object or file, or
// does not serve the object's kind.
var ErrNotFound = errors.New("not found")

// Kubernetes is the local API server, reached with whatever the node's
// kubeconfig holds at the time of each call. Objects are JSON. Every call has a
// time limit of its own, and its errors name the object.
type Kubernetes interface {
	// Ready returns nil if the server's /readyz does.
	Ready(ctx context.Context) error
	// Get returns an object, or [ErrNotFound].
	Get(ctx context.Context, ref Ref) (json.RawMessage, error)
	// List returns the matching objects, or [ErrNotFound] for an unserved kind.
	List(ctx context.Context, q Query) ([]json.RawMessage, error)
	// Apply creates or updates an object by forced server-side apply. It gives
	// [ErrNotFound] if the kind or the namespace does not exist. A namespaced
	// object without a namespace goes to "default".
	Apply(ctx context.Context, ref Ref, object json.RawMessage) error
	// Patch applies a JSON merge patch, or gives [ErrNotFound].
	Patch(ctx context.Context, ref Ref, patch json.RawMessage) error
	// Delete starts deleting an object and its dependents, or gives [ErrNotFound].
	Delete(ctx context.Context, ref Ref) error
	// Evict asks for a pod's eviction, which a disruption budget may refuse.
	Evict(ctx context.Context, pod Ref) error
	// Watch notifies changed, until ctx ends, whenever a matching object may
	// have changed. It returns at once and outlasts server restarts.
	Watch(ctx context.Context, q Query, changed *Signal)
}

// Rehearser is a [Kubernetes] that can tell whether it would admit a write.
type Rehearser interface {
	// Rehearse has the write pass every webhook and policy, and stores nothing.
	Rehearse(ctx context.Context, r Rehearsal) error
}

// Rehearsal is a write that is not meant.
type Rehearsal struct {
	Ref
	// Create is the object to create. Without one, the write is an update that changes nothing.
	Create json.RawMessage
	// Status aims that update at the object's status.
	Status bool
	// Kubelet names the Node whose kubelet is to pass for the writer, if any.
	Kubelet string
}

// Kind is an API version and a kind, joined by a slash: "apps/v1/DaemonSet".
type Kind string

// APIVersion returns the part before the kind: "apps/v1".
func (k Kind) APIVersion() string { return path.Dir(string(k)) }

// Name returns the kind alone: "DaemonSet".
func (k Kind) Name() string { return path.Base(string(k)) }

// Ref names one object.
type Ref struct {
	Kind            Kind
	Namespace, Name string
}

// String names the object for people.
func (r Ref) String() string {
	return fmt.Sprintf("%s %s", r.Kind.Name(), path.Join(r.Namespace, r.Name))
}

// Query selects objects of one kind. An empty field selects all.
type Query struct {
	Kind      Kind
	Namespace string
	// Labels and Fields are selectors of the form "key=value,key".
	Labels, Fields string
}
