// Package config reads noderunner's optional YAML file.
package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/runner/node"
)

const (
	// DefaultFile is read, if it exists, when no other is named.
	DefaultFile = actions.SettingsFile

	sizeLimit = 64 << 10
)

// Config is what the file can say. A new section is a field here, its default in
// [Default], and a call in [Config.check].
type Config struct {
	// Profile names the kind of node that the file is for.
	Profile          string `yaml:"profile,omitempty"`
	actions.Settings `yaml:",inline"`
	// Deadlines replace those of the named states.
	Deadlines map[fsm.State]time.Duration `yaml:"deadlines"`
	Metrics   Metrics                     `yaml:"metrics"`
	// Events says whether transitions and failures are posted as Kubernetes Events.
	Events bool `yaml:"events"`
}

// Metrics says where /metrics, /healthz and /readyz are served.
type Metrics struct {
	// Address is a host and port. Empty means nowhere.
	Address string `yaml:"address"`
}

// Default is what holds where the file says nothing.
func Default(about node.About) Config { return Config{Settings: about.Settings(), Events: true} }

// ProfileOf returns the profile that a file names, or "". [Read] says what is wrong with a file.
func ProfileOf(r io.Reader) string {
	var c struct{ Profile string }
	_ = yaml.NewDecoder(io.LimitReader(r, sizeLimit)).Decode(&c)
	return c.Profile
}

// Options returns the node's part of the configuration.
func (c Config) Options() node.Options {
	return node.Options{Settings: &c.Settings, Deadlines: c.Deadlines}
}

// Write prints the configuration as a file that [Read] accepts.
func (c Config) Write(w io.Writer) error {
	encoder := yaml.NewEncoder(w)
	encoder.SetIndent(2)
	return errors.Join(encoder.Encode(c), encoder.Close())
}

// Read reads the configuration of a kind of node. Its error
// has a line for each mistake, which starts with "name:line:".
func Read(name string, r io.Reader, kind *node.Kind) (Config, error) {
	text, err := io.ReadAll(io.LimitReader(r, sizeLimit+1))
	if err != nil {
		return Config{}, fmt.Errorf("%s: %w", name, err)
	}
	if len(text) > sizeLimit {
		return Config{}, fmt.Errorf("%s: larger than the limit of %d KiB", name, sizeLimit>>10)
	}
	c, f := Default(kind.About), &file{}
	if f.decode(text, &c) {
		c.check(f, kind)
	}
	if len(f.mistakes) == 0 {
		return c, nil
	}
	slices.SortStableFunc(f.mistakes, func(a, b mistake) int { return a.line - b.line })
	var errs []error
	for _, m := range f.mistakes {
		errs = append(errs, fmt.Errorf("%s:%d: %s", name, m.line, m.text))
	}
	return Config{}, errors.Join(errs...)
}

// file collects what is wrong with a file, so that all of it is told at once.
type file struct {
	root     *yaml.Node
	mistakes []mistake
}

type mistake struct {
	line int
	text string
}

// decode fills c from the file's one document, and reports whether that worked.
// Only a decoder refuses unknown keys, and only a tree knows lines, so it takes both.
func (f *file) decode(text []byte, c *Config) bool {
	trees, values := yaml.NewDecoder(bytes.NewReader(text)), yaml.NewDecoder(bytes.NewReader(text))
	values.KnownFields(true)
	for {
		var document yaml.Node
		if err := trees.Decode(&document); err != nil {
			f.yamlError(err)
			return len(f.mistakes) == 0
		}
		switch top := document.Content[0]; {
		case top.Tag == "!!null":
		case f.root != nil:
			f.mistakes = append(f.mistakes, mistake{top.Line, "a second YAML document starts here; want one"})
			return false
		default:
			f.root = top
		}
		f.yamlError(values.Decode(c))
	}
}

var (
	yamlLine     = regexp.MustCompile(`(?s)^(?:yaml: )?line (\d+): (.*)`)
	unknownField = regexp.MustCompile(`(?s)^field (.*) not found in type \S+$`)
	wrongType    = regexp.MustCompile(`(?s)^cannot unmarshal .* into (\S+)$`)
)

// yamlError notes the library's error in the file's terms rather than Go's.
func (f *file) yamlError(err error) {
	if err == nil || errors.Is(err, io.EOF) {
		return
	}
	messages := []string{err.Error()}
	if several, ok := errors.AsType[*yaml.TypeError](err); ok {
		messages = several.Errors
	}
	for _, text := range messages {
		m := mistake{1, strings.TrimPrefix(text, "yaml: ")}
		if match := yamlLine.FindStringSubmatch(text); match != nil {
			m.line, _ = strconv.Atoi(match[1])
			m.text = match[2]
		}
		if match := unknownField.FindStringSubmatch(m.text); match != nil {
			m.text = fmt.Sprintf("unknown key %.60q; `noderunner config` prints the known ones", match[1])
		} else if match := wrongType.FindStringSubmatch(m.text); match != nil {
			m.text = "want " + describe(match[1])
		} else if strings.HasSuffix(m.text, "cannot start any token") {
			m.text += ", such as a tab where YAML wants spaces"
		}
		f.mistakes = append(f.mistakes, m)
	}
}

func describe(goType string) string {
	switch {
	case goType == "bool":
		return "true or false"
	case goType == "int":
		return "a whole number, without quotes"
	case goType == "time.Duration":
		return "a duration with its unit, such as 90s or 5m"
	case goType == "string", goType == "fsm.State", goType == "actions.LinuxRole":
		return "a single value"
	case strings.HasPrefix(goType, "[]"):
		return "a list, with a - before each item"
	}
	return "keys and values"
}

// fail notes a mistake in the value at a path of keys and list indexes, such as
// "urls.k3s" or "mirrors.0".
func (f *file) fail(path, format string, args ...any) {
	_, line := f.find(path)
	f.mistakes = append(f.mistakes, mistake{line, path + ": " + fmt.Sprintf(format, args...)})
}

// find returns the value at a path, or nil, and the line nearest to it.
func (f *file) find(path string) (at *yaml.Node, line int) {
	at, line = f.root, 1
	for step := range strings.SplitSeq(path, ".") {
		if at == nil {
			break
		}
		if at = child(at, step); at != nil {
			line = at.Line
		}
	}
	return at, line
}

func child(parent *yaml.Node, step string) *yaml.Node {
	for i, item := range parent.Content {
		switch {
		case parent.Kind == yaml.SequenceNode && strconv.Itoa(i) == step:
			return item
		case parent.Kind == yaml.MappingNode && i%2 == 0 && item.Value == step:
			return parent.Content[i+1]
		}
	}
	return nil
}
