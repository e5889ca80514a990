package maintconfig

import (
	"cmp"
	"errors"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/expr-lang/expr"
	"github.com/expr-lang/expr/vm"

	"github.com/nodefsm/nodefsm/actions/calendar"
)

// Check is a named question about a node.
type Check struct {
	Name, Type string
	Options    CheckOptions
}

// CheckOptions is one of the types in this file.
type CheckOptions interface{ isCheck() }

// Match selects a label or annotation. An empty Value matches any.
type Match struct{ Key, Value string }

// In reports whether entries has the key with the value.
func (m Match) In(entries map[string]string) bool {
	value, ok := entries[m.Key]
	return ok && (m.Value == "" || m.Value == value)
}

type (
	// HasLabel asks for a label on the node.
	HasLabel struct{ Match }
	// HasAnnotation asks for an annotation on the node.
	HasAnnotation struct{ Match }
	// AnyLabel asks for a label on any node.
	AnyLabel struct{ Match }
	// Condition asks for the status of a node condition.
	Condition struct{ Type, Status string }
	// NodeCount asks for a cluster of at least Count nodes.
	NodeCount struct{ Count int }
	// MaxMaintenance asks for fewer than Max nodes in maintenance.
	MaxMaintenance struct {
		Max       int
		Profile   string
		GroupBy   []string
		SkipAfter time.Duration
	}
	// TimeWindow asks for a time of day, counted from midnight UTC.
	TimeWindow struct{ calendar.Window }
	// Wait asks for time to have passed in the state, not counting some weekdays.
	Wait struct {
		Duration time.Duration
		Exclude  calendar.Weekdays
	}
	// Stagger asks for a free one among Parallel numbered leases.
	Stagger struct {
		Lease    Lease
		Duration time.Duration
		Parallel int
	}
	// ClusterSemver asks whether another node's label has a higher version.
	ClusterSemver struct {
		Key           string
		ProfileScoped bool
	}
	// Prometheus asks whether the one sample of a query satisfies Expr.
	Prometheus struct {
		URL, Query string
		// Expr is nil if the file has none.
		Expr *vm.Program
	}
	// Affinity lets the nodes without marked pods go first.
	Affinity struct{ MinOperational int }
)

// reading is what the expression of a [Prometheus] check can refer to.
type reading struct {
	Value float64 `expr:"value"`
}

// Remainder extends %, which the library has for whole numbers only.
func (reading) Remainder(a float64, b int) float64 { return math.Mod(a, float64(b)) }

func (Match) isCheck()          {}
func (Condition) isCheck()      {}
func (NodeCount) isCheck()      {}
func (MaxMaintenance) isCheck() {}
func (TimeWindow) isCheck()     {}
func (Wait) isCheck()           {}
func (Stagger) isCheck()        {}
func (ClusterSemver) isCheck()  {}
func (Prometheus) isCheck()     {}
func (Affinity) isCheck()       {}

func checkTypes() types[CheckOptions] {
	return types[CheckOptions]{
		"hasLabel":      func(m *mapping) CheckOptions { return HasLabel{m.match()} },
		"hasAnnotation": func(m *mapping) CheckOptions { return HasAnnotation{m.match()} },
		"anyLabel":      func(m *mapping) CheckOptions { return AnyLabel{m.match()} },
		"condition":     condition,
		"nodeCount":     func(m *mapping) CheckOptions { return NodeCount{m.need("count").limit()} },
		"wait":          func(m *mapping) CheckOptions { return Wait{Duration: m.need("duration").duration(0)} },
		"waitExclude": func(m *mapping) CheckOptions {
			return Wait{m.need("duration").duration(0), m.need("exclude").weekdays()}
		},
		"stagger": func(m *mapping) CheckOptions {
			return Stagger{m.lease(), m.need("duration").duration(0), m.get("parallel").number(1)}
		},
		"clusterSemver": func(m *mapping) CheckOptions {
			return ClusterSemver{m.need("key").text(), m.get("profileScoped").flag()}
		},
		"affinity":            func(m *mapping) CheckOptions { return Affinity{m.get("minOperational").number(0)} },
		"maxMaintenance":      maxMaintenance,
		"timeWindow":          timeWindow,
		"prometheusInstant":   prometheus,
		"kubernikusCount":     nil,
		"checkHypervisor":     nil,
		"hypervisorCondition": nil,
	}
}

func (m *mapping) match() Match { return Match{m.need("key").text(), m.get("value").text()} }

func condition(m *mapping) CheckOptions {
	status := m.need("status")
	c := Condition{m.need("type").text(), status.scalar()}
	if !slices.Contains([]string{"True", "False", "Unknown"}, c.Status) {
		status.warn(`it is read as %q, so the check never passes; write "True", "False" or "Unknown", with the quotes`, c.Status)
	}
	return c
}

func maxMaintenance(m *mapping) CheckOptions {
	return MaxMaintenance{
		Max:       m.need("max").limit(),
		Profile:   m.get("profile").text(),
		GroupBy:   append(each(m.get("groupBy"), value.groupKey), each(m.get("groupLabel"), value.groupKey)...),
		SkipAfter: m.get("skipAfter").duration(0),
	}
}

func timeWindow(m *mapping) CheckOptions {
	before := len(m.errors)
	start := m.need("start")
	w := TimeWindow{calendar.Window{
		Start: start.clock(), End: m.need("end").clock(), Weekdays: m.need("weekdays").weekdays(), Exclude: each(m.get("exclude"), value.date),
	}}
	if len(m.errors) == before && w.Start > w.End {
		start.fail("it is after end; for a window across midnight, join two with ||")
	}
	return w
}

func prometheus(m *mapping) CheckOptions {
	p := Prometheus{URL: m.need("url").url(), Query: m.get("query").text()}
	source := m.get("expr")
	text := source.text()
	if p.Query == "" || text == "" {
		m.warn("without both query and expr, the check is always an error")
		return p
	}
	var err error
	if p.Expr, err = expr.Compile(text, expr.Env(reading{}), expr.Operator("%", "Remainder"), expr.DisableAllBuiltins()); err == nil {
		_, err = p.Holds(0)
	}
	if err != nil {
		cause, _, _ := strings.Cut(err.Error(), "\n")
		source.fault("%s; want a comparison such as value < 1", cause)
	}
	return p
}

// Holds reports whether a value satisfies Expr. A number does unless it is zero.
func (p Prometheus) Holds(value float64) (bool, error) {
	result, err := expr.Run(p.Expr, reading{value})
	switch result.(type) {
	case bool, int, float64:
		return result != false && result != 0 && result != 0.0, nil
	}
	return false, cmp.Or(err, errors.New("the result is neither a boolean nor a number"))
}
