package k3s

import (
	"cmp"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// config holds each setting's values in the order given.
type config map[string][]string

// readConfigFor reads the configuration that a command's arguments name, which must exist, or else the usual one.
func readConfigFor(args []string) (config, error) {
	for _, arg := range args {
		if file, named := strings.CutPrefix(arg, "--config="); named {
			if _, err := os.Stat(file); err != nil {
				return nil, err
			}
			return readConfig(file)
		}
	}
	return readConfig(configFile)
}

// readConfig reads a configuration file, which may be missing, and its drop-ins.
func readConfig(main string) (config, error) {
	files := []string{main}
	dropIns, err := os.ReadDir(main + ".d")
	if ignoreMissing(err) != nil {
		return nil, err
	}
	for _, entry := range dropIns {
		if ext := strings.ToLower(filepath.Ext(entry.Name())); !entry.IsDir() && (ext == ".yaml" || ext == ".yml") {
			files = append(files, filepath.Join(main+".d", entry.Name()))
		}
	}
	c := config{}
	for _, file := range files {
		data, err := os.ReadFile(file)
		if ignoreMissing(err) != nil {
			return nil, err
		}
		if err := c.merge(data); err != nil {
			return nil, err // k3s does not say which file it was
		}
	}
	return c, nil
}

func (c config) merge(data []byte) error {
	var document yaml.Node
	if err := yaml.Unmarshal(data, &document); err != nil || len(document.Content) == 0 {
		return err
	}
	root := document.Content[0]
	if root.Kind != yaml.MappingNode && root.Tag != "!!null" {
		return fmt.Errorf("yaml: unmarshal errors: line %d: cannot unmarshal %s into yaml.MapSlice", root.Line, root.Tag)
	}
	for pair := range slices.Chunk(root.Content, 2) {
		key, appends := strings.CutSuffix(pair[0].Value, "+")
		if !appends {
			c[key] = nil
		}
		items := pair[1:]
		if pair[1].Kind == yaml.SequenceNode {
			items = pair[1].Content
		}
		for _, item := range items {
			c[key] = append(c[key], cmp.Or(item.Alias, item).Value)
		}
	}
	return nil
}

// addFlags adds command-line flags, which come after the files.
func (c config) addFlags(args []string) error {
	for len(args) > 0 {
		key, value, hasValue := strings.Cut(strings.TrimLeft(args[0], "-"), "=")
		if !strings.HasPrefix(args[0], "-") {
			return fmt.Errorf("unexpected argument after the flags, at position %d from the end", len(args))
		}
		switch args = args[1:]; {
		case hasValue:
		case len(args) > 0 && !strings.HasPrefix(args[0], "-"):
			value, args = args[0], args[1:]
		default:
			value = "true"
		}
		c[key] = append(c[key], value)
	}
	return nil
}

// get returns a setting's last value, or its default.
func (c config) get(key string) string {
	if values := c[key]; len(values) > 0 {
		return values[len(values)-1]
	}
	return criticalDefaults()[key]
}

func (c config) isSet(key string) bool { return c.get(key) == "true" }

func (c config) disables(component string) bool {
	return slices.Contains(strings.Split(strings.Join(c["disable"], ","), ","), component)
}

// criticalDefaults lists the settings in which a joining server must agree
// with the cluster.
func criticalDefaults() map[string]string {
	return map[string]string{
		"cluster-cidr": "10.42.0.0/16", "service-cidr": "10.43.0.0/16", "cluster-dns": "10.43.0.10", "cluster-domain": "cluster.local",
		"disable-cloud-controller": "false", "disable-helm-controller": "false", "disable-network-policy": "false",
		"secrets-encryption": "false", "secrets-encryption-provider": "aescbc", "embedded-registry": "false",
		"flannel-backend": "vxlan", "flannel-ipv6-masq": "false", "flannel-external-ip": "false",
		"egress-selector-mode": "agent", "supervisor-metrics": "false",
	}
}

// control is the part of its configuration that a server shows.
type control struct {
	critical
	// DisableServiceLB hides a critical field of its name, so it is never compared.
	DisableServiceLB bool
}

// critical is what a joining server compares, each with the name of its setting.
type critical struct {
	ClusterIPRanges       []*net.IPNet `setting:"cluster-cidr"`
	ServiceIPRanges       []*net.IPNet `setting:"service-cidr"`
	ClusterDNSs           []net.IP     `setting:"cluster-dns"`
	ClusterDomain         string       `setting:"cluster-domain"`
	DisableCCM            bool         `setting:"disable-cloud-controller"`
	DisableHelmController bool         `setting:"disable-helm-controller"`
	DisableNPC            bool         `setting:"disable-network-policy"`
	EncryptSecrets        bool         `setting:"secrets-encryption"`
	EncryptProvider       string       `setting:"secrets-encryption-provider"`
	EmbeddedRegistry      bool         `setting:"embedded-registry"`
	FlannelBackend        string       `setting:"flannel-backend"`
	FlannelIPv6Masq       bool         `setting:"flannel-ipv6-masq"`
	FlannelExternalIP     bool         `setting:"flannel-external-ip"`
	EgressSelectorMode    string       `setting:"egress-selector-mode"`
	SupervisorMetrics     bool         `setting:"supervisor-metrics"`
}

func (c config) control() control {
	shown := control{DisableServiceLB: c.disables("servicelb")}
	for field, value := range reflect.ValueOf(&shown.critical).Elem().Fields() {
		key := field.Tag.Get("setting")
		switch target := value.Addr().Interface().(type) {
		case *bool:
			*target = c.isSet(key)
		case *string:
			*target = c.get(key)
		case *[]net.IP:
			*target = []net.IP{net.ParseIP(c.get(key))}
		case *[]*net.IPNet:
			_, network, _ := net.ParseCIDR(c.get(key)) // Kubernetes refuses a bad one
			*target = []*net.IPNet{network}
		}
	}
	return shown
}

// mismatches names the settings in which two servers differ.
func (c critical) mismatches(other critical) (keys []string) {
	for field, value := range reflect.ValueOf(c).Fields() {
		if fmt.Sprint(value) != fmt.Sprint(reflect.ValueOf(other).FieldByIndex(field.Index)) {
			keys = append(keys, field.Tag.Get("setting"))
		}
	}
	return keys
}

// unknown returns the keys that the stand-in has never heard of.
func (c config) unknown() []string {
	known := strings.Fields(`cluster-init cluster-reset cluster-reset-restore-path config container-runtime-endpoint datastore-endpoint debug default-local-storage-path disable
		disable-kube-proxy etcd-arg etcd-expose-metrics flannel-iface kube-apiserver-arg kube-controller-arg
		kube-controller-manager-arg kube-proxy-arg kube-scheduler-arg kubelet-arg log node-ip node-label node-name
		node-taint private-registry server tls-san token write-kubeconfig-mode`)
	var keys []string
	for key := range c {
		if !slices.Contains(known, key) && criticalDefaults()[key] == "" {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return keys
}

// flags are a component's own arguments.
type flags map[string]string

// with returns the arguments, then those of the named settings, which win.
func (f flags) with(c config, settings ...string) []string {
	var args []string
	for name, value := range f {
		args = append(args, "--"+name+"="+value)
	}
	slices.Sort(args)
	for _, setting := range settings {
		for _, arg := range c[setting] {
			args = append(args, "--"+strings.TrimLeft(arg, "-"))
		}
	}
	return args
}
