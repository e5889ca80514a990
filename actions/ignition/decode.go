package ignition

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/nodefsm/nodefsm/actions/internal/yamlmap"
)

func parseMapping(text []byte) (*yaml.Node, error) {
	root, err := yamlmap.Parse(text, MaxInput)
	if err != nil {
		return nil, explainYAML(text, err)
	}
	return root, findTags(text).check(root)
}

// explainYAML rewords those errors of the YAML library that hide their cause, or
// that quote a value, which may be a secret.
func explainYAML(text []byte, err error) error {
	lineAt := func(offset int) int { return 1 + bytes.Count(text[:max(offset, 0)], []byte("\n")) }
	message := err.Error()
	if m := regexp.MustCompile(`unknown anchor '(.*)'`).FindStringSubmatch(message); m != nil {
		return fmt.Errorf("line %d: YAML takes a leading * for an alias, and there is no such anchor; if it is text, put it in quotes",
			lineAt(bytes.Index(text, []byte("*"+m[1]))))
	}
	inBrackets := regexp.MustCompile(`[:-] +[\[{](?:[^"'\n]|"[^"\n]*"|'[^'\n]*')*?\$\{ *(\w+)`)
	if at := inBrackets.FindSubmatchIndex(text); at != nil && strings.Contains(message, "expected ',' or") {
		return fmt.Errorf("line %d: ${%s} is not filled in; %s", lineAt(at[2]), text[at[2]:at[3]], howToFill)
	}
	if quoting := regexp.MustCompile("(?s) `.*?` into "); quoting.MatchString(message) {
		return errors.New(quoting.ReplaceAllString(message, " into "))
	}
	return err
}

// tags has the line and column of each "!" in a YAML text that could be a tag
// on its own. The parser drops that tag and leaves no trace of it.
type tags map[[2]int]bool

func findTags(text []byte) tags {
	text, _, _ = transform.Bytes(unicode.BOMOverride(transform.Nop), text) // the parser has accepted the encoding
	found, bare := tags{}, regexp.MustCompile(`(?:&\S+\s+)?!(?:\s|$)`)
	for i, line := range regexp.MustCompile("\r\n|[\r\n\u0085\u2028\u2029]").Split(string(text), -1) {
		column, counted := 1, 0
		for _, span := range bare.FindAllStringIndex(line, -1) {
			column, counted = column+len([]rune(line[counted:span[0]])), span[0]
			found[[2]int{i + 1, column}] = true
		}
	}
	return found
}

// check refuses a tree that does not mean what it seems to.
func (t tags) check(root *yaml.Node) error {
	if n := t.first(root); n != nil {
		return fmt.Errorf("line %d: YAML takes a leading ! for a tag and drops it; put the value in quotes", n.Line)
	}
	// Only decoding finds repeated keys, and aliases that expand without bound.
	return root.Decode(new(any))
}

func (t tags) first(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.ScalarNode && (t[[2]int{n.Line, n.Column}] || !strings.HasPrefix(n.Tag, "!!")) {
		return n
	}
	for _, child := range n.Content {
		if found := t.first(child); found != nil {
			return found
		}
	}
	return nil
}

// entry is a YAML value and where it stands.
type entry struct {
	node      *yaml.Node
	path, key string
}

func (e entry) errorf(format string, args ...any) error {
	return fmt.Errorf("line %d: %s: %s", e.node.Line, e.path, fmt.Sprintf(format, args...))
}

// mistyped is the error for a value that is not of the wanted type.
func (e entry) mistyped(wanted string) error {
	if m := variable().FindStringSubmatch(e.node.Value); m != nil {
		return e.errorf("${%s} is not filled in; %s", m[1], howToFill)
	}
	return e.errorf("want %s", wanted)
}

// children returns the values of a mapping, in the order of their keys.
func (e entry) children() (children []entry, err error) {
	if e.node.Kind != yaml.MappingNode {
		return nil, e.mistyped("a mapping of keys to values")
	}
	var values map[string]yaml.Node
	err = e.node.Decode(&values)
	for _, key := range slices.Sorted(maps.Keys(values)) {
		children = append(children, entry{node: new(values[key]), path: strings.TrimPrefix(e.path+"."+key, "."), key: key})
	}
	return children, err
}

// decoder fills structs that have JSON tags from YAML. Scalars that go into
// strings keep their spelling, and errors give a line and a path but no value.
type decoder struct {
	// extra, if set, is given each key that names no field of the struct parent.
	extra func(parent reflect.Type, e entry) error
}

func (d decoder) decode(e entry, into reflect.Value) error {
	e.node = cmp.Or(e.node.Alias, e.node)
	if into.Type() == reflect.TypeFor[entry]() {
		into.Set(reflect.ValueOf(e))
		return nil
	}
	if e.node.Tag == "!!null" {
		return nil
	}
	switch into.Kind() {
	case reflect.Pointer:
		into.Set(reflect.New(into.Type().Elem()))
		return d.decode(e, into.Elem())
	case reflect.Struct:
		return d.decodeStruct(e, into)
	case reflect.Map:
		return d.decodeMap(e, into)
	case reflect.Slice:
		return d.decodeList(e, into)
	}
	// The library would round a fraction.
	rounded := into.Kind() == reflect.Int && e.node.Tag != "!!int"
	if rounded || e.node.Decode(into.Addr().Interface()) != nil {
		return e.mistyped(map[reflect.Kind]string{
			reflect.Bool: "true or false", reflect.Int: "a whole number", reflect.String: "text; put it in quotes",
		}[into.Kind()])
	}
	return nil
}

func (d decoder) decodeList(e entry, into reflect.Value) error {
	if e.node.Kind != yaml.SequenceNode {
		return e.mistyped("a list")
	}
	for i, item := range e.node.Content {
		element := entry{node: item, path: fmt.Sprintf("%s[%d]", e.path, i)}
		if item.Tag == "!!null" {
			return element.errorf("is empty")
		}
		into.Set(reflect.Append(into, reflect.Zero(into.Type().Elem())))
		if err := d.decode(element, into.Index(i)); err != nil {
			return err
		}
	}
	return nil
}

func (d decoder) decodeMap(e entry, into reflect.Value) error {
	children, err := e.children()
	into.Set(reflect.MakeMap(into.Type()))
	for _, child := range children {
		value := reflect.New(into.Type().Elem()).Elem()
		err = cmp.Or(err, d.decode(child, value))
		into.SetMapIndex(reflect.ValueOf(child.key), value)
	}
	return err
}

func (d decoder) decodeStruct(e entry, into reflect.Value) error {
	children, err := e.children()
	for _, child := range children {
		if index := fieldIndex(into.Type(), child.key); index != nil {
			err = cmp.Or(err, d.decode(child, into.FieldByIndex(index)))
		} else if d.extra != nil {
			err = cmp.Or(err, d.extra(into.Type(), child))
		}
	}
	return err
}

// fieldIndex finds the field that has a JSON name, also in an embedded struct without one.
func fieldIndex(t reflect.Type, name string) []int {
	for field := range t.Fields() {
		switch tag := field.Tag.Get("json"); {
		case tag == "" && field.Anonymous:
			if inner := fieldIndex(field.Type, name); inner != nil {
				return slices.Concat(field.Index, inner)
			}
		case tag == name && tag != "" && tag != "-":
			return field.Index
		}
	}
	return nil
}
