package ignition

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// ownConfig is the RKE2 config file that the user gave. The zero value is none.
type ownConfig struct {
	root   *yaml.Node
	values map[string]yaml.Node
}

func parseOwnConfig(text []byte) (c ownConfig, err error) {
	if text == nil {
		return c, nil
	}
	if c.root, err = parseMapping(text); err != nil {
		return c, err
	}
	c.root = expand(c.root)
	return c, c.root.Decode(&c.values)
}

// expand copies a tree without its aliases, so that any part can be replaced.
func expand(n *yaml.Node) *yaml.Node {
	clone := *cmp.Or(n.Alias, n)
	clone.Anchor, clone.Content = "", slices.Clone(clone.Content)
	for i, child := range clone.Content {
		clone.Content[i] = expand(child)
	}
	return &clone
}

func (c ownConfig) has(key string) bool { return len(items(new(c.values[key]))) > 0 }

func (c ownConfig) text(key string) string { return strings.Join(items(new(c.values[key])), ",") }

// items reads a value as RKE2 does, for which a scalar is a list of one.
func items(n *yaml.Node) (values []string) {
	if n.Value != "" && n.Tag != "!!null" {
		return []string{n.Value}
	}
	for _, item := range n.Content {
		values = append(values, item.Value)
	}
	return values
}

// literal is a number or a boolean.
func literal(value string) *yaml.Node { return &yaml.Node{Kind: yaml.ScalarNode, Value: value} }

// quoted is text that every YAML parser reads as text.
func quoted(value string) *yaml.Node {
	var n yaml.Node
	// The library writes some blocks of lines that it cannot read back.
	if strings.Contains(value, "\n") || n.Encode(value) != nil || n.Tag == "!!merge" {
		n = yaml.Node{Kind: yaml.ScalarNode, Style: yaml.DoubleQuotedStyle, Value: value}
	}
	return &n
}

// anyText is a string that is marshalled as quoted does it.
type anyText string

func (t anyText) MarshalYAML() (any, error) { return quoted(string(t)), nil }

func sequence(values []string) *yaml.Node {
	list := &yaml.Node{Kind: yaml.SequenceNode}
	for _, value := range values {
		list.Content = append(list.Content, quoted(value))
	}
	return list
}

// put makes a setting of RKE2's, unless the user's config file has it.
func (d *draft) put(key string, value *yaml.Node) (used bool) {
	if !d.own.has(key) {
		d.settings[key] = value
		return true
	}
	if d.own.text(key) != strings.Join(items(value), ",") {
		d.warnf("RKE2 config file: its %s takes the place of the manifest's", key)
	}
	return false
}

func (d *draft) set(key, value string) {
	if value != "" && d.put(key, quoted(value)) {
		d.filled(key, value)
	}
}

// setSecret is set for a value that an Object gave, which may hold any text.
func (d *draft) setSecret(key, value string) { d.put(key, quoted(value)) }

func (d *draft) setFlag(key string, on bool) {
	if on {
		d.put(key, literal("true"))
	}
}

// setList adds the values that neither the user's config file nor the list has yet.
func (d *draft) setList(key string, values []string) {
	list := cmp.Or(d.settings[key], sequence(nil))
	have := slices.Concat(items(list), items(new(d.own.values[key])))
	for _, value := range values {
		if !slices.Contains(have, value) {
			d.filled(key, value)
			list.Content = append(list.Content, quoted(value))
			d.settings[key] = list
		}
	}
}

// config returns RKE2's config.yaml: the manifest's settings, and then the
// user's. With nothing to add, the user's file is kept byte for byte.
func (d *draft) config() string {
	if len(d.settings) == 0 {
		return string(d.Config)
	}
	merged := &yaml.Node{Kind: yaml.MappingNode}
	for _, key := range slices.Sorted(maps.Keys(d.settings)) {
		value := d.settings[key]
		// Only a list can be in both. Of two flags with one name, the later wins.
		value.Content = append(value.Content, sequence(items(new(d.own.values[key]))).Content...)
		merged.Content = append(merged.Content, quoted(key), value)
	}
	if d.own.root != nil {
		for pair := range slices.Chunk(d.own.root.Content, 2) {
			if d.settings[pair[0].Value] == nil {
				merged.Content = append(merged.Content, pair...)
			}
		}
	}
	return d.marshal(merged)
}

func (d *draft) marshal(document any) string {
	var text strings.Builder
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	if err := cmp.Or(encoder.Encode(document), encoder.Close()); err != nil {
		d.failf("writing RKE2's configuration: %w", err)
	}
	return text.String()
}
