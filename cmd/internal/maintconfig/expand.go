package maintconfig

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// maxDepth is how far variables may nest.
const maxDepth = 8

// maxChain is how many keys at the top of the file may each refer to the next.
const maxChain = 100

var loneVariable = regexp.MustCompile(`^\$\{([^$:}]+)\}$`)

// resolve expands a scalar of the file, and gives it its type.
func (v *value) resolve() (err error) {
	if match := loneVariable.FindStringSubmatch(v.written); match != nil {
		if top, ok := v.topKey(match[1]); ok {
			v.node, v.verbatim, v.broken = top.node, top.verbatim, top.broken
			return nil
		}
	}
	variables := false
	v.verbatim, err = expand(v.written, func(name string) string {
		variables = true
		return v.variable(name)
	})
	switch {
	case err != nil:
	case variables:
		v.node = typeExpanded(v.verbatim)
	case v.verbatim != v.written:
		v.node = scalarNode(textTag, v.verbatim)
	default:
		v.node, err = typeAsYAML(v.node)
	}
	return err
}

// topKey returns the value of a key at the top of the file, unless that is what asks.
func (r *reader) topKey(name string) (value, bool) {
	if r.top == nil || r.top.fields[name] == nil || slices.Contains(r.following, name) || len(r.following) > maxChain {
		return value{}, false
	}
	r.following = append(r.following, name)
	defer func() { r.following = r.following[:len(r.following)-1] }()
	return r.top.get(name), true
}

// variable looks a name up at the top of the file, and then in the environment.
func (r *reader) variable(name string) string {
	top, ok := r.topKey(name)
	if !ok {
		return r.Getenv(name)
	}
	if text := top.scalar(); r.spend(len(text) / 64) {
		return text
	}
	return ""
}

// expand replaces ${VAR}, ${VAR:default}, ${VAR:+ifset}, ${VAR:?message}, $$ and $}.
// An empty variable counts as unset, and a variable's value is never expanded.
func expand(text string, lookup func(string) string) (string, error) {
	var out strings.Builder
	for {
		before, after, found := strings.Cut(text, "$")
		out.WriteString(before)
		switch {
		case !found:
			return out.String(), nil
		case strings.HasPrefix(after, "}"):
			text = after
		case !strings.HasPrefix(after, "{"):
			out.WriteByte('$')
			text = strings.TrimPrefix(after, "$")
		default:
			name, word, rest, err := cutVariable(after[1:])
			if err != nil {
				return "", err
			}
			replacement, err := substitute(name, word, lookup)
			if err != nil {
				return "", err
			}
			out.WriteString(replacement)
			text = rest
		}
	}
}

// cutVariable splits what follows a ${. The word begins with its colon.
func cutVariable(text string) (name, word, rest string, err error) {
	depth, nameEnd := 1, len(text)
	for i := 0; i < len(text); i++ {
		switch {
		case strings.HasPrefix(text[i:], "$$"), strings.HasPrefix(text[i:], "$}"):
			i++
		case strings.HasPrefix(text[i:], "${"):
			if depth++; depth > maxDepth {
				return "", "", "", fmt.Errorf("variables nest more than %d deep", maxDepth)
			}
		case text[i] == ':' && depth == 1:
			nameEnd = min(nameEnd, i)
		case text[i] == '}':
			if depth--; depth == 0 {
				nameEnd = min(nameEnd, i)
				return text[:nameEnd], text[nameEnd:i], text[i+1:], nil
			}
		}
	}
	return "", "", "", errors.New("${ has no closing brace; write $$ for a dollar sign")
}

func substitute(name, word string, lookup func(string) string) (string, error) {
	name, err := expand(name, lookup)
	set := lookup(name)
	switch {
	case strings.HasPrefix(word, ":+") && set == "":
		return "", nil
	case strings.HasPrefix(word, ":+"):
		return expand(word[2:], lookup)
	case set != "":
		return set, nil
	case word != "" && !strings.HasPrefix(word, ":?"):
		return expand(word[1:], lookup)
	default:
		return "", cmp.Or(err, fmt.Errorf("environment variable %s: %s", name, cmp.Or(strings.TrimPrefix(word, ":?"), "not set, or empty")))
	}
}
