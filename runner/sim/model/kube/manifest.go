package kube

import (
	"encoding/json"
	"errors"
	"io"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/nodefsm/nodefsm/actions"
)

// Parse returns the objects of a manifest.
func Parse(manifest string) ([]*Object, error) {
	var objects []*Object
	for decoder := yaml.NewDecoder(strings.NewReader(manifest)); ; {
		var doc Doc
		if err := decoder.Decode(&doc); errors.Is(err, io.EOF) {
			return objects, nil
		} else if err != nil {
			return nil, err
		}
		if doc == nil {
			continue
		}
		// A round trip gives numbers the type that they have in JSON.
		o := &Object{}
		encoded, err := json.Marshal(doc)
		if err == nil {
			err = json.Unmarshal(encoded, &o.Doc)
		}
		if err != nil {
			return nil, err
		}
		o.Kind = actions.Kind(Field[string](o, "apiVersion") + "/" + Field[string](o, "kind"))
		o.Namespace, o.Name = Field[string](o, "metadata", "namespace"), Field[string](o, "metadata", "name")
		if o.Name == "" {
			return nil, errors.New("an object has no name")
		}
		objects = append(objects, o)
	}
}
