package fsm

import "slices"

// Otherwise makes the rule give way to all that were declared before it for the
// same trigger, in the state or its ancestors. Rules still have no order: the
// guard is narrowed until it overlaps with none of theirs, which can split it
// into several rules. It is how a way out is added to a state that has many.
func (r RuleBuilder[E]) Otherwise() RuleBuilder[E] {
	r.yields = true
	return r
}

// narrowed returns the parts of the rule's guard that no earlier rule covers.
func (r RuleBuilder[E]) narrowed() []Guard {
	parts, from := []Guard{r.rule.If}, r.state.resolve()
	for _, earlier := range r.state.machine.rules {
		if earlier.On != r.rule.On || !from.Is(earlier.From) {
			continue
		}
		var rest []Guard
		for _, part := range parts {
			rest = append(rest, part.minus(earlier.If)...)
		}
		parts = rest
	}
	return parts
}

// minus returns guards, no two of which overlap, that hold where g does and other does not.
func (g Guard) minus(other Guard) (parts []Guard) {
	if _, overlap := slices.Concat(g, other).witness(); !overlap {
		return []Guard{g}
	}
	for _, c := range other {
		outside := Cond{Fact: c.Fact, Allowed: slices.DeleteFunc(slices.Clone(c.Fact.Values), c.allows)}
		if _, possible := g.and(outside).witness(); possible {
			parts = append(parts, g.and(outside))
		}
		g = g.and(c)
	}
	return parts
}

// and adds a condition, merging it with one on the same fact.
func (g Guard) and(c Cond) Guard {
	g = slices.Clone(g)
	i := slices.IndexFunc(g, func(have Cond) bool { return have.Fact.Name == c.Fact.Name })
	if i < 0 {
		return append(g, c)
	}
	g[i].Allowed = filter(g[i].Allowed, c.allows)
	return g
}
