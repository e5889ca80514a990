package kubeenv

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/nodefsm/nodefsm/actions/internal/yamlmap"
)

// Encryption says how the API server encrypts what it stores. The zero value is not at all.
type Encryption struct {
	// Config is an EncryptionConfiguration, and Keys are those in it.
	Config []byte   `json:"-"`
	Keys   []string `json:"-"`
	// Lenient is Config with identity as each entry's last provider, or nil if each has it already.
	Lenient []byte `json:"-"`
	// Resources are those of which new writes are encrypted.
	Resources []string
	// SocketDirs hold the sockets of KMS plugins.
	SocketDirs []string `json:",omitempty"`
}

const encryptionKey = "ENCRYPTION_PROVIDER_CONFIG"

// resourceName matches a wildcard, a stored resource of the core group, or any of another group. The
// API server takes a name that it does not know, and says nothing.
var resourceName = regexp.MustCompile(`^(\*\.\*?|` +
	`(configmaps|endpoints|events|limitranges|namespaces|nodes|persistentvolumeclaims|persistentvolumes|pods|podtemplates|` +
	`replicationcontrollers|resourcequotas|secrets|serviceaccounts|services)\.?|` +
	`(\*|[a-z0-9-]+)\.(apps|autoscaling|batch|policy|[a-z0-9-]+(\.[a-z0-9-]+)+))$`)

type encryptionConfig struct {
	APIVersion, Kind string
	Resources        []struct {
		Resources []string
		Providers []map[string]provider
	}
}

type provider struct {
	Keys     []struct{ Name, Secret string }
	Endpoint string
}

func (v *values) encryption() (e Encryption) {
	encoded := strings.Join(strings.Fields(v.get(encryptionKey)), "")
	// These only say where the scripts put the configuration and the plugin's socket.
	for _, key := range []string{"CLOUD_KMS_INTEGRATION", "ENCRYPTION_PROVIDER_CONFIG_PATH"} {
		if value := v.get(key); encoded == "" && value != "" && value != "false" {
			v.problem(key, "nothing is encrypted unless %s is set", encryptionKey)
		}
	}
	if encoded == "" {
		return Encryption{}
	}
	text, err := base64.StdEncoding.DecodeString(encoded)
	if err == nil {
		_, err = yamlmap.Parse(text, Limit)
	}
	// The decoders' own errors could quote a key.
	var config encryptionConfig
	if err != nil || yaml.Unmarshal(text, &config) != nil || config.Kind != "EncryptionConfiguration" || config.APIVersion != "apiserver.config.k8s.io/v1" {
		v.problem(encryptionKey, "not the base64 of an EncryptionConfiguration of apiserver.config.k8s.io/v1")
		return Encryption{}
	}
	if err := e.add(config); err != nil {
		v.problem(encryptionKey, "%v", err)
		return Encryption{}
	}
	for i, resource := range e.Resources {
		if !resourceName.MatchString(resource) {
			v.problem(encryptionKey, "%.80q names no resource, so nothing would be encrypted for it; write it like secrets or deployments.apps", resource)
		} else if resource != "*." {
			e.Resources[i] = strings.TrimSuffix(resource, ".")
		}
	}
	if len(e.Resources) == 0 {
		v.note(encryptionKey, "its first provider is identity, so new writes are not encrypted")
	}
	e.Config = []byte(strings.TrimRight(string(text), "\r\n") + "\n")
	e.Lenient = lenient(text)
	return e
}

func lenient(text []byte) []byte {
	type fields = map[string]json.RawMessage
	var config struct {
		APIVersion string `json:"apiVersion"`
		Kind       string `json:"kind"`
		Resources  []struct {
			Resources []string `json:"resources"`
			Providers []fields `json:"providers"`
		} `json:"resources"`
	}
	_ = yaml.Unmarshal(text, &config) // it has been read before
	var changed []byte
	for i, entry := range config.Resources {
		if !slices.ContainsFunc(entry.Providers, func(p fields) bool { return p["identity"] != nil }) {
			config.Resources[i].Providers = append(config.Resources[i].Providers, fields{"identity": []byte("{}")})
			changed, _ = yaml.Marshal(config) // its parts have been JSON before
		}
	}
	return changed
}

func (e *Encryption) add(config encryptionConfig) error {
	if len(config.Resources) == 0 {
		return errors.New("it lists no resources")
	}
	for i, entry := range config.Resources {
		if len(entry.Resources) == 0 || len(entry.Providers) == 0 {
			return fmt.Errorf("entry %d needs both resources and providers", i+1)
		}
		for j, one := range entry.Providers {
			if len(one) != 1 {
				return fmt.Errorf("provider %d of entry %d must be of one kind", j+1, i+1)
			}
			for kind, p := range one {
				if err := e.addProvider(kind, p); err != nil {
					return fmt.Errorf("provider %d of entry %d: %w", j+1, i+1, err)
				}
			}
		}
		if _, plain := entry.Providers[0]["identity"]; !plain { // only the first one writes
			e.Resources = append(e.Resources, entry.Resources...)
		}
	}
	return nil
}

func (e *Encryption) addProvider(kind string, p provider) error {
	sizes := []int{16, 24, 32}
	switch kind {
	case "identity":
		return nil
	case "kms":
		socket, isUnix := strings.CutPrefix(p.Endpoint, "unix://")
		if dir := path.Dir(socket); !isUnix || !path.IsAbs(socket) {
			return errors.New("its endpoint is not like unix:///var/run/kmsplugin/socket.sock")
		} else if dir != "/" && !slices.Contains(e.SocketDirs, dir) { // an abstract socket has no directory
			e.SocketDirs = append(e.SocketDirs, dir)
		}
		return nil
	case "secretbox":
		sizes = []int{32}
	case "aescbc", "aesgcm":
	default:
		return errors.New("it is none of aescbc, aesgcm, secretbox, kms and identity")
	}
	if len(p.Keys) == 0 {
		return errors.New("it has no keys")
	}
	for i, key := range p.Keys {
		if secret, err := base64.StdEncoding.DecodeString(key.Secret); err != nil || key.Name == "" || !slices.Contains(sizes, len(secret)) {
			return fmt.Errorf("key %d needs a name, and a secret that is the base64 of %v bytes", i+1, sizes)
		}
		e.Keys = append(e.Keys, key.Secret)
	}
	return nil
}
