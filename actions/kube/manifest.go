package kube

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
)

// ManifestLimit is the size of the largest manifest, in bytes.
const ManifestLimit = 8 << 20

// Manifest is objects in the order in which they are to be applied.
type Manifest []Item

// Item is one object of a manifest.
type Item struct {
	actions.Ref
	JSON json.RawMessage
}

// Bare returns an object that is nothing but its name, such as a namespace.
func Bare(ref actions.Ref) Item { return NewItem(ref, map[string]any{}) }

// NewItem returns an object with the given top-level fields, which must be
// values that JSON can encode. It adds the kind and the name to them.
func NewItem(ref actions.Ref, fields map[string]any) Item {
	metadata := map[string]string{"name": ref.Name}
	if ref.Namespace != "" {
		metadata["namespace"] = ref.Namespace
	}
	fields["apiVersion"], fields["kind"], fields["metadata"] = ref.Kind.APIVersion(), ref.Kind.Name(), metadata
	encoded, _ := json.Marshal(fields) // the API refuses the empty result of a failure
	return Item{ref, encoded}
}

// Read parses a file. Its errors name the file.
func Read(fsys actions.FS, name string) (Manifest, error) {
	content, err := files.Read(fsys, name, ManifestLimit)
	if err != nil {
		return nil, err
	}
	m, err := files.Decode(fsys, content, Parse)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return slices.Clone(m), nil
}

// Parse reads YAML documents as kubectl does. It leaves out null fields, which
// server-side apply would refuse and a merge patch would take for removals.
func Parse(content []byte) (Manifest, error) {
	if len(content) > ManifestLimit {
		return nil, fmt.Errorf("%w of %d bytes", files.ErrTooLarge, ManifestLimit)
	}
	if !utf8.Valid(content) || bytes.IndexByte(content, 0) >= 0 {
		return nil, errors.New("not text in UTF-8")
	}
	// The decoder finds the end of a document only after a line feed.
	text := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(content))
	decoder := yaml.NewYAMLToJSONDecoder(strings.NewReader(text))
	var m Manifest
	for {
		var document json.RawMessage
		err := decoder.Decode(&document)
		if errors.Is(err, io.EOF) {
			break
		}
		if err == nil && len(document) == 0 {
			continue
		}
		var item Item
		if err == nil {
			item, err = parseItem(document)
		}
		if err != nil {
			return nil, fmt.Errorf("object %d: %w", len(m)+1, err)
		}
		m = append(m, item)
	}
	if len(m) == 0 {
		return nil, errors.New("holds no object")
	}
	return m, nil
}

func parseItem(document json.RawMessage) (Item, error) {
	var head struct {
		APIVersion, Kind string
		Metadata         struct{ Name, Namespace string }
	}
	if err := json.Unmarshal(document, &head); err != nil || head.APIVersion == "" || head.Kind == "" || head.Metadata.Name == "" {
		return Item{}, errors.New("needs apiVersion, kind and metadata.name, each a string")
	}
	ref := actions.Ref{Kind: actions.Kind(head.APIVersion + "/" + head.Kind), Namespace: head.Metadata.Namespace, Name: head.Metadata.Name}
	return Item{ref, document}.edit(func(fields map[string]any) { dropNulls(fields) })
}

// With returns the item with a string at a path, which it makes if need be.
func (i Item) With(value string, path ...string) (Item, error) {
	return i.edit(func(fields map[string]any) {
		for _, key := range path[:len(path)-1] {
			inner, ok := fields[key].(map[string]any)
			if !ok {
				inner = map[string]any{}
				fields[key] = inner
			}
			fields = inner
		}
		fields[path[len(path)-1]] = value
	})
}

func (i Item) edit(change func(fields map[string]any)) (Item, error) {
	var fields map[string]any
	decoder := json.NewDecoder(bytes.NewReader(i.JSON))
	decoder.UseNumber()
	if err := decoder.Decode(&fields); err != nil {
		return i, err
	}
	change(fields)
	encoded, err := json.Marshal(fields)
	return Item{i.Ref, encoded}, err
}

func dropNulls(value any) {
	switch value := value.(type) {
	case []any:
		for _, element := range value {
			dropNulls(element)
		}
	case map[string]any:
		for key, field := range value {
			if field == nil {
				delete(value, key)
			}
			dropNulls(field)
		}
	}
}

// Merged returns the item with the fields of a JSON object merged into its own.
// A list replaces the one that is there.
func (i Item) Merged(patch json.RawMessage) (Item, error) {
	var other map[string]any
	if _, err := (Item{JSON: patch}).edit(func(fields map[string]any) { other = fields }); err != nil {
		return i, err
	}
	return i.edit(func(fields map[string]any) { merge(fields, other) })
}

func merge(into, from map[string]any) {
	for key, value := range from {
		old, wasObject := into[key].(map[string]any)
		if inner, isObject := value.(map[string]any); wasObject && isObject {
			merge(old, inner)
		} else {
			into[key] = value
		}
	}
}

// Delete starts deleting the objects, last first.
func (m Manifest) Delete(ctx context.Context, api actions.Kubernetes) error {
	refs := m.Refs()
	slices.Reverse(refs)
	return Delete(ctx, api, refs...)
}

// Refs returns the references to the objects of the given kinds, or to all if
// no kind is given.
func (m Manifest) Refs(kinds ...actions.Kind) []actions.Ref {
	var refs []actions.Ref
	for _, item := range m {
		if len(kinds) == 0 || slices.Contains(kinds, item.Kind) {
			refs = append(refs, item.Ref)
		}
	}
	return refs
}
