package kube

// Number returns the revision of the last write. A watch resumes from one.
func (s *Store) Number() int { return s.number() }
