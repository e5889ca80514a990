// Package yamlmap parses YAML that must be one document, a mapping.
package yamlmap

import (
	"bytes"
	"errors"
	"fmt"
	"io"

	"go.yaml.in/yaml/v3"
)

// Parse returns the mapping in text, which has at most limit bytes. Empty
// documents do not count. Errors quote no value.
func Parse(text []byte, limit int) (*yaml.Node, error) {
	if len(text) > limit {
		return nil, fmt.Errorf("larger than the limit of %d bytes", limit)
	}
	var root *yaml.Node
	for documents := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		err := documents.Decode(&document)
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		}
		switch top := document.Content[0]; {
		case top.Tag == "!!null":
		case root != nil:
			return nil, fmt.Errorf("line %d: a second YAML document; give one only", top.Line)
		case top.Kind != yaml.MappingNode:
			return nil, fmt.Errorf("line %d: want a mapping of keys to values", top.Line)
		default:
			root = top
		}
	}
	if root == nil {
		return nil, errors.New("is empty")
	}
	return root, nil
}
