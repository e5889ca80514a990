package fsm

import "fmt"

// Flaw is a kind of [Problem].
type Flaw string

// The flaws that [Builder.Build] finds.
const (
	// Malformed is a declaration that makes no sense, such as a rule to an
	// undeclared state.
	Malformed Flaw = "malformed"
	// Overlap is two rules that can match together.
	Overlap Flaw = "overlap"
	// Unreachable is a state that no path from the initial one leads to.
	Unreachable Flaw = "unreachable"
	// DeadEnd is a state that is not resting and has no way out.
	DeadEnd Flaw = "dead end"
	// Unhandled is an action's outcome that has neither a rule nor a retry.
	Unhandled Flaw = "unhandled outcome"
	// Restless is a state from which no resting state can be reached.
	Restless Flaw = "no way to rest"
	// Spin is a cycle of [Changed] rules that all hold at once.
	Spin Flaw = "spin"
)

// Problem is a flaw in a declaration.
type Problem struct {
	Machine string
	Flaw    Flaw
	// State is where the flaw shows. It is empty for a flaw in a chore or fact.
	State  State
	Detail string
	// Example holds facts under which the flaw shows, if it depends on any.
	Example Facts
}

// Error names the place and the flaw.
func (p *Problem) Error() string {
	text := fmt.Sprintf("%s: %s", p.Machine, p.Flaw)
	if p.State != "" {
		text += fmt.Sprintf(" at %s", p.State)
	}
	text += ": " + p.Detail
	if len(p.Example) > 0 {
		text += fmt.Sprintf(" (when %s)", p.Example)
	}
	return text
}
