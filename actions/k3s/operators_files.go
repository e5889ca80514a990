package k3s

import (
	"cmp"
	"errors"
	"path"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/internal/input"
)

// RegistriesFile is where k3s looks for its mirrors and their credentials.
const RegistriesFile = "/etc/rancher/k3s/registries.yaml"

// registriesKey holds all of that file within an override. k3s is never given it.
const registriesKey = "nodefsm-registries"

// decided lists the settings that say what a node is. The steps set those themselves, so an
// operator's only tell what the node was before, see [Steps.OperatorsSettings].
func decided() []string {
	return []string{"server", "token", "token-file", "cluster-init", "cluster-reset", "cluster-reset-restore-path", "node-name", "log"}
}

// entry is one key of a file of k3s's configuration, with its value.
type entry [2]*yaml.Node

func (e entry) key() string { return strings.TrimSuffix(e[0].Value, "+") }

// unsupported reports whether it moves or removes something that the steps rely on.
func (e entry) unsupported() bool {
	switch value := e[1].Value; e.key() {
	case "data-dir":
		return path.Clean(value) != DataDir
	case "https-listen-port":
		return value != strconv.Itoa(apiPort)
	case "datastore-endpoint", "container-runtime-endpoint":
		return value != ""
	case "with-node-id", "docker", "rootless", "disable-agent", "disable-etcd", "disable-apiserver":
		return isTrue(value)
	}
	return false
}

// operatorsEntries returns those of k3s's usual files in the order in which k3s reads them,
// and then those of [Layout.Override], or of the content that it is planned to get.
func (s *Steps) operatorsEntries(planned []byte) (entries []entry, err error) {
	names, err := s.configFiles(ConfigFile)
	if err != nil {
		return nil, err
	}
	for _, name := range append(names, s.Layout.Override) {
		content, err := s.readConfig(name)
		if planned != nil && name == s.Layout.Override {
			content = planned
		} else if files.IgnoreMissing(err) != nil {
			return nil, err
		}
		for pair := range slices.Chunk(rootOf(content).Content, 2) {
			e := entry{plain(pair[0], 0), plain(pair[1], 1)}
			if e.unsupported() {
				return nil, input.Remediable(s.Terms.fill(overrideInvalid), name, "not applied: line %d: the runner cannot look after a k3s with %s", pair[0].Line, e.key())
			}
			entries = append(entries, e)
		}
	}
	return entries, nil
}

// operatorsOverride makes one override of all the operator's files. Comments, layout and line
// ends are no part of it, so a change to those alone restarts nothing.
func (s *Steps) operatorsOverride() ([]byte, error) {
	entries, err := s.operatorsEntries(nil)
	if err != nil {
		return nil, err
	}
	all, source := &yaml.Node{Kind: yaml.MappingNode}, RegistriesFile
	for _, e := range entries {
		if e.key() == "private-registry" {
			source = e[1].Value
		} else if !slices.Contains(decided(), e.key()) {
			all.Content = append(all.Content, e[:]...)
		}
	}
	registries, err := s.readConfig(source)
	if files.IgnoreMissing(err) != nil {
		return nil, err
	}
	if root := rootOf(registries); len(root.Content) > 0 {
		all.Content = append(all.Content, &yaml.Node{Kind: yaml.ScalarNode, Value: registriesKey}, plain(root, deepestRegistry))
	}
	if len(all.Content) == 0 {
		return nil, nil
	}
	return yaml.Marshal(all)
}

// deepestRegistry is how deep the values of [RegistriesFile] lie.
const deepestRegistry = 4

// plain copies a value down to some depth, without its comments and anchors. The limit ends
// any loop of aliases.
func plain(n *yaml.Node, depth int) *yaml.Node {
	n = cmp.Or(n.Alias, n)
	c := &yaml.Node{Kind: n.Kind, Value: n.Value}
	if n.Kind == yaml.ScalarNode && n.Style != 0 {
		c.Style = yaml.DoubleQuotedStyle
	}
	for _, child := range n.Content {
		if depth > 0 && (n.Kind == yaml.MappingNode || cmp.Or(child.Alias, child).Kind == yaml.ScalarNode) {
			c.Content = append(c.Content, plain(child, depth-1))
		}
	}
	return c
}

// rootOf returns the mapping of a file that [checkOverride] accepts, or an empty one.
func rootOf(content []byte) *yaml.Node {
	var document yaml.Node
	if yaml.Unmarshal(content, &document) != nil || len(document.Content) == 0 {
		return &yaml.Node{Kind: yaml.MappingNode}
	}
	return document.Content[0]
}

// OperatorsSettings returns the value, or the first item, that the operator's files give each setting
// of k3s's. planned, if set, stands for [Layout.Override]. It fails if one of the files cannot be used.
func (s *Steps) OperatorsSettings(planned []byte) (map[string]string, error) {
	entries, err := s.operatorsEntries(planned)
	values := map[string]string{}
	for _, e := range entries {
		values[e.key()] = append(e[1].Content, e[1])[0].Value
	}
	return values, err
}

// SettingInUse returns the first item of a setting in the override that the next start would get.
func (s *Steps) SettingInUse(key string) string {
	override, _ := s.override() // what cannot be read fails the start by itself
	m := merged{}
	m.add(override)
	return append(m[key], "")[0]
}

// withoutRegistries parts an override into the drop-in and the content of [RegistriesFile].
func withoutRegistries(override []byte) (dropIn, registries []byte) {
	before, after, found := strings.Cut("\n"+string(override), "\n"+registriesKey+":\n")
	if !found {
		return override, nil
	}
	return []byte(before + "\n")[1:], []byte(after) // to YAML, it does not matter that all of it is indented
}

// writeOwnConfig writes the files beside the drop-ins of a [Layout.Config].
func (s *Steps) writeOwnConfig(registries []byte) error {
	copied := path.Join(path.Dir(s.Layout.Config), path.Base(RegistriesFile))
	return errors.Join(
		files.Update(s.FS, copied, registries, 0o600),
		files.Update(s.FS, s.Layout.Config, settings{Registries: copied}.encode(), 0o600))
}
