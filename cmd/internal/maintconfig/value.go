package maintconfig

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"go.yaml.in/yaml/v3"
)

// maxValues bounds the work that aliases can multiply a small file into.
const maxValues = 100_000

// reader collects what is wrong with one file, so that all of it is told at once.
type reader struct {
	file   string
	source []string // the file's lines
	getenv func(string) string
	// skipOptions leaves the options of instances unread.
	skipOptions bool

	errors   []remark
	warnings []remark
	mappings []*mapping
	values   int
}

type remark struct {
	line int
	text string
}

func (r *reader) lines(remarks []remark) []string {
	slices.SortStableFunc(remarks, func(a, b remark) int { return cmp.Compare(a.line, b.line) })
	var lines []string
	for _, m := range remarks {
		lines = append(lines, fmt.Sprintf("%s:%d: %s", r.file, m.line, m.text))
	}
	return slices.Compact(lines)
}

// tagged reports whether a node starts with an unquoted !. Only the source can
// tell, since YAML reads "! ready" as "ready" and keeps no trace of it.
func (r *reader) tagged(node yaml.Node) bool {
	if node.Line < 1 || node.Line > len(r.source) {
		return false
	}
	line := []rune(r.source[node.Line-1])
	return node.Column <= len(line) && line[node.Column-1] == '!'
}

// value is a place in the file. Reading it as the wrong kind of thing reports
// that, and gives the zero value. So does an absent one, silently.
type value struct {
	*reader
	name string
	line int
	node *yaml.Node // nil if absent or null
}

func (r *reader) at(name string, node *yaml.Node) value {
	v := value{reader: r, name: name, line: node.Line, node: cmp.Or(node.Alias, node)}
	if r.values++; r.values > maxValues || v.node.ShortTag() == "!!null" {
		v.node = nil
	}
	return v
}

func (v value) fail(format string, args ...any) {
	v.errors = append(v.errors, remark{v.line, v.name + ": " + fmt.Sprintf(format, args...)})
}

func (v value) warn(format string, args ...any) {
	v.warnings = append(v.warnings, remark{v.line, v.name + ": " + fmt.Sprintf(format, args...)})
}

// text returns a scalar as it is written, with variables expanded.
func (v value) text() string {
	if v.node == nil {
		return ""
	}
	if v.node.Kind != yaml.ScalarNode {
		v.fail("want a single value; quote it if it starts with { or [")
		return ""
	}
	text, err := expand(v.node.Value, v.getenv)
	if err != nil {
		v.fail("%v", err)
	}
	return text
}

// parse reads a scalar that is not empty. A failure quotes the value before
// expansion, which keeps a secret out of the log.
func parse[T any](v value, want string, convert func(string) (T, bool)) (result T) {
	if text := v.text(); text != "" {
		var ok bool
		if result, ok = convert(text); !ok {
			v.fail("%q is not %s", v.node.Value, want)
		}
	}
	return result
}

func (v value) number(least int) int {
	return parse(v, fmt.Sprintf("a whole number of at least %d", least), func(text string) (int, bool) {
		n, err := strconv.Atoi(text)
		return n, err == nil && n >= least
	})
}

func (v value) flag() bool {
	return parse(v, "true or false", func(text string) (set, ok bool) {
		if set, err := strconv.ParseBool(text); err == nil {
			return set, true
		}
		return set, (&yaml.Node{Kind: yaml.ScalarNode, Value: text}).Decode(&set) == nil // yes, off
	})
}

// duration reads a Go duration, or a bare number of seconds.
func (v value) duration(fallback time.Duration) time.Duration {
	if v.node == nil {
		return fallback
	}
	return parse(v, "a duration such as 90s, 15m or 24h", func(text string) (time.Duration, bool) {
		if _, err := strconv.ParseFloat(text, 64); err == nil {
			text += "s"
		}
		d, err := time.ParseDuration(text)
		return d, err == nil && d >= 0
	})
}

// list returns the items of a sequence that are not null. A scalar is a list of one.
func (v value) list() []value {
	switch {
	case v.node == nil:
		return nil
	case v.node.Kind == yaml.ScalarNode:
		return []value{v}
	case v.node.Kind != yaml.SequenceNode:
		v.fail("want a list, with a - before each item")
		return nil
	}
	var items []value
	for _, item := range v.node.Content {
		if item := v.at(v.name, item); item.node != nil {
			items = append(items, item)
		}
	}
	return items
}

func each[T any](v value, read func(value) T) []T {
	var results []T
	for _, item := range v.list() {
		results = append(results, read(item))
	}
	return results
}

// mapping is a value with keys. It knows which of them nothing has asked for.
type mapping struct {
	value
	fields map[string]yaml.Node
	asked  []string
	broken bool
}

func (v value) mapping() *mapping {
	m := &mapping{value: v}
	if v.node == nil {
		return m
	}
	v.values += len(v.node.Content)
	if v.node.Kind != yaml.MappingNode {
		v.fail("want keys and values")
		m.broken = true
	} else if err := v.node.Decode(&m.fields); err != nil {
		v.yamlError(err)
		m.broken = true
	}
	v.mappings = append(v.mappings, m)
	return m
}

func (m *mapping) get(key string) value {
	m.asked = append(m.asked, key)
	if node, ok := m.fields[key]; ok {
		return m.at(key, &node)
	}
	return value{reader: m.reader, name: key, line: m.line}
}

// need is get for a key that must be there, and not empty.
func (m *mapping) need(key string) value {
	v := m.get(key)
	empty := v.node == nil || v.node.Kind == yaml.SequenceNode && len(v.list()) == 0
	if v.node != nil && v.node.Kind == yaml.ScalarNode {
		text, err := expand(v.node.Value, v.getenv)
		empty = text == "" && err == nil
	}
	if empty && !m.broken {
		v.fail("a value is required in %s", m.name)
		v.node = nil
	}
	return v
}

func (m *mapping) warnOfUnknownKeys() {
	for _, key := range slices.Sorted(maps.Keys(m.fields)) {
		if !slices.Contains(m.asked, key) {
			node := m.fields[key]
			m.at(strconv.Quote(key), &node).warn("unknown key, ignored; known here: %v", m.asked)
		}
	}
}
