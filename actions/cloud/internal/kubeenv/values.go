package kubeenv

import (
	"cmp"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/google/shlex"
	"go.yaml.in/yaml/v3"

	"github.com/nodefsm/nodefsm/actions/internal/yamlmap"
)

// Limit is the size of the largest attribute, in bytes, as on GCE.
const Limit = 256 << 10

// values holds the scalars of one or more flat mappings, and collects what is
// wrong with those that are read. No problem quotes a value that may be secret.
type values struct {
	text map[string]string
	// folded maps the upper case of each key that is not in upper case to the key.
	folded map[string]string
	// read holds the keys that have been asked for, set or not.
	read map[string]bool
	// problems stop a kube-env. notes tell of what it asks for in vain.
	problems, notes []string
}

func newValues() *values {
	return &values{text: map[string]string{}, folded: map[string]string{}, read: map[string]bool{}}
}

// add reads a mapping. Every scalar is its literal text.
func (v *values) add(document string) error {
	root, err := yamlmap.Parse([]byte(document), Limit)
	if err != nil {
		return err
	}
	name, seen := regexp.MustCompile(`^[A-Za-z_]\w*$`), map[string]bool{}
	for i := 0; i < len(root.Content); i += 2 {
		key, value := root.Content[i], cmp.Or(root.Content[i+1].Alias, root.Content[i+1])
		if !name.MatchString(key.Value) {
			return fmt.Errorf("line %d: a key is made of ASCII letters, digits and _, and followed by a colon and a space", key.Line)
		}
		if value.Kind != yaml.ScalarNode {
			return fmt.Errorf("line %d: %s: want text in quotes, not a list or a mapping", key.Line, key.Value)
		}
		// One document may fill in what another leaves empty.
		if earlier := v.text[key.Value]; earlier != value.Value && (seen[key.Value] || earlier != "" && value.Value != "") {
			return fmt.Errorf("line %d: %s is set again, to another value", key.Line, key.Value)
		}
		v.text[key.Value], seen[key.Value] = cmp.Or(value.Value, v.text[key.Value]), true
		if upper := strings.ToUpper(key.Value); upper != key.Value {
			v.folded[upper] = key.Value
		}
	}
	return nil
}

func (v *values) problem(key, format string, args ...any) {
	v.problems = append(v.problems, key+": "+fmt.Sprintf(format, args...))
}

func (v *values) note(key, format string, args ...any) {
	v.notes = append(v.notes, key+": "+fmt.Sprintf(format, args...))
}

func (v *values) err() error {
	if len(v.problems) == 0 {
		return nil
	}
	return errors.New(strings.Join(slices.Compact(v.problems), "; "))
}

// get returns "" for a key that is not set.
func (v *values) get(key string) string {
	if miscased, found := v.folded[key]; found && !v.read[miscased] {
		v.problem(miscased, "write it as %s", key)
		v.read[miscased] = true
	}
	v.read[key] = true
	return strings.TrimSpace(v.text[key])
}

func (v *values) require(why string, keys ...string) {
	for _, key := range keys {
		if len(v.list(key)) == 0 {
			v.problem(key, "not set, and %s needs it", why)
		}
	}
}

// match returns a value that is empty or fits the pattern.
func (v *values) match(key, pattern, want string) string {
	value := v.get(key)
	if value != "" && !regexp.MustCompile(`^(?:`+pattern+`)$`).MatchString(value) {
		v.problem(key, "%.80q is not %s", value, want)
		return ""
	}
	return value
}

func (v *values) oneOf(key string, choices ...string) string {
	last := len(choices) - 1
	return v.match(key, strings.Join(choices, "|"), strings.Join(choices[:last], ", ")+" or "+choices[last])
}

func (v *values) number(key string) string { return v.match(key, `\d{1,18}`, "a number") }

func (v *values) duration(key string) string {
	return v.match(key, `(\d+(\.\d+)?(ms|s|m|h))+`, "a duration like 5s")
}

// flag refuses the likes of "True" and "yes", which would have to count as false.
func (v *values) flag(key string) bool { return v.oneOf(key, "true", "false") == "true" }

// list splits at commas, and drops spaces around the items.
func (v *values) list(key string) (items []string) {
	for item := range strings.SplitSeq(v.get(key), ",") {
		if item = strings.TrimSpace(item); item != "" {
			items = append(items, item)
		}
	}
	return items
}

// words splits as a shell does, and expands nothing.
func (v *values) words(keys ...string) (all []string) {
	for _, key := range keys {
		text := v.get(key)
		if strings.ContainsFunc(text, func(r rune) bool { return r > unicode.MaxASCII && unicode.IsSpace(r) }) {
			v.problem(key, "has a no-break or other special space, which does not separate arguments")
		}
		words, err := shlex.Split(text)
		if err != nil {
			v.problem(key, "%v", err)
		}
		all = append(all, words...)
	}
	return all
}

func (v *values) token(key string) string {
	token := v.get(key)
	if strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r >= unicode.MaxASCII }) {
		v.problem(key, "a token is printable ASCII without spaces")
	}
	return token
}

// pem returns the PEM of which the value is the base64, ending in a newline.
func (v *values) pem(key string) []byte {
	value := strings.Join(strings.Fields(v.get(key)), "")
	if value == "" {
		return nil
	}
	decoded, err := base64.StdEncoding.DecodeString(value)
	if block, _ := pem.Decode(decoded); err != nil || block == nil {
		v.problem(key, "not the base64 of a PEM file")
		return nil
	}
	return []byte(strings.TrimSpace(string(decoded)) + "\n")
}
