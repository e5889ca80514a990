package fsm

import "slices"

// Trait is something that the declaration of a state or chore says for another
// package's sake, such as what a runner is to store with the state. That package
// finds it again by its type.
type Trait interface {
	// Trait does nothing. It keeps other values from being taken for traits.
	Trait()
}

// Traits lists those of a state or chore: its own, the latest first, and then its ancestors'.
type Traits []Trait

// With gives the state traits, which its children inherit.
func (s *StateBuilder[E]) With(traits ...Trait) *StateBuilder[E] {
	s.spec.Traits = s.spec.Traits.with(traits)
	return s
}

// With gives the chore traits.
func (c *ChoreBuilder[E]) With(traits ...Trait) *ChoreBuilder[E] {
	c.spec.Traits = c.spec.Traits.with(traits)
	return c
}

func (t Traits) with(more []Trait) Traits {
	more = slices.Clone(more)
	slices.Reverse(more)
	return slices.Concat(more, t)
}

// Nearest returns the first trait of type T, so that a child's overrides its parent's.
func Nearest[T Trait](traits Traits) (found T, ok bool) {
	for _, trait := range traits {
		if found, ok = trait.(T); ok {
			break
		}
	}
	return found, ok
}

// All returns every trait of type T, an ancestor's before its child's, and else as declared.
func All[T Trait](traits Traits) (all []T) {
	for _, trait := range slices.Backward(traits) {
		if found, ok := trait.(T); ok {
			all = append(all, found)
		}
	}
	return all
}
