package maintenance

import (
	"fmt"
	"go/build/constraint"
	"slices"
	"strings"
)

// Condition is a boolean expression over the names of checks. Make one with
// [ParseCondition].
type Condition struct {
	text   string
	expr   constraint.Expr
	checks []string
}

// ParseCondition reads names joined by !, && and || with parentheses. A name
// consists of letters, digits, underscores and dots.
func ParseCondition(text string) (Condition, error) {
	// Go's build constraints have exactly this grammar, and no reserved words.
	expr, err := constraint.Parse("//go:build " + strings.Join(strings.Fields(text), " "))
	if err != nil {
		return Condition{}, fmt.Errorf("%w; write names of checks with !, &&, || and parentheses", err)
	}
	c := Condition{text: text, expr: expr}
	expr.Eval(func(name string) bool { // visits every name
		if !slices.Contains(c.checks, name) {
			c.checks = append(c.checks, name)
		}
		return true
	})
	return c, nil
}

// String returns the condition as it was written.
func (c Condition) String() string { return c.text }

// Checks lists the names in the condition, each once.
func (c Condition) Checks() []string { return c.checks }

// Holds reports whether the condition is true when the checks have these values.
func (c Condition) Holds(checks map[string]bool) bool { return holds(c.expr, checks) }

func holds(expr constraint.Expr, checks map[string]bool) bool {
	return expr.Eval(func(name string) bool { return checks[name] })
}

// culprits lists the checks that give expr the value it has.
func culprits(expr constraint.Expr, checks map[string]bool) []string {
	var operands []constraint.Expr
	switch e := expr.(type) {
	case *constraint.TagExpr:
		return []string{e.Tag}
	case *constraint.NotExpr:
		return culprits(e.X, checks)
	case *constraint.AndExpr:
		operands = append(operands, e.X, e.Y)
	case *constraint.OrExpr:
		operands = append(operands, e.X, e.Y)
	}
	var names []string
	for _, operand := range operands {
		if holds(operand, checks) == holds(expr, checks) {
			names = append(names, culprits(operand, checks)...)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}
