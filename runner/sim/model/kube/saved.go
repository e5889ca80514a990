package kube

import (
	"encoding/json"
	"fmt"

	"github.com/nodefsm/nodefsm/actions"
)

// Write is a [Revision] in a form that can be stored.
type Write struct {
	// After is the place of the write before it, counted from 1, or 0 for none.
	After int `json:"after,omitempty"`
	// Object is the key that the caller of [Log.Add] gave for the object's JSON.
	Object int `json:"object"`
}

type writtenObject struct {
	Ref     actions.Ref `json:"ref"`
	Owner   actions.Ref `json:"owner,omitzero"`
	Doc     Doc         `json:"doc,omitempty"`
	Applied Doc         `json:"applied,omitempty"`
	Deleted bool        `json:"deleted,omitempty"`
}

// Log lists the writes of some datastores, each once. The zero value is empty.
type Log struct {
	Writes []Write

	places map[*Revision]int
}

// Add lists a revision after those before it, and returns its place. keep stores
// a text and returns its key.
func (l *Log) Add(r *Revision, keep func(string) int) (int, error) {
	if place, listed := l.places[r]; listed || r == nil {
		return place, nil
	}
	after, err := l.Add(r.previous, keep)
	if err != nil {
		return 0, err
	}
	written := writtenObject{Ref: r.ref, Deleted: r.object == nil}
	if o := r.object; o != nil {
		written.Owner, written.Doc, written.Applied = o.Owner, o.Doc, o.applied
	}
	text, err := json.Marshal(written)
	if err != nil {
		return 0, fmt.Errorf("%v: %w", r.ref, err)
	}
	if l.places == nil {
		l.places = map[*Revision]int{}
	}
	l.Writes = append(l.Writes, Write{after, keep(string(text))})
	l.places[r] = len(l.Writes)
	return len(l.Writes), nil
}

// Replay returns the revisions of a [Log]'s writes, by their places. revive may
// change each object before it is stored. Pods are left out: they are the model's
// own work, and its controllers make them again in today's shape.
func Replay(writes []Write, texts []string, revive func(*Object) error) ([]*Revision, error) {
	revisions := []*Revision{nil}
	for _, w := range writes {
		var written writtenObject
		if err := json.Unmarshal([]byte(texts[w.Object]), &written); err != nil {
			return nil, err
		}
		r := &Revision{previous: revisions[w.After], ref: written.Ref, number: 1}
		if r.previous != nil {
			r.number += r.previous.number
		}
		if !written.Deleted && written.Ref.Kind != Pod {
			r.object = &Object{Ref: written.Ref, Owner: written.Owner, Doc: written.Doc, applied: written.Applied}
			if err := revive(r.object); err != nil {
				return nil, fmt.Errorf("%v: %w", r.ref, err)
			}
		}
		revisions = append(revisions, r)
	}
	return revisions, nil
}
