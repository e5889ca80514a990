package maintconfig

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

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
func typeExpanded(text string) *yaml.Node {
	s := scanner{rest: text}
	switch items := s.items(""); {
	case s.failed || len(items) == 0:
		return scalarNode(textTag, text)
	case len(items) == 1:
		return items[0]
	default:
		return &yaml.Node{Kind: yaml.SequenceNode, Content: items}
	}
}

type scanner struct {
	rest   string
	depth  int
	failed bool
}

// take skips white space, and then the token if that is next.
func (s *scanner) take(token string) (found bool) {
	s.rest, found = strings.CutPrefix(strings.TrimSpace(s.rest), token)
	return found
}

// items reads values and their commas up to a closing bracket, or without one to
// the end. Before a closing brace, each value has a key.
func (s *scanner) items(closing string) (items []*yaml.Node) {
	s.depth++
	defer func() { s.depth-- }()
	s.failed = s.failed || s.depth > maxDepth
	for more := true; !s.failed; more = s.take(",") {
		if s.take(closing) && (closing != "" || s.rest == "") {
			break
		}
		if closing == "}" {
			items = append(items, s.item(":"))
			more = more && s.take(":")
		}
		items = append(items, s.item(","+closing))
		s.failed = s.failed || !more
	}
	return items
}

// item reads one value. Without quotes or brackets, it ends at any of the stops.
func (s *scanner) item(stops string) *yaml.Node {
	switch {
	case s.take("["):
		return &yaml.Node{Kind: yaml.SequenceNode, Content: s.items("]")}
	case s.take("{"):
		return &yaml.Node{Kind: yaml.MappingNode, Content: s.items("}")}
	case s.take("'"):
		text, rest, closed := strings.Cut(s.rest, "'")
		s.rest, s.failed = rest, s.failed || !closed
		return scalarNode(textTag, text)
	case strings.HasPrefix(s.rest, `"`):
		quoted, err := strconv.QuotedPrefix(s.rest)
		text, _ := strconv.Unquote(quoted) // it has just been checked
		s.rest, s.failed = s.rest[len(quoted):], s.failed || err != nil
		return scalarNode(textTag, text)
	}
	end := strings.IndexAny(s.rest, stops)
	if end < 0 {
		end = len(s.rest)
	}
	word := strings.TrimSpace(s.rest[:end])
	s.rest, s.failed = s.rest[end:], s.failed || word == ""
	return typeWord(word)
}

func typeWord(word string) *yaml.Node {
	switch {
	case slices.Contains([]string{"t", "T", "true", "True", "TRUE", "on", "ON"}, word):
		return scalarNode(boolTag, true)
	case slices.Contains([]string{"f", "F", "false", "False", "FALSE", "off", "OFF"}, word):
		return scalarNode(boolTag, false)
	}
	if n, err := strconv.ParseUint(word, 0, 64); err == nil {
		return scalarNode(numberTag, n)
	}
	if n, err := strconv.ParseInt(word, 0, 64); err == nil {
		return scalarNode(numberTag, n)
	}
	if f, err := strconv.ParseFloat(word, 64); err == nil {
		return scalarNode(numberTag, f)
	}
	return scalarNode(textTag, word)
}
