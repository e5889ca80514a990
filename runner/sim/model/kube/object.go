// Package kube models a Kubernetes API server: its objects, and the controllers
// and add-on operators that act on them over time.
package kube

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/nodefsm/nodefsm/actions"
)

// The kinds that the models act on.
const (
	Node              actions.Kind = "v1/Node"
	Namespace         actions.Kind = "v1/Namespace"
	Pod               actions.Kind = "v1/Pod"
	ConfigMap         actions.Kind = "v1/ConfigMap"
	Secret            actions.Kind = "v1/Secret"
	DaemonSet         actions.Kind = "apps/v1/DaemonSet"
	Deployment        actions.Kind = "apps/v1/Deployment"
	Job               actions.Kind = "batch/v1/Job"
	Lease             actions.Kind = "coordination.k8s.io/v1/Lease"
	StorageClass      actions.Kind = "storage.k8s.io/v1/StorageClass"
	CRD               actions.Kind = "apiextensions.k8s.io/v1/CustomResourceDefinition"
	APIService        actions.Kind = "apiregistration.k8s.io/v1/APIService"
	MutatingWebhook   actions.Kind = "admissionregistration.k8s.io/v1/MutatingWebhookConfiguration"
	ValidatingWebhook actions.Kind = "admissionregistration.k8s.io/v1/ValidatingWebhookConfiguration"
	Addon             actions.Kind = "k3s.cattle.io/v1/Addon"
	KubeVirt          actions.Kind = "kubevirt.io/v1/KubeVirt"
	CDI               actions.Kind = "cdi.kubevirt.io/v1beta1/CDI"
	LonghornNode      actions.Kind = "longhorn.io/v1beta2/Node"
	EngineImage       actions.Kind = "longhorn.io/v1beta2/EngineImage"
	LonghornSetting   actions.Kind = "longhorn.io/v1beta2/Setting"
	LonghornVolume    actions.Kind = "longhorn.io/v1beta2/Volume"
	LonghornReplica   actions.Kind = "longhorn.io/v1beta2/Replica"
	// Raw is a key of the datastore that is no API object.
	Raw actions.Kind = "datastore/Key"
)

// Ref returns a reference from a kind and "name" or "namespace/name".
func Ref(kind actions.Kind, name string) actions.Ref {
	if namespace, name, ok := strings.Cut(name, "/"); ok {
		return actions.Ref{Kind: kind, Namespace: namespace, Name: name}
	}
	return actions.Ref{Kind: kind, Name: name}
}

// Doc is a JSON object, as encoding/json decodes one. It is never changed once built.
type Doc = map[string]any

// Object is one version of an API object. It is never changed once stored.
type Object struct {
	actions.Ref
	Doc Doc
	// Owner is the object whose deletion deletes this one, if any.
	Owner actions.Ref

	applied Doc // what the last server-side apply said
	once    sync.Once
	encoded json.RawMessage
}

func (o *Object) with(doc Doc) *Object {
	return &Object{Ref: o.Ref, Doc: doc, Owner: o.Owner, applied: o.applied}
}

// JSON returns the object as the API serves it.
func (o *Object) JSON() json.RawMessage {
	o.once.Do(func() { o.encoded, _ = json.Marshal(o.Doc) })
	return o.encoded
}

// Field returns the value at a path, or the zero value. A nil object has no fields.
func Field[T any](o *Object, path ...string) T {
	var at any
	if o != nil {
		at = o.Doc
	}
	for _, key := range path {
		doc, _ := at.(Doc)
		at = doc[key]
	}
	value, _ := at.(T)
	return value
}

// Label returns a label's value.
func (o *Object) Label(key string) string { return Field[string](o, "metadata", "labels", key) }

// Deleting reports whether the object only waits for its finalizers.
func (o *Object) Deleting() bool { return Field[string](o, "metadata", "deletionTimestamp") != "" }

// Condition reports whether a status condition is true.
func (o *Object) Condition(name string) bool {
	return slices.ContainsFunc(Field[[]any](o, "status", "conditions"), func(c any) bool {
		condition, _ := c.(Doc)
		return condition["type"] == name && condition["status"] == "True"
	})
}

// Condition returns an entry of status.conditions.
func Condition(name string, holds bool) Doc {
	if holds {
		return Doc{"type": name, "status": "True"}
	}
	return Doc{"type": name, "status": "False"}
}

// At returns a document that has value at a path.
func At(value any, path ...string) Doc {
	for _, key := range slices.Backward(path[1:]) {
		value = Doc{key: value}
	}
	return Doc{path[0]: value}
}

// merge applies a JSON merge patch, copying only what it changes.
func merge(doc, patch Doc) (merged Doc, changed bool) {
	merged = doc
	for key, value := range patch {
		old, had := doc[key]
		differs := false
		if inner, ok := value.(Doc); ok {
			oldInner, wasDoc := old.(Doc)
			if !wasDoc {
				oldInner = Doc{}
			}
			value, differs = merge(oldInner, inner)
			differs = differs || !wasDoc
		} else {
			differs = (had || value != nil) && !equal(old, value)
		}
		if !differs {
			continue
		}
		if !changed {
			merged, changed = maps.Clone(doc), true
		}
		if merged[key] = value; value == nil {
			delete(merged, key)
		}
	}
	return merged, changed
}

func equal(a, b any) bool {
	switch a := a.(type) {
	case Doc:
		b, ok := b.(Doc)
		return ok && maps.EqualFunc(a, b, equal)
	case []any:
		b, ok := b.([]any)
		return ok && slices.EqualFunc(a, b, equal)
	}
	return a == b
}

// dropped returns the patch that removes what before sets and after does not.
func dropped(before, after Doc) Doc {
	patch := Doc{}
	for key, value := range before {
		if inner, ok := value.(Doc); ok {
			afterInner, _ := after[key].(Doc)
			if removal := dropped(inner, afterInner); len(removal) > 0 {
				patch[key] = removal
			}
		} else if _, kept := after[key]; !kept {
			patch[key] = nil
		}
	}
	return patch
}

// selects reports whether a selector like "a=b,c!=d,e" holds for the values.
func selects(selector string, value func(key string) any) bool {
	for term := range strings.FieldsFuncSeq(selector, func(r rune) bool { return r == ',' }) {
		key, want, compares := strings.Cut(term, "=")
		key, negated := strings.CutSuffix(key, "!")
		got := value(key)
		if holds := got != nil && (!compares || fmt.Sprint(got) == want); holds == negated {
			return false
		}
	}
	return true
}

// Matches reports whether a query selects the object.
func (o *Object) Matches(q actions.Query) bool {
	return o.Kind == q.Kind && (q.Namespace == "" || q.Namespace == o.Namespace) &&
		selects(q.Labels, func(key string) any { return Field[any](o, "metadata", "labels", key) }) &&
		selects(q.Fields, func(key string) any { return Field[any](o, strings.Split(key, ".")...) })
}
