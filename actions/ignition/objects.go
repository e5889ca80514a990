package ignition

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"maps"
	"slices"
	"strings"
)

const (
	secret    = "Secret"
	configMap = "ConfigMap"
)

// Object is a Secret or a ConfigMap, with its values as a manifest has them.
type Object struct {
	// Kind is "Secret" or "ConfigMap".
	Kind      string `json:"-"`
	Reference `json:"-"`
	// Data is base64 in a Secret, and plain text in a ConfigMap.
	Data       map[string]string `json:"data"`
	StringData map[string]string `json:"stringData"`
	BinaryData map[string]string `json:"binaryData"`

	// fault is why the manifest could not be read. It matters only if the object is used.
	fault error
}

// Reference names one of a Spec's Objects. The zero value names none.
type Reference struct {
	Name      string `json:"name"`
	Namespace string `json:"namespace"`
}

// KeyReference names one value of an Object.
type KeyReference struct {
	Reference
	Key string `json:"key"`
}

// names reports whether r points at other. A namespace that is left out fits any.
func (r Reference) names(other Reference) bool {
	return r.Name == other.Name && (r.Namespace == "" || other.Namespace == "" || r.Namespace == other.Namespace)
}

func (s Spec) matching(kind string, ref Reference) (found []Object) {
	ref.Namespace = cmp.Or(ref.Namespace, s.Namespace)
	for _, o := range s.Objects {
		if o.Kind == kind && ref.names(o.Reference) {
			found = append(found, o)
		}
	}
	return found
}

// source is the Object that a field refers to. That it is missing becomes the
// draft's error only once a value is needed.
type source struct {
	Object
	d     *draft
	field string
}

func (d *draft) object(field, kind string, ref Reference) source {
	s := source{Object{Kind: kind, Reference: ref}, d, field}
	switch found := d.Spec.matching(kind, ref); {
	case !s.named():
	case len(found) == 1:
		s.Object = found[0]
	case len(found) > 1:
		s.fault = fmt.Errorf("%s %q is in the input %d times", kind, ref.Name, len(found))
	default:
		name := strings.TrimPrefix(cmp.Or(ref.Namespace, d.Spec.Namespace)+"/"+ref.Name, "/")
		s.fault = fmt.Errorf("%s %q is not in the input; add its manifest", kind, name)
	}
	return s
}

func (s source) named() bool { return s.Reference != Reference{} }

func (s source) has(key string) bool {
	_, _, ok := s.lookup(key)
	return ok
}

func (s source) lookup(key string) (value string, encoded, ok bool) {
	if value, ok = s.StringData[key]; ok {
		return value, false, true
	}
	if value, ok = s.BinaryData[key]; ok {
		return value, true, true
	}
	value, ok = s.Data[key]
	return value, s.Kind == secret, ok
}

func (s source) usable() bool {
	if s.fault != nil {
		s.d.failf("%s: %w", s.field, s.fault)
	}
	return s.fault == nil
}

func (s source) keys() (keys []string) {
	if !s.usable() {
		return nil
	}
	for _, values := range []map[string]string{s.Data, s.StringData, s.BinaryData} {
		for _, key := range slices.Sorted(maps.Keys(values)) {
			if s.d.want(s.field+": key", key, `\.?[\w-][\w.-]*`, "a file name of letters, digits and ._-") {
				keys = append(keys, key)
			}
		}
	}
	return keys
}

// need returns a value, or fails the draft.
func (s source) need(key string) string {
	if !s.usable() {
		return ""
	}
	at := fmt.Sprintf("%s (its %s's %s)", s.field, s.Kind, key)
	value, encoded, ok := s.lookup(key)
	switch {
	case !ok:
		s.d.failf("%s: %s %q has no key %s", s.field, s.Kind, s.Name, key)
	case value == "" && s.Kind == secret:
		s.d.failf("%s: is empty", at)
	case encoded:
		return s.d.fromBase64(at, value)
	}
	s.d.scan(at, value)
	return value
}

func (d *draft) fromBase64(field, text string) string {
	if !d.filled(field, text) {
		return ""
	}
	decoded, err := base64.StdEncoding.DecodeString(strings.Join(strings.Fields(text), ""))
	if err != nil {
		d.failf("%s: %w", field, err)
	}
	return string(decoded)
}

// setFrom sets key to a value of s, unless the user's config file has the key.
func (d *draft) setFrom(key string, s source, dataKey string) {
	if s.named() && !d.overruled(key, s) {
		d.setSecret(key, s.need(dataKey))
	}
}

// attach writes a value of s as a file beside config.yaml, and points key at it.
func (d *draft) attach(key, name string, mode int, s source, dataKey string) {
	if path := rke2Dir + name; s.named() && (d.own.text(key) == path || !d.overruled(key, s)) {
		d.set(key, path)
		d.derive(path, mode, func() string { return s.need(dataKey) })
	}
}

func (d *draft) overruled(key string, s source) bool {
	if d.own.has(key) {
		d.warnf("%s: not used for %s, which the RKE2 config file sets", s.field, key)
	}
	return d.own.has(key)
}
