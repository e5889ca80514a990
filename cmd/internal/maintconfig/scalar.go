package maintconfig

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	ucfg "github.com/elastic/go-ucfg/parse"
	"go.yaml.in/yaml/v3"
)

// sapcc/maintenance-controller gives each scalar a type, and prints it again where
// it wants text, so that yes becomes true and 1.10 becomes 1.1. A scalar in the file
// is typed by the rules of YAML 1.1, and one with a variable in it by those of
// github.com/elastic/go-ucfg. The nodes made here hold the printed form, and no line.
const (
	boolTag   = "!!bool"
	numberTag = "!!float"
	textTag   = "!!str"
)

func scalarNode[T any](tag string, value T) *yaml.Node {
	return &yaml.Node{Kind: yaml.ScalarNode, Tag: tag, Value: fmt.Sprint(value)}
}

func yamlBool(text string) (value, ok bool) {
	err := (&yaml.Node{Kind: yaml.ScalarNode, Value: text}).Decode(&value)
	return value, err == nil
}

// typeAsYAML types a scalar of the file.
func typeAsYAML(node *yaml.Node) (*yaml.Node, error) {
	if plain := node.Style == 0; plain || node.Tag == boolTag {
		if value, ok := yamlBool(node.Value); ok {
			return scalarNode(boolTag, value), nil
		}
	}
	tag, converted := map[string]string{"!!int": numberTag, "!!float": numberTag, "!!binary": textTag}[node.ShortTag()]
	if !converted {
		return scalarNode(textTag, node.Value), nil
	}
	var value any
	err := node.Decode(&value)
	return scalarNode(tag, value), err
}

// typeExpanded types what a scalar with variables has become. Commas make a list, and
// brackets, braces and quotes mean what they do in JSON. All else is text.
func typeExpanded(text string) (node *yaml.Node) {
	node = scalarNode(textTag, text)
	const maxBrackets = 1000 // the library follows them to any depth
	if strings.TrimSpace(text) == "" || strings.Count(text, "[")+strings.Count(text, "{") > maxBrackets {
		return node
	}
	defer func() { _ = recover() }() // the library reads past the end of "[" and "{a:1,"
	if parsed, err := ucfg.Value(text); err == nil {
		node = nodeOf(parsed)
	}
	return node
}

func nodeOf(parsed any) *yaml.Node {
	switch v := parsed.(type) {
	case string:
		return scalarNode(textTag, v)
	case bool:
		return scalarNode(boolTag, v)
	case uint64, int64, float64:
		return scalarNode(numberTag, v)
	case map[string]any:
		node := &yaml.Node{Kind: yaml.MappingNode}
		for _, key := range slices.Sorted(maps.Keys(v)) {
			node.Content = append(node.Content, scalarNode(textTag, key), nodeOf(v[key]))
		}
		return node
	}
	node := &yaml.Node{Kind: yaml.SequenceNode}
	items, _ := parsed.([]any) // null, [] and {} are all nil
	for _, item := range items {
		if item != nil {
			node.Content = append(node.Content, nodeOf(item))
		}
	}
	return node
}
