package fsm

import (
	"cmp"
	"fmt"
	"strings"
)

// Exit is one way out of a state, and what holds it back.
type Exit struct {
	On Trigger `json:"on"`
	To State   `json:"to"`
	// HeldBy is empty if the rule waits only for its trigger.
	HeldBy []Unmet `json:"heldBy,omitempty"`
}

// Unmet is a condition that does not hold.
type Unmet struct {
	Fact string `json:"fact"`
	// Is is the fact's value, or empty if it was not observed.
	Is      string   `json:"is"`
	Allowed []string `json:"allowed"`
}

// String gives the fact, its value and what is wanted instead.
func (u Unmet) String() string {
	return fmt.Sprintf("%s is %s, not %s", u.Fact, cmp.Or(u.Is, "unobserved"), strings.Join(u.Allowed, " or "))
}

// Explain lists every rule that applies in s, with the facts that hold it back.
func (t *Table) Explain(s State, facts Facts) []Exit {
	var exits []Exit
	for _, r := range t.RulesFrom(s) {
		exits = append(exits, Exit{On: r.On, To: r.To, HeldBy: r.If.Unmet(facts)})
	}
	return exits
}

// Unmet lists the conditions of g that the facts do not satisfy.
func (g Guard) Unmet(facts Facts) []Unmet {
	var unmet []Unmet
	for _, c := range g {
		if value := facts[c.Fact.Name]; !c.allows(value) {
			unmet = append(unmet, Unmet{Fact: c.Fact.Name, Is: value, Allowed: c.Allowed})
		}
	}
	return unmet
}
