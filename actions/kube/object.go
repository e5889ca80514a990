// Package kube is what kubectl would do, over [actions.Kubernetes]: it applies
// and deletes manifests, reads objects into small structs, and waits for them.
package kube

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
)

// Kinds that every API server has.
const (
	NodeKind          actions.Kind = "v1/Node"
	Namespace         actions.Kind = "v1/Namespace"
	PodKind           actions.Kind = "v1/Pod"
	ConfigMap         actions.Kind = "v1/ConfigMap"
	DaemonSet         actions.Kind = "apps/v1/DaemonSet"
	Deployment        actions.Kind = "apps/v1/Deployment"
	Job               actions.Kind = "batch/v1/Job"
	StorageClass      actions.Kind = "storage.k8s.io/v1/StorageClass"
	CRD               actions.Kind = "apiextensions.k8s.io/v1/CustomResourceDefinition"
	APIService        actions.Kind = "apiregistration.k8s.io/v1/APIService"
	MutatingWebhook   actions.Kind = "admissionregistration.k8s.io/v1/MutatingWebhookConfiguration"
	ValidatingWebhook actions.Kind = "admissionregistration.k8s.io/v1/ValidatingWebhookConfiguration"
)

// Object is what all objects have. Embed it in a struct with the further fields
// that a caller reads.
type Object struct {
	Metadata `json:"metadata"`
}

// Metadata is the part of an object's metadata that steps act on.
type Metadata struct {
	Name, Namespace     string
	Labels, Annotations map[string]string
	Finalizers          []string
	DeletionTimestamp   string
	OwnerReferences     []struct{ Kind string }
}

// Deleting reports whether the object's deletion has begun.
func (m Metadata) Deleting() bool { return m.DeletionTimestamp != "" }

// Ref returns the reference to the object, given its kind.
func (m Metadata) Ref(kind actions.Kind) actions.Ref {
	return actions.Ref{Kind: kind, Namespace: m.Namespace, Name: m.Name}
}

// Conditions is an object's status.conditions.
type Conditions []Condition

// Condition is one of [Conditions]. Only a Node's have a heartbeat.
type Condition struct {
	Type, Status      string
	Message           string
	LastHeartbeatTime time.Time
}

func (c Conditions) find(name string) Condition {
	if i := slices.IndexFunc(c, func(c Condition) bool { return c.Type == name }); i >= 0 {
		return c[i]
	}
	return Condition{}
}

// Status returns "True", "False" or "Unknown", or "" for a condition that is not there.
func (c Conditions) Status(name string) string { return c.find(name).Status }

// Hold reports whether a condition is true.
func (c Conditions) Hold(name string) bool { return c.Status(name) == "True" }

// Get decodes an object. A [Cache] may answer.
func Get[T any](ctx context.Context, api actions.Kubernetes, ref actions.Ref) (T, error) {
	return recall(api, Only(ref), scopeOf(ref), func() (object T, err error) {
		raw, err := api.Get(ctx, ref)
		if err != nil {
			return object, err
		}
		if object, err = decodeObject[T](api, raw); err != nil {
			return object, fmt.Errorf("decode %v: %w", ref, err)
		}
		return object, nil
	})
}

// List decodes the matching objects. A kind that is not served has none. A [Cache] may answer.
func List[T any](ctx context.Context, api actions.Kubernetes, q actions.Query) ([]T, error) {
	scope := actions.Query{Kind: q.Kind, Namespace: q.Namespace, Fields: q.Fields}
	objects, err := recall(api, q, scope, func() ([]T, error) {
		items, err := api.List(ctx, q)
		if err != nil {
			return nil, err
		}
		objects := make([]T, len(items))
		for i, raw := range items {
			if objects[i], err = decodeObject[T](api, raw); err != nil {
				return nil, fmt.Errorf("decode a %s: %w", q.Kind.Name(), err)
			}
		}
		return objects, nil
	})
	return slices.Clone(objects), IgnoreNotFound(err)
}

// decodeObject lets a [files.Memo] answer only those who have a [Cache], and so change no result.
func decodeObject[T any](api actions.Kubernetes, raw []byte) (T, error) {
	decode := func(raw []byte) (object T, err error) {
		err = json.Unmarshal(raw, &object)
		return object, err
	}
	if c, caching := api.(*Cache); caching {
		return files.Decode(c.Kubernetes, raw, decode)
	}
	return decode(raw)
}

// Exists reports whether an object exists. An error means that it is not known.
func Exists(ctx context.Context, api actions.Kubernetes, ref actions.Ref) (bool, error) {
	_, err := api.Get(ctx, ref)
	return err == nil, IgnoreNotFound(err)
}

// Set gives the field at a path its value, by merge patch: a map is merged into
// what is there, and nil removes the field.
func Set(ctx context.Context, api actions.Kubernetes, ref actions.Ref, value any, path ...string) error {
	for _, key := range slices.Backward(path) {
		value = map[string]any{key: value}
	}
	patch, err := json.Marshal(value)
	if err != nil {
		return fmt.Errorf("patch %v: %w", ref, err)
	}
	return api.Patch(ctx, ref, patch)
}

// Delete starts deleting objects, in order. A missing one is no error.
func Delete(ctx context.Context, api actions.Kubernetes, refs ...actions.Ref) error {
	for _, ref := range refs {
		if err := IgnoreNotFound(api.Delete(ctx, ref)); err != nil {
			return err
		}
	}
	return nil
}

// IgnoreNotFound returns nil if err is [actions.ErrNotFound], else err.
func IgnoreNotFound(err error) error {
	if errors.Is(err, actions.ErrNotFound) {
		return nil
	}
	return err
}

// Only returns the query for one object.
func Only(ref actions.Ref) actions.Query {
	return actions.Query{Kind: ref.Kind, Namespace: ref.Namespace, Fields: "metadata.name=" + ref.Name}
}
