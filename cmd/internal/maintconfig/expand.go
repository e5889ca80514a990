package maintconfig

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
)

// expand replaces ${VAR}, ${VAR:default}, ${VAR:+ifset}, ${VAR:?message} and $$.
// An empty variable counts as unset, and a variable's value is never expanded.
func expand(text string, getenv func(string) string) (string, error) {
	var out strings.Builder
	for {
		before, after, found := strings.Cut(text, "$")
		out.WriteString(before)
		if !found {
			return out.String(), nil
		}
		if !strings.HasPrefix(after, "{") {
			out.WriteByte('$')
			text = strings.TrimPrefix(after, "$")
			continue
		}
		end, err := closingBrace(after)
		if err != nil {
			return "", err
		}
		replacement, err := substitute(after[1:end], getenv)
		if err != nil {
			return "", err
		}
		out.WriteString(replacement)
		text = after[end+1:]
	}
}

func closingBrace(text string) (int, error) {
	const maxDepth = 8
	depth := 1
	for i := 1; i < len(text); i++ {
		switch {
		case strings.HasPrefix(text[i:], "$$"):
			i++
		case strings.HasPrefix(text[i:], "${"):
			if depth++; depth > maxDepth {
				return 0, fmt.Errorf("variables nest more than %d deep", maxDepth)
			}
		case text[i] == '}':
			if depth--; depth == 0 {
				return i, nil
			}
		}
	}
	return 0, errors.New("${ has no closing brace; write $$ for a dollar sign")
}

func substitute(reference string, getenv func(string) string) (string, error) {
	name, word, hasWord := strings.Cut(reference, ":")
	set := getenv(name)
	switch {
	case strings.HasPrefix(word, "+") && set == "":
		return "", nil
	case strings.HasPrefix(word, "+"):
		return expand(word[1:], getenv)
	case set != "":
		return set, nil
	case hasWord && !strings.HasPrefix(word, "?"):
		return expand(word, getenv)
	default:
		return "", fmt.Errorf("environment variable %s: %s", name, cmp.Or(strings.TrimPrefix(word, "?"), "not set, or empty"))
	}
}
