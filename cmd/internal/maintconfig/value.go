package maintconfig

import (
	"cmp"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
)

// value is a place in the file. Reading it as the wrong kind of thing reports
// that, and gives the zero value. So does an absent one, silently.
type value struct {
	*reader
	name string
	line int
	// node is nil if the value is absent or null, or broken: then that has been reported.
	node   *yaml.Node
	broken bool
	// written is a scalar as the file has it, without the secrets that variables hold.
	written string
	// verbatim is a scalar with its variables expanded, before it was given a type.
	verbatim string
}

// at returns the value of a node, with its variables expanded.
func (r *reader) at(name string, node *yaml.Node) value {
	v := value{reader: r, name: name, line: node.Line, node: cmp.Or(node.Alias, node)}
	switch {
	case !r.spend(1) || v.node.ShortTag() == "!!null":
		v.node = nil
	case v.node.Kind == yaml.ScalarNode:
		v.written = v.node.Value
		if err := v.resolve(); err != nil {
			v.fail("%v", err)
			v.node, v.broken = nil, true
		}
	}
	return v
}

func (v value) remark(format string, args ...any) remark {
	return remark{v.line, v.name + ": " + fmt.Sprintf(format, args...)}
}

func (v value) fail(format string, args ...any) {
	v.errors = append(v.errors, v.remark(format, args...))
}

// fault reports what sapcc/maintenance-controller would load, and fail on at each use.
func (v value) fault(format string, args ...any) {
	v.faults = append(v.faults, v.remark(format, args...))
}

func (v value) warn(format string, args ...any) {
	v.warnings = append(v.warnings, v.remark(format, args...))
}

// scalar returns a single value. One that only looks like a list, because a
// variable has put a comma in it, is taken as it is.
func (v value) scalar() string {
	switch {
	case v.node == nil:
		return ""
	case v.node.Kind == yaml.ScalarNode:
		return v.node.Value
	case v.verbatim == "":
		v.fail("want a single value; quote it if it starts with { or [")
	}
	return strings.TrimSpace(v.verbatim)
}

// text is scalar for a place that wants text, where yes and 1.10 may surprise.
func (v value) text() string {
	text := v.scalar()
	switch {
	case v.node == nil || text == v.verbatim:
	case v.node.Tag == boolTag:
		v.warn("it is read as the boolean %s; to keep its spelling, put it in quotes", text)
	case v.node.Tag == numberTag:
		v.warn("it is read as a number, and so spelt differently; to keep its spelling, put it in quotes")
	}
	return text
}

// parse reads a scalar that is not empty.
func parse[T any](v value, want string, convert func(string) (T, bool)) (result T) {
	if text := v.scalar(); text != "" {
		var ok bool
		if result, ok = convert(text); !ok {
			v.fail("%q is not %s", v.written, want)
		}
	}
	return result
}

// number drops a fraction.
func (v value) number(fallback int) int {
	if v.node == nil {
		return fallback
	}
	return parse(v, "a whole number", func(text string) (int, bool) {
		if n, err := strconv.ParseInt(text, 0, 0); err == nil {
			return int(n), true
		}
		f, err := strconv.ParseFloat(text, 64)
		return int(f), err == nil && math.Abs(f) < math.MaxInt
	})
}

// limit reads a number that is not zero.
func (v value) limit() int {
	before := len(v.errors)
	n := v.number(1)
	if n == 0 && len(v.errors) == before {
		v.fail("%q is not a whole number of at least 1", v.written)
	} else if n < 0 {
		v.warn("it is below zero, so the check always has the same value")
	}
	return n
}

func (v value) flag() bool {
	return parse(v, "true or false", func(text string) (bool, bool) {
		if set, err := strconv.ParseBool(text); err == nil {
			return set, true
		}
		return yamlBool(text)
	})
}

// duration reads a Go duration, or a bare number of seconds.
func (v value) duration(fallback time.Duration) time.Duration {
	if v.node == nil {
		return fallback
	}
	return parse(v, "a duration such as 90s, 15m or 24h", func(text string) (time.Duration, bool) {
		if seconds, err := strconv.ParseFloat(text, 64); err == nil {
			text = strconv.FormatFloat(seconds, 'f', -1, 64) + "s"
		}
		d, err := time.ParseDuration(text)
		return d, err == nil
	})
}

// hollow reports whether the value is absent, [] or {}, which are all the same.
func (v value) hollow() bool {
	return v.node == nil || v.node.Kind != yaml.ScalarNode && len(v.node.Content) == 0
}

// list returns the items of a sequence that are not null. A scalar is a list of one.
func (v value) list() []value {
	switch {
	case v.hollow():
		return nil
	case v.node.Kind == yaml.ScalarNode:
		return []value{v}
	case v.node.Kind != yaml.SequenceNode:
		v.fail("want a list, with a - before each item")
		return nil
	}
	var items []value
	for _, node := range v.node.Content {
		if item := v.child(v.name, node); item.node != nil || item.broken {
			items = append(items, item)
		}
	}
	return items
}

// child is at for a part of v. One that came out of a variable is not expanded again.
func (v value) child(name string, node *yaml.Node) value {
	if node.Line > 0 {
		return v.at(name, node)
	}
	v.name, v.node, v.verbatim = name, node, node.Value
	return v
}

func each[T any](v value, read func(value) T) []T {
	var results []T
	for _, item := range v.list() {
		results = append(results, read(item))
	}
	return results
}
