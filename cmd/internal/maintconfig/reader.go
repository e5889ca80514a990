package maintconfig

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// maxValues bounds the work that aliases and variables can multiply a small file into.
const maxValues = 100_000

// reader collects what is wrong with one file, so that all of it is told at once.
type reader struct {
	Loader
	file   string
	source []string // the file's lines
	// skipOptions leaves the options of instances unread.
	skipOptions bool

	// top holds the keys that a variable can name, and following those being looked up.
	top       *mapping
	following []string

	// An error spoils the file, and a fault only the instance that has it.
	errors, faults, warnings []remark
	mappings                 []*mapping
	values                   int
}

type remark struct {
	line int
	text string
}

func (r *reader) lines(remarks ...[]remark) []string {
	all := slices.Concat(remarks...)
	slices.SortStableFunc(all, func(a, b remark) int { return cmp.Compare(a.line, b.line) })
	var lines []string
	for _, m := range all {
		lines = append(lines, fmt.Sprintf("%s:%d: %s", r.file, m.line, m.text))
	}
	return slices.Compact(lines)
}

// spend counts work, and reports whether the file may cause that much.
func (r *reader) spend(values int) bool {
	r.values += values
	return r.values <= maxValues
}

// document returns the file's one YAML document. Empty ones do not count.
func (r *reader) document(text []byte) value {
	root := value{reader: r, name: "the file", line: 1}
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); err != nil {
			if !errors.Is(err, io.EOF) {
				r.yamlError(err)
			}
			return root
		}
		switch next := r.at(root.name, document.Content[0]); {
		case next.node == nil:
		case root.node == nil:
			root = next
		default:
			next.fail("a second YAML document starts here; want one")
			return root
		}
	}
}

var (
	yamlLine      = regexp.MustCompile(`line (\d+): (.*)`)
	unknownAnchor = regexp.MustCompile(`unknown anchor '(.*)'`)
)

func (r *reader) yamlError(err error) {
	m := remark{line: 1, text: err.Error()}
	if match := yamlLine.FindStringSubmatch(m.text); match != nil {
		m.line, _ = strconv.Atoi(match[1])
		m.text = match[2]
	} else if match := unknownAnchor.FindStringSubmatch(m.text); match != nil { // which may be a password
		m.line += max(0, slices.IndexFunc(r.source, func(line string) bool { return strings.Contains(line, "*"+match[1]) }))
		m.text = "YAML takes a leading * for an alias, and there is no such anchor; if it is text, put it in quotes"
	}
	r.errors = append(r.errors, m)
}

// tagged reports whether a node starts with an unquoted !. Only the source can
// tell, since YAML reads "! ready" as "ready" and keeps no trace of it.
func (r *reader) tagged(node *yaml.Node) bool {
	if node == nil || node.Line < 1 || node.Line > len(r.source) {
		return false
	}
	line := []rune(r.source[node.Line-1])
	return node.Column <= len(line) && line[node.Column-1] == '!'
}
