// Package maintconfig reads nodemaint's config file, whose format is that of
// sapcc/maintenance-controller. It depends on nothing of Kubernetes, so that
// fsmdump can draw the profiles.
package maintconfig

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/states/maintenance"
)

// maxSize is as much as a ConfigMap holds.
const maxSize = 1 << 20

// Config is a valid file. It is not modified after it has been read.
type Config struct {
	// Requeue is the longest time between two passes over a node.
	Requeue time.Duration
	// LabelFilter lists the node labels that the info endpoint shows.
	LabelFilter []string
	// Profiles holds the file's profiles by name.
	Profiles map[string]*Profile
	// Warnings tells, with file and line, of what is allowed but likely a mistake.
	Warnings []string

	// idle stands in for a default profile that the file does not define.
	idle *Profile
}

// Names lists the file's profiles, in order of name.
func (c *Config) Names() []string { return slices.Sorted(maps.Keys(c.Profiles)) }

// Profile looks a profile up. There always is one called [DefaultProfile].
func (c *Config) Profile(name string) (*Profile, bool) {
	p, ok := c.Profiles[name]
	if !ok && name == DefaultProfile {
		return c.idle, true
	}
	return p, ok
}

// ReadFile returns the text of a config file, unless it is too large.
func ReadFile(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	text, err := io.ReadAll(io.LimitReader(f, maxSize+1))
	if len(text) > maxSize {
		return nil, fmt.Errorf("%s: larger than 1 MiB", path)
	}
	return text, err
}

// Load reads a file, with variables from the environment.
func Load(path string) (*Config, error) {
	text, err := ReadFile(path)
	if err != nil {
		return nil, err
	}
	return Parse(path, text, os.Getenv)
}

// Parse reads the text of a file. Its error has a line for each mistake, which
// starts with "file:line:".
func Parse(file string, text []byte, getenv func(string) string) (*Config, error) {
	return (&reader{file: file, getenv: getenv}).config(text)
}

// Tables returns the tables of a file's profiles, in order of name. It skips the
// instances' options, and so needs none of the secrets in them.
func Tables(path string) ([]*fsm.Table, error) {
	text, err := ReadFile(path)
	if err != nil {
		return nil, err
	}
	config, err := (&reader{file: path, getenv: os.Getenv, skipOptions: true}).config(text)
	if err != nil {
		return nil, err
	}
	if len(config.Profiles) == 0 {
		return nil, fmt.Errorf("%s: there are no profiles", path)
	}
	var tables []*fsm.Table
	for _, name := range config.Names() {
		tables = append(tables, config.Profiles[name].Machine.Table())
	}
	return tables, nil
}

func (r *reader) config(text []byte) (*Config, error) {
	r.source = strings.Split(string(text), "\n")
	c := &Config{}
	if root := r.document(text); len(r.errors) == 0 {
		c.read(root.mapping())
	}
	if r.values > maxValues {
		return nil, fmt.Errorf("%s: more than %d values, with aliases expanded", r.file, maxValues)
	}
	if len(r.errors) > 0 {
		return nil, errors.New(strings.Join(r.lines(r.errors), "\n"))
	}
	for _, m := range r.mappings {
		m.warnOfUnknownKeys()
	}
	c.Warnings = r.lines(r.warnings)
	idle, err := maintenance.Compile(DefaultProfile, nil)
	c.idle = &Profile{Name: DefaultProfile, Machine: idle}
	return c, err
}

func (c *Config) read(root *mapping) {
	if root.broken {
		return
	}
	requeue := root.get("intervals").mapping().need("requeue")
	before := len(root.errors)
	if c.Requeue = requeue.duration(time.Minute); c.Requeue == 0 && len(root.errors) == before {
		requeue.fail("it must be above zero")
	}
	c.LabelFilter = each(root.get("dashboard").mapping().get("labelFilter"), value.text)
	in := readInstances(root.get("instances").mapping())
	c.Profiles = register(root.get("profiles"), func(_ string, m *mapping) *Profile { return in.profile(m) }).byName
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

var yamlLine = regexp.MustCompile(`line (\d+): (.*)`)

func (r *reader) yamlError(err error) {
	m := remark{line: 1, text: err.Error()}
	if match := yamlLine.FindStringSubmatch(m.text); match != nil {
		m.line, _ = strconv.Atoi(match[1])
		m.text = match[2]
	}
	r.errors = append(r.errors, m)
}
