package kube

import (
	"cmp"
	"maps"
	"slices"
	"strconv"

	"github.com/nodefsm/nodefsm/actions"
)

// Revision is one write to a datastore, and through its predecessors the whole
// datastore at that moment. It is never changed, so worlds share it. Nil is
// the empty datastore.
type Revision struct {
	previous *Revision
	ref      actions.Ref
	object   *Object // nil for a deletion
	number   int
}

// Store is an open datastore.
type Store struct {
	// Head is the last write.
	Head *Revision
	// OnWrite, if set, is called after each write, with the object as it is
	// or, after a deletion, as it was.
	OnWrite func(*Object)

	objects map[actions.Ref]*Object
	kinds   map[actions.Kind][]*Object // sorted; replaced, never changed
	// queued are the definitions written since the store was opened. Kubernetes
	// establishes no other until a resync, which is not modelled so that a wait for it shows.
	queued []actions.Ref
}

// Open returns the datastore as it was at a revision.
func Open(head *Revision) *Store {
	s := &Store{Head: head, objects: map[actions.Ref]*Object{}, kinds: map[actions.Kind][]*Object{}}
	for r := head; r != nil; r = r.previous {
		if _, seen := s.objects[r.ref]; !seen {
			s.objects[r.ref] = r.object
		}
	}
	maps.DeleteFunc(s.objects, func(_ actions.Ref, o *Object) bool { return o == nil })
	for _, o := range s.objects {
		s.kinds[o.Kind] = append(s.kinds[o.Kind], o)
	}
	for _, objects := range s.kinds {
		slices.SortFunc(objects, byName)
	}
	return s
}

func byName(a, b *Object) int {
	return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
}

// Get returns an object, or nil.
func (s *Store) Get(ref actions.Ref) *Object { return s.objects[ref] }

// Find is Get for a kind and "name" or "namespace/name".
func (s *Store) Find(kind actions.Kind, name string) *Object { return s.objects[Ref(kind, name)] }

// Of returns the objects of a kind, in order. Later writes do not change the slice.
func (s *Store) Of(kind actions.Kind) []*Object { return s.kinds[kind] }

// All returns every object, in order.
func (s *Store) All() []*Object {
	all := make([]*Object, 0, len(s.objects))
	for _, kind := range slices.Sorted(maps.Keys(s.kinds)) {
		all = append(all, s.kinds[kind]...)
	}
	return all
}

// Put stores an object as it is. Only a Lease gets a resourceVersion, since no other is
// written on that condition.
func (s *Store) Put(o *Object) {
	if o.Kind == Lease {
		o.Doc, _ = merge(o.Doc, At(strconv.Itoa(s.number()+1), "metadata", "resourceVersion"))
	}
	objects := slices.Clone(s.kinds[o.Kind])
	if i, found := slices.BinarySearchFunc(objects, o, byName); found {
		objects[i] = o
	} else {
		objects = slices.Insert(objects, i, o)
	}
	s.kinds[o.Kind], s.objects[o.Ref] = objects, o
	if o.Kind == CRD {
		s.queued = append(s.queued, o.Ref)
	}
	s.commit(o, o)
}

// Remove removes an object at once, whatever its finalizers.
func (s *Store) Remove(ref actions.Ref) {
	if o := s.objects[ref]; o != nil {
		s.kinds[o.Kind] = slices.DeleteFunc(slices.Clone(s.kinds[o.Kind]), func(other *Object) bool { return other == o })
		delete(s.objects, ref)
		s.commit(o, nil)
	}
}

func (s *Store) commit(subject, stored *Object) {
	s.Head = &Revision{previous: s.Head, ref: subject.Ref, object: stored, number: s.number() + 1}
	if s.OnWrite != nil {
		s.OnWrite(subject)
	}
}

func (s *Store) number() int {
	if s.Head == nil {
		return 0
	}
	return s.Head.number
}
