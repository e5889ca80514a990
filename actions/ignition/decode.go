package ignition

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/nodefsm/nodefsm/actions/internal/yamlmap"
)

func parseMapping(text []byte) (*yaml.Node, error) {
	root, err := yamlmap.Parse(text, MaxInput)
	if err != nil {
		return nil, err
	}
	// Only decoding finds repeated keys, and aliases that expand without bound.
	return root, root.Decode(new(any))
}

// entry is a YAML value and where it stands.
type entry struct {
	node      *yaml.Node
	path, key string
}

func (e entry) errorf(format string, args ...any) error {
	return fmt.Errorf("line %d: %s: %s", e.node.Line, e.path, fmt.Sprintf(format, args...))
}

// decoder fills structs that have JSON tags from YAML. Scalars that go into
// strings keep their spelling, and errors give a line and a path but no value.
type decoder struct {
	// keyOf turns a field's JSON name into its YAML key.
	keyOf func(name string) string
	// extra is given each key that names no field of the struct parent.
	extra func(parent reflect.Value, e entry) error
}

func (d decoder) decode(e entry, into reflect.Value) error {
	e.node = cmp.Or(e.node.Alias, e.node)
	if e.node.Tag == "!!null" {
		return nil
	}
	switch into.Kind() {
	case reflect.Pointer:
		into.Set(reflect.New(into.Type().Elem()))
		return d.decode(e, into.Elem())
	case reflect.Struct:
		return d.decodeStruct(e, into)
	case reflect.Slice:
		if e.node.Kind != yaml.SequenceNode {
			return e.errorf("want a list")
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
	// The library would round a fraction, and takes 0648 for one.
	rounded := into.Kind() == reflect.Int && e.node.Tag != "!!int"
	if rounded || e.node.Decode(into.Addr().Interface()) != nil {
		return e.errorf("want %s", map[reflect.Kind]string{
			reflect.Bool: "true or false", reflect.Int: "a whole number", reflect.String: "text; put it in quotes",
		}[into.Kind()])
	}
	return nil
}

// decodeStruct fills the fields before it turns to the extra keys.
func (d decoder) decodeStruct(e entry, into reflect.Value) error {
	var values map[string]yaml.Node
	if e.node.Decode(&values) != nil {
		return e.errorf("want a mapping of keys to values")
	}
	child := func(key string) entry {
		return entry{node: new(values[key]), path: strings.TrimPrefix(e.path+"."+key, "."), key: key}
	}
	for _, field := range reflect.VisibleFields(into.Type()) {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		key := d.keyOf(name)
		if _, given := values[key]; !given || field.Anonymous {
			continue
		}
		if err := d.decode(child(key), into.FieldByIndex(field.Index)); err != nil {
			return err
		}
		delete(values, key)
	}
	for _, key := range slices.Sorted(maps.Keys(values)) {
		if err := d.extra(into, child(key)); err != nil {
			return err
		}
	}
	return nil
}
