package k3s

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/nodefsm/nodefsm/runner/sim/model/machine"
)

const usualConfig = "/etc/rancher/k3s/config.yaml"

// Config is the configuration files, merged. A scalar is a list of one.
type Config map[string][]string

// Get returns the last value of a key, or "".
func (c Config) Get(key string) string {
	if values := c[key]; len(values) > 0 {
		return values[len(values)-1]
	}
	return ""
}

// Disables reports whether a packaged component is disabled.
func (c Config) Disables(name string) bool {
	return slices.Contains(strings.Split(strings.Join(c["disable"], ","), ","), name)
}

// critical is a setting that a joining server compares with the cluster's.
type critical struct{ field, standard string }

// criticalSettings lacks ServiceLB: k3s declares that one critical, but sets and
// sends another field of the same name, and so never finds a difference.
func criticalSettings() map[string]critical {
	return map[string]critical{
		"cluster-cidr": {"ClusterIPRanges", "10.42.0.0/16"}, "service-cidr": {"ServiceIPRanges", "10.43.0.0/16"},
		"cluster-dns": {"ClusterDNSs", "10.43.0.10"}, "cluster-domain": {"ClusterDomain", "cluster.local"},
		"disable-cloud-controller": {"DisableCCM", "false"}, "disable-helm-controller": {"DisableHelmController", "false"},
		"disable-network-policy": {"DisableNPC", "false"}, "embedded-registry": {"EmbeddedRegistry", "false"},
		"secrets-encryption": {"EncryptSecrets", "false"}, "secrets-encryption-provider": {"EncryptProvider", "aescbc"},
		"flannel-backend": {"FlannelBackend", "vxlan"}, "flannel-ipv6-masq": {"FlannelIPv6Masq", "false"},
		"flannel-external-ip": {"FlannelExternalIP", "false"}, "egress-selector-mode": {"EgressSelectorMode", "agent"},
		"supervisor-metrics": {"SupervisorMetrics", "false"},
	}
}

func (c Config) critical(key string) string {
	if value := c.Get(key); value != "" {
		return value
	}
	return criticalSettings()[key].standard
}

// mismatch returns a setting that must be the same on all servers and is not.
func (c Config) mismatch(other Config) string {
	for _, key := range slices.Sorted(maps.Keys(criticalSettings())) {
		if c.Get(key) != other.Get(key) && c.critical(key) != other.critical(key) {
			return key
		}
	}
	return ""
}

// setting is one key of one file. Its key keeps a final "+".
type setting struct {
	key    string
	values []string
}

// readConfig insists on a main file only if that is named.
func (f *Fleet) readConfig(m *machine.Machine, named string) (Config, error) {
	if _, err := m.Stat(named); named != "" && err != nil {
		return nil, err
	}
	configFile := cmp.Or(named, usualConfig)
	files := []string{configFile}
	for _, name := range m.Names(configFile + ".d") {
		name = configFile + ".d/" + name
		info, err := m.Stat(name)
		if ext := strings.ToLower(path.Ext(name)); (ext == ".yaml" || ext == ".yml") && err == nil && !info.IsDir() {
			files = append(files, name)
		}
	}
	config := Config{}
	for _, name := range files {
		text, err := m.Read(name)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		settings, err := f.cache.settings.get(text, parseSettings)
		if err != nil {
			return nil, err
		}
		for _, s := range settings {
			if key, appends := strings.CutSuffix(s.key, "+"); appends {
				config[key] = slices.Concat(config[key], s.values)
			} else {
				config[key] = s.values
			}
		}
	}
	return config, nil
}

// parseSettings goes through nodes because a key may be repeated.
func parseSettings(text string) ([]setting, error) {
	var document yaml.Node
	if err := yaml.Unmarshal([]byte(text), &document); err != nil {
		return nil, err
	}
	if len(document.Content) == 0 || document.Content[0].Tag == "!!null" {
		return nil, nil
	}
	top := document.Content[0]
	if top.Kind != yaml.MappingNode {
		return nil, fmt.Errorf("yaml: unmarshal errors: line %d: cannot unmarshal %s into yaml.MapSlice", top.Line, top.Tag)
	}
	var settings []setting
	for entry := range slices.Chunk(top.Content, 2) {
		s, items := setting{key: entry[0].Value}, entry[1:]
		if entry[1].Kind == yaml.SequenceNode {
			items = entry[1].Content
		}
		for _, item := range items {
			s.values = append(s.values, item.Value)
		}
		settings = append(settings, s)
	}
	return settings, nil
}
