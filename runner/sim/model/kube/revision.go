package kube

// Number returns the revision of the last write. A watch resumes from one.
func (s *Store) Number() int { return s.number() }

// Skip makes a write that changes no object, and has this revision.
func (s *Store) Skip(number int) { s.Head = &Revision{previous: s.Head, number: number} }
