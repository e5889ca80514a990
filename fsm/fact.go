package fsm

import (
	"maps"
	"slices"
	"strings"
)

// Fact is something observed about the world: a name and a few named values.
type Fact struct {
	Name   string
	Values []string
}

// NewFact declares a fact, usually in the Fact method of a [Value] type.
func NewFact[V ~string](name string, values ...V) Fact {
	return Fact{Name: name, Values: toStrings(values)}
}

// Value is a string type whose constants are the values of one fact. The
// compiler then keeps the values of different facts apart.
type Value interface {
	~string
	// Fact returns the fact with all of its values. It is called on any value, the zero one
	// included, and must always return the same.
	Fact() Fact
}

// Flag is a fact that is "yes" or "no". Its value is the fact's name.
type Flag string

const yes, no = "yes", "no"

// Yes is the condition that the flag is set.
func (f Flag) Yes() Cond { return Cond{Fact: NewFact(string(f), no, yes), Allowed: []string{yes}} }

// No is the condition that the flag is clear.
func (f Flag) No() Cond { return Cond{Fact: NewFact(string(f), no, yes), Allowed: []string{no}} }

// Facts is one observation: for each fact's name, its value.
type Facts map[string]string

// Set records the value of v's fact.
func Set[V Value](facts Facts, v V) { facts[v.Fact().Name] = string(v) }

// SetFlag records a flag.
func SetFlag(facts Facts, f Flag, set bool) {
	facts[string(f)] = no
	if set {
		facts[string(f)] = yes
	}
}

// Add records further facts, in place of any of the same name.
func (f Facts) Add(more Facts) { maps.Copy(f, more) }

// String lists the facts in name order, as "name=value".
func (f Facts) String() string {
	var pairs []string
	for _, name := range slices.Sorted(maps.Keys(f)) {
		pairs = append(pairs, name+"="+f[name])
	}
	return strings.Join(pairs, " ")
}

// Cond allows some of one fact's values.
type Cond struct {
	Fact    Fact
	Allowed []string
}

// Is allows the given values.
func Is[V Value](values ...V) Cond {
	var v V
	return Cond{Fact: v.Fact(), Allowed: toStrings(values)}
}

// Not allows all but the given values.
func Not[V Value](values ...V) Cond {
	c := Is(values...)
	c.Allowed = slices.DeleteFunc(slices.Clone(c.Fact.Values), c.allows)
	return c
}

func (c Cond) allows(value string) bool { return slices.Contains(c.Allowed, value) }

// String gives "name=a|b".
func (c Cond) String() string { return c.Fact.Name + "=" + strings.Join(c.Allowed, "|") }

// Guard holds when all of its conditions do, so an empty one always holds.
type Guard []Cond

// Holds reports whether the facts satisfy g. A fact that was not observed
// satisfies no condition.
func (g Guard) Holds(facts Facts) bool {
	for _, c := range g {
		if !c.allows(facts[c.Fact.Name]) {
			return false
		}
	}
	return true
}

// String joins the conditions with commas.
func (g Guard) String() string {
	conds := make([]string, len(g))
	for i, c := range g {
		conds[i] = c.String()
	}
	return strings.Join(conds, ", ")
}

// witness returns facts under which g holds, if there are any.
func (g Guard) witness() (Facts, bool) {
	facts := Facts{}
	for _, c := range g {
		i := slices.IndexFunc(c.Allowed, func(value string) bool {
			return !slices.ContainsFunc(g, func(other Cond) bool {
				return other.Fact.Name == c.Fact.Name && !other.allows(value)
			})
		})
		if i < 0 {
			return nil, false
		}
		facts[c.Fact.Name] = c.Allowed[i]
	}
	return facts, true
}

func toStrings[V ~string](values []V) []string {
	out := make([]string, len(values))
	for i, v := range values {
		out[i] = string(v)
	}
	return out
}
