package maintconfig

import (
	"cmp"
	"maps"
	"slices"
	"strconv"

	"go.yaml.in/yaml/v3"
)

// mapping is a value with keys. It knows which of them nothing has asked for.
type mapping struct {
	value
	fields map[string]*yaml.Node
	asked  []string
}

func (v value) mapping() *mapping {
	m := &mapping{value: v, fields: map[string]*yaml.Node{}}
	if !v.hollow() {
		m.add(v.node)
		v.mappings = append(v.mappings, m)
	}
	return m
}

// add takes the keys of a node in their order, so that the last of two counts.
func (m *mapping) add(node *yaml.Node) {
	if node = cmp.Or(node.Alias, node); node.Kind != yaml.MappingNode {
		m.fail("want keys and values")
		m.broken = true
		return
	}
	if !m.spend(len(node.Content)) {
		return
	}
	own := map[string]bool{}
	for pair := range slices.Chunk(node.Content, 2) {
		switch key, field := cmp.Or(pair[0].Alias, pair[0]), pair[1]; {
		case key.Tag != "!!merge":
			if own[key.Value] {
				m.warnOfKey(key.Value, field, "it is given twice, and the last one counts")
			}
			own[key.Value], m.fields[key.Value] = true, field
		case field.Kind == yaml.SequenceNode:
			for _, merged := range slices.Backward(field.Content) {
				m.add(merged)
			}
		default:
			m.add(field)
		}
	}
}

func (m *mapping) get(key string) value {
	if !slices.Contains(m.asked, key) {
		m.asked = append(m.asked, key)
	}
	if node, ok := m.fields[key]; ok {
		return m.child(key, node)
	}
	return value{reader: m.reader, name: key, line: m.line, broken: m.broken}
}

// need is get for a key that must be there, and not empty.
func (m *mapping) need(key string) value {
	v := m.get(key)
	empty := v.hollow() || v.node.Kind == yaml.ScalarNode && v.node.Value == "" || v.node.Kind == yaml.SequenceNode && len(v.list()) == 0
	if empty && !v.broken {
		v.fail("a value is required in %s", m.name)
		v.node, v.broken = nil, true
	}
	return v
}

func (m *mapping) warnOfUnknownKeys() {
	for _, key := range slices.Sorted(maps.Keys(m.fields)) {
		if !slices.Contains(m.asked, key) {
			m.warnOfKey(key, m.fields[key], "unknown key, ignored; known here: %v", m.asked)
		}
	}
}

func (m *mapping) warnOfKey(key string, field *yaml.Node, format string, args ...any) {
	value{reader: m.reader, name: strconv.Quote(key), line: cmp.Or(field.Line, m.line)}.warn(format, args...)
}
