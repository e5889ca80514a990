package fsm

import "time"

// ChoreSpec describes upkeep that goes on beside the states. A chore runs when
// its guard comes to hold, and again whenever it is woken while the guard holds.
type ChoreSpec struct {
	Name string
	Doc  string
	// Action is the name of the action's function.
	Action string
	If     Guard
	// Every wakes the chore this long after its last success. Zero means never.
	Every time.Duration
	// Files wake the chore when one of them changes.
	Files []string
	// Deadline limits one run. Zero means none.
	Deadline time.Duration
	Traits   Traits
}

// ChoreBuilder declares one chore.
type ChoreBuilder[E any] struct {
	spec   ChoreSpec
	action Action[E]
}

// Chore declares a chore.
func (b *Builder[E]) Chore(name string, action Action[E]) *ChoreBuilder[E] {
	c := &ChoreBuilder[E]{spec: ChoreSpec{Name: name, Action: nameOf(action)}, action: action}
	b.chores = append(b.chores, c)
	return c
}

// Doc says in one line what the chore keeps true. Every chore must have one.
func (c *ChoreBuilder[E]) Doc(line string) *ChoreBuilder[E] { c.spec.Doc = line; return c }

// If adds conditions to the chore's guard.
func (c *ChoreBuilder[E]) If(conds ...Cond) *ChoreBuilder[E] {
	c.spec.If = append(c.spec.If, conds...)
	return c
}

// Every sets [ChoreSpec.Every].
func (c *ChoreBuilder[E]) Every(d time.Duration) *ChoreBuilder[E] { c.spec.Every = d; return c }

// Files adds to [ChoreSpec.Files].
func (c *ChoreBuilder[E]) Files(paths ...string) *ChoreBuilder[E] {
	c.spec.Files = append(c.spec.Files, paths...)
	return c
}

// Deadline sets [ChoreSpec.Deadline].
func (c *ChoreBuilder[E]) Deadline(d time.Duration) *ChoreBuilder[E] { c.spec.Deadline = d; return c }
