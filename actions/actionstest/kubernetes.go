package actionstest

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/nodefsm/nodefsm/actions"
)

// Kubernetes is an [actions.Kubernetes] in memory that serves every kind and
// runs no controller. An object with finalizers outlasts its deletion, and so
// does a namespace or definition until its objects have gone. Apply merges like
// Patch, and makes what is missing; a definition that it makes is established at
// once. The zero value is empty and ready to use.
type Kubernetes struct {
	// Hook, if set, is called before each call. An error fails the call.
	Hook func(Call) error

	objects map[actions.Ref]storedObject
	watches []kindWatch
}

// Call is one use of a [Kubernetes].
type Call struct {
	// Verb is ready, get, list, apply, patch, delete or evict.
	Verb string
	// Ref has no name for a list, which has a Query.
	Ref   actions.Ref
	Query actions.Query
}

// Writes reports whether the call asks for a change.
func (c Call) Writes() bool { return c.Verb != "ready" && c.Verb != "get" && c.Verb != "list" }

type storedObject struct {
	raw      json.RawMessage
	Metadata struct {
		Labels            map[string]string
		Finalizers        []string
		DeletionTimestamp string
	}
	Spec struct {
		NodeName, Group string
		Names           struct{ Kind string }
	}
}

type kindWatch struct {
	ctx     context.Context
	kind    actions.Kind
	changed *actions.Signal
}

func (k *Kubernetes) begin(ctx context.Context, c Call) error {
	if ctx.Err() != nil || k.Hook == nil {
		return context.Cause(ctx)
	}
	return k.Hook(c)
}

// find begins a call on an object that must exist.
func (k *Kubernetes) find(ctx context.Context, verb string, ref actions.Ref) error {
	if err := k.begin(ctx, Call{Verb: verb, Ref: ref}); err != nil {
		return err
	}
	if _, ok := k.objects[ref]; !ok {
		return fmt.Errorf("%s %v: %w", verb, ref, actions.ErrNotFound)
	}
	return nil
}

// Ready implements [actions.Kubernetes].
func (k *Kubernetes) Ready(ctx context.Context) error { return k.begin(ctx, Call{Verb: "ready"}) }

// Get implements [actions.Kubernetes].
func (k *Kubernetes) Get(ctx context.Context, ref actions.Ref) (json.RawMessage, error) {
	if err := k.find(ctx, "get", ref); err != nil {
		return nil, err
	}
	return k.objects[ref].raw, nil
}

// List implements [actions.Kubernetes]. It knows the fields metadata.name and spec.nodeName.
func (k *Kubernetes) List(ctx context.Context, q actions.Query) ([]json.RawMessage, error) {
	byLabel, labelErr := labels.Parse(q.Labels)
	byField, fieldErr := labels.Parse(q.Fields)
	if err := cmp.Or(labelErr, fieldErr, k.begin(ctx, Call{"list", actions.Ref{Kind: q.Kind, Namespace: q.Namespace}, q})); err != nil {
		return nil, err
	}
	var items []json.RawMessage
	for _, ref := range k.Refs() {
		o := k.objects[ref]
		if ref.Kind == q.Kind && cmp.Or(q.Namespace, ref.Namespace) == ref.Namespace && byLabel.Matches(labels.Set(o.Metadata.Labels)) &&
			byField.Matches(labels.Set{"metadata.name": ref.Name, "spec.nodeName": o.Spec.NodeName}) {
			items = append(items, o.raw)
		}
	}
	return items, nil
}

// Apply implements [actions.Kubernetes].
func (k *Kubernetes) Apply(ctx context.Context, ref actions.Ref, object json.RawMessage) error {
	if err := k.begin(ctx, Call{Verb: "apply", Ref: ref}); err != nil {
		return err
	}
	_, existed := k.objects[ref]
	if err := k.Put(ref, string(object)); err != nil || existed || ref.Kind.Name() != "CustomResourceDefinition" {
		return err
	}
	return k.Put(ref, `{"status": {"conditions": [{"type": "Established", "status": "True"}]}}`)
}

// Patch implements [actions.Kubernetes].
func (k *Kubernetes) Patch(ctx context.Context, ref actions.Ref, patch json.RawMessage) error {
	if err := k.find(ctx, "patch", ref); err != nil {
		return err
	}
	return k.Put(ref, string(patch))
}

// Delete implements [actions.Kubernetes].
func (k *Kubernetes) Delete(ctx context.Context, ref actions.Ref) error {
	return k.remove(ctx, "delete", ref)
}

// Evict implements [actions.Kubernetes].
func (k *Kubernetes) Evict(ctx context.Context, pod actions.Ref) error {
	return k.remove(ctx, "evict", pod)
}

func (k *Kubernetes) remove(ctx context.Context, verb string, ref actions.Ref) error {
	if err := k.find(ctx, verb, ref); err != nil {
		return err
	}
	for _, doomed := range append(k.held(ref), ref) {
		if err := k.Put(doomed, `{"metadata": {"deletionTimestamp": "2026-03-01T12:00:00Z"}}`); err != nil {
			return err
		}
	}
	return nil
}

// Watch implements [actions.Kubernetes]. It notifies of every object of the kind.
func (k *Kubernetes) Watch(ctx context.Context, q actions.Query, changed *actions.Signal) {
	k.watches = append(k.watches, kindWatch{ctx, q.Kind, changed})
}

// Put merges JSON into an object, which it makes if need be. It bypasses the hook.
func (k *Kubernetes) Put(ref actions.Ref, patch string) error {
	old := k.objects[ref].raw
	if old == nil {
		old = fmt.Appendf(nil, `{"metadata": {"name": %q, "namespace": %q}}`, ref.Name, ref.Namespace)
	}
	raw, err := jsonpatch.MergePatch(old, []byte(patch))
	o := storedObject{raw: raw}
	if err := cmp.Or(err, json.Unmarshal(raw, &o)); err != nil {
		return fmt.Errorf("%v: %w", ref, err)
	}
	if k.objects == nil {
		k.objects = map[actions.Ref]storedObject{}
	}
	if _, existed := k.objects[ref]; !existed || !jsonpatch.Equal(old, raw) {
		k.objects[ref] = o
		k.notify(ref.Kind)
	}
	for k.collect() {
		continue
	}
	return nil
}

// Refs lists all objects, in order.
func (k *Kubernetes) Refs() []actions.Ref {
	return slices.SortedFunc(maps.Keys(k.objects), func(a, b actions.Ref) int {
		return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
}

// held returns the objects of a namespace or a definition.
func (k *Kubernetes) held(by actions.Ref) []actions.Ref {
	defined := k.objects[by].Spec
	return slices.DeleteFunc(k.Refs(), func(ref actions.Ref) bool {
		if by.Kind.Name() == "Namespace" {
			return ref.Namespace != by.Name
		}
		return ref.Kind.Name() != defined.Names.Kind || !strings.HasPrefix(string(ref.Kind), defined.Group+"/")
	})
}

// collect drops one deleted object that nothing holds back, and reports whether it found one.
func (k *Kubernetes) collect() bool {
	for ref, o := range k.objects {
		if o.Metadata.DeletionTimestamp != "" && len(o.Metadata.Finalizers) == 0 && len(k.held(ref)) == 0 {
			delete(k.objects, ref)
			k.notify(ref.Kind)
			return true
		}
	}
	return false
}

func (k *Kubernetes) notify(kind actions.Kind) {
	for _, w := range k.watches {
		if w.kind == kind && w.ctx.Err() == nil {
			w.changed.Notify()
		}
	}
}
