package kube

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/nodefsm/nodefsm/actions"
)

const deletionTime = "2026-01-01T00:00:00Z"

// scope reports whether the API serves a kind, and whether in namespaces.
func (s *Store) scope(kind actions.Kind) (namespaced, served bool) {
	group, _, named := strings.Cut(kind.APIVersion(), "/")
	builtIn := !named || !strings.Contains(group, ".") || kind == Addon ||
		strings.HasSuffix(group, ".k8s.io") && !strings.HasPrefix(group, "snapshot.")
	if builtIn {
		switch kind.Name() {
		case "Node", "Namespace", "PersistentVolume", "ClusterRole", "ClusterRoleBinding", "PriorityClass",
			"RuntimeClass", "CSIDriver", StorageClass.Name(), CRD.Name(), APIService.Name(),
			MutatingWebhook.Name(), ValidatingWebhook.Name():
			return false, true
		}
		return true, true
	}
	for _, crd := range s.Of(CRD) {
		if defines(crd, kind) && crd.Condition("Established") {
			return Field[string](crd, "spec", "scope") != "Cluster", true
		}
	}
	return false, false
}

func defines(crd *Object, kind actions.Kind) bool {
	group, _, _ := strings.Cut(string(kind), "/")
	return Field[string](crd, "spec", "group") == group && Field[string](crd, "spec", "names", "kind") == kind.Name()
}

func notFound(ref actions.Ref) error { return fmt.Errorf("%v: %w", ref, actions.ErrNotFound) }

// resolve gives a reference the namespace that the API would use.
func (s *Store) resolve(ref actions.Ref) (actions.Ref, error) {
	namespaced, served := s.scope(ref.Kind)
	switch {
	case !served:
		return ref, notFound(ref)
	case !namespaced:
		ref.Namespace = ""
	case ref.Namespace == "":
		ref.Namespace = "default"
	}
	return ref, nil
}

// Lookup is the API's get.
func (s *Store) Lookup(ref actions.Ref) (*Object, error) {
	ref, err := s.resolve(ref)
	if o := s.Get(ref); err == nil && o != nil {
		return o, nil
	}
	return nil, notFound(ref)
}

// List is the API's list.
func (s *Store) List(q actions.Query) ([]*Object, error) {
	if _, served := s.scope(q.Kind); !served {
		return nil, notFound(actions.Ref{Kind: q.Kind})
	}
	var found []*Object
	for _, o := range s.Of(q.Kind) {
		if o.Matches(q) {
			found = append(found, o)
		}
	}
	return found, nil
}

// Apply is a forced server-side apply, always by the same manager.
func (s *Store) Apply(ref actions.Ref, doc Doc) error {
	ref, err := s.resolve(ref)
	if err != nil {
		return err
	}
	old := s.Get(ref)
	if old == nil {
		if err := s.admit(ref); err != nil {
			return err
		}
		s.Put(s.fresh(&Object{Ref: ref, applied: doc}, doc))
		return nil
	}
	kept, removed := merge(old.Doc, dropped(old.applied, doc))
	if merged, changed := merge(kept, doc); changed || removed {
		next := revised(old, merged)
		next.applied = doc
		s.Put(next)
	}
	return nil
}

// admit returns why an object cannot be created.
func (s *Store) admit(ref actions.Ref) error {
	if slices.ContainsFunc(s.Of(CRD), func(crd *Object) bool { return crd.Deleting() && defines(crd, ref.Kind) }) {
		return fmt.Errorf("%v is forbidden: create not allowed while custom resource definition is terminating", ref)
	}
	if ref.Namespace == "" {
		return nil
	}
	switch namespace := s.Find(Namespace, ref.Namespace); {
	case namespace == nil:
		return notFound(Ref(Namespace, ref.Namespace))
	case namespace.Deleting():
		return fmt.Errorf("%v is forbidden: unable to create new content in namespace %s because it is being terminated", ref, ref.Namespace)
	}
	return nil
}

// fresh completes a new object with what the server adds to its document.
func (s *Store) fresh(o *Object, doc Doc) *Object {
	metadata := Doc{"name": o.Name, "uid": strconv.Itoa(s.number()), "generation": 1.0}
	if o.Namespace != "" {
		metadata["namespace"] = o.Namespace
	}
	o.Doc, _ = merge(Doc{"apiVersion": o.Kind.APIVersion(), "kind": o.Kind.Name(), "metadata": metadata}, doc)
	return o
}

func revised(old *Object, doc Doc) *Object {
	if !equal(old.Doc["spec"], doc["spec"]) {
		doc, _ = merge(doc, At(Field[float64](old, "metadata", "generation")+1, "metadata", "generation"))
	}
	return old.with(doc)
}

// Create makes an object unless it exists or is not admitted. A zero owner is none.
func (s *Store) Create(ref, owner actions.Ref, doc Doc) {
	if s.Get(ref) != nil {
		return
	}
	if _, served := s.scope(ref.Kind); served && s.admit(ref) == nil {
		s.Put(s.fresh(&Object{Ref: ref, Owner: owner}, doc))
	}
}

// Patch applies a JSON merge patch. One that changes nothing writes nothing, and one
// that names a resourceVersion is for that alone.
func (s *Store) Patch(ref actions.Ref, patch Doc) error {
	old, err := s.Lookup(ref)
	if err != nil {
		return err
	}
	if version := Field[string](&Object{Doc: patch}, "metadata", "resourceVersion"); version != "" && version != Field[string](old, "metadata", "resourceVersion") {
		return fmt.Errorf("%v: the object has been modified; please apply your changes to the latest version and try again", ref)
	}
	s.update(old.Ref, patch)
	return nil
}

// update is Patch for an exact reference, which may be gone.
func (s *Store) update(ref actions.Ref, patch Doc) {
	old := s.Get(ref)
	if old == nil {
		return
	}
	doc, changed := merge(old.Doc, patch)
	if !changed {
		return
	}
	if next := revised(old, doc); next.Deleting() && !next.lingers() {
		s.Remove(ref)
	} else {
		s.Put(next)
	}
}

// lingers reports whether deleting the object leaves work for a controller.
func (o *Object) lingers() bool {
	return o.Kind == Namespace || o.Kind == CRD || len(Field[[]any](o, "metadata", "finalizers")) > 0
}

// Delete starts deleting an object.
func (s *Store) Delete(ref actions.Ref) error {
	o, err := s.Lookup(ref)
	if err == nil {
		s.delete(o.Ref)
	}
	return err
}

func (s *Store) delete(ref actions.Ref) {
	patch := At(deletionTime, "metadata", "deletionTimestamp")
	if ref.Kind == Namespace {
		patch["status"] = Doc{"phase": "Terminating"}
	}
	s.update(ref, patch)
}

// Evict deletes a pod, unless it is one of Longhorn's instance managers and
// Longhorn protects it.
func (s *Store) Evict(ref actions.Ref) error {
	pod, err := s.Lookup(ref)
	if err != nil {
		return err
	}
	if pod.Label(longhornComponent) == instanceManager && s.protects(nodeOf(pod)) {
		return errors.New("cannot evict " + ref.String() + ": it would violate the pod's disruption budget")
	}
	s.delete(pod.Ref)
	return nil
}
