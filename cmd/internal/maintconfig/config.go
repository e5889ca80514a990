// Package maintconfig reads nodemaint's config file, whose format is that of
// sapcc/maintenance-controller. It depends on nothing of Kubernetes, so that
// fsmdump can draw the profiles.
package maintconfig

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"reflect"
	"slices"
	"strings"
	"time"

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
	// Notifiers lists the names of the notifiers.
	Notifiers []string
	// Faults tells, with file and line, why some instances cannot be used. The
	// profiles that name them are held, and the others work.
	Faults []string
	// Warnings tells likewise of what is allowed but likely a mistake.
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

// Loader reads config files.
type Loader struct {
	// Getenv returns the value of a variable, or nothing.
	Getenv func(string) string
	// Fields is the type that the templates of messages will be run on. If it is
	// nil, they may name any field.
	Fields reflect.Type
}

// Load reads a file.
func (l Loader) Load(path string) (*Config, error) {
	text, err := ReadFile(path)
	if err != nil {
		return nil, err
	}
	return l.Parse(path, text)
}

// Parse reads the text of a file. Its error has a line for each mistake, which
// starts with "file:line:".
func (l Loader) Parse(file string, text []byte) (*Config, error) {
	return (&reader{Loader: l, file: file}).config(text)
}

// Tables returns the tables of a file's profiles, in order of name. It skips the
// instances' options, and so needs none of the secrets in them.
func Tables(path string) ([]*fsm.Table, error) {
	text, err := ReadFile(path)
	if err != nil {
		return nil, err
	}
	config, err := (&reader{Loader: Loader{Getenv: os.Getenv}, file: path, skipOptions: true}).config(text)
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
		r.top = root.mapping()
		c.read(r.top)
	}
	if r.values > maxValues {
		return nil, fmt.Errorf("%s: more than %d values, with aliases and variables expanded", r.file, maxValues)
	}
	if len(r.errors) > 0 {
		return nil, errors.New(strings.Join(r.lines(r.errors, r.faults), "\n"))
	}
	for _, m := range r.mappings {
		m.warnOfUnknownKeys()
	}
	c.Faults, c.Warnings = r.lines(r.faults), r.lines(r.warnings)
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
	if c.Requeue = requeue.duration(time.Minute); c.Requeue <= 0 && len(root.errors) == before {
		requeue.fail("it must be above zero")
	}
	c.LabelFilter = each(root.get("dashboard").mapping().get("labelFilter"), value.text)
	in := readInstances(root.get("instances").mapping())
	c.Notifiers = slices.Sorted(maps.Keys(in.notifiers.byName))
	c.Profiles = register(root.get("profiles"), in.profile).byName
}
