package kubeenv

import (
	"cmp"
	"encoding/json"
	"math"
	"path"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/yaml"

	"github.com/nodefsm/nodefsm/actions/internal/pki"
	"github.com/nodefsm/nodefsm/actions/internal/yamlmap"
)

// Kubelet holds the kubelet's settings.
type Kubelet struct {
	// Bootstrap is the pair with which a worker asks for its own certificate.
	Bootstrap pki.Pair `json:"-"`
	// Name overrides the host name.
	Name string
	// Labels and Taints include those in Args.
	Labels   map[string]string
	Taints   []string
	Eviction []string
	Args     []string

	// These are the kubelet's own defaults if they are zero.
	Port, MaxPods   int
	HairpinMode     string
	VolumePluginDir string
	// ManifestURL serves further static pods, to requests with ManifestHeader.
	ManifestURL    string
	ManifestHeader map[string][]string `json:"-"`
	// Config holds the fields of the kubelet-config attribute.
	Config map[string]json.RawMessage

	// Helpers are arguments that are given only if the image has the files that they name.
	Helpers []Helper
	// Files are those that Args name, and that the kubelet does not start without.
	Files []string
	// AuthProvider is the path of Google's credential provider, and AuthConfig that of
	// its configuration. Both are empty unless it is asked for.
	AuthProvider, AuthConfig string
}

// Helper is a program that the scripts installed for the kubelet, which can do without it.
type Helper struct {
	Args, Files []string
	// Without says what happens if it is missing.
	Without string `json:"-"`
}

const kubeletArgs = "KUBELET_ARGS"

func (v *values) kubelet(config string) Kubelet {
	k := Kubelet{
		Taints:          v.items("NODE_TAINTS", `[\w./-]+(=[\w.-]*)?:(NoSchedule|PreferNoSchedule|NoExecute)`, "like key=value:NoSchedule"),
		Eviction:        v.items("EVICTION_HARD", `[a-zA-Z.]+<[0-9.]+(%|[A-Za-z]{0,2})`, "like memory.available<250Mi"),
		Port:            v.count("KUBELET_PORT", math.MaxUint16),
		MaxPods:         v.count("MAX_PODS_PER_NODE", math.MaxInt32),
		HairpinMode:     v.oneOf("HAIRPIN_MODE", "promiscuous-bridge", "hairpin-veth", "none"),
		VolumePluginDir: v.path("VOLUME_PLUGIN_DIR"),
	}
	v.kubeletFlags(&k)
	v.manifestURL(&k)
	dir, file := v.path("AUTH_PROVIDER_GCP_LINUX_BIN_DIR"), v.path("AUTH_PROVIDER_GCP_LINUX_CONF_FILE")
	if v.flag("ENABLE_AUTH_PROVIDER_GCP") {
		k.AuthProvider, k.AuthConfig = path.Join(cmp.Or(dir, "/home/kubernetes/bin"), "auth-provider-gcp"), cmp.Or(file, "/home/kubernetes/cri-auth-config.yaml")
	}
	if required := v.flag("REQUIRE_METADATA_KUBELET_CONFIG_FILE"); strings.TrimSpace(config) != "" {
		_, err := yamlmap.Parse([]byte(config), Limit)
		if err = cmp.Or(err, yaml.UnmarshalStrict([]byte(config), &k.Config)); err != nil {
			v.problem("kubelet-config", "%v", err)
		}
	} else if required {
		v.note("REQUIRE_METADATA_KUBELET_CONFIG_FILE", "without the attribute kubelet-config, the runner writes the kubelet's configuration")
	}
	return k
}

// commandFlag is one flag of a command line, in one word or two.
type commandFlag struct {
	name, value string
	words       []string
}

func commandFlags(args []string) (flags []commandFlag) {
	for len(args) > 0 {
		name, value, joined := strings.Cut(args[0], "=")
		length := 1
		if !joined && len(args) > 1 && !strings.HasPrefix(args[1], "-") {
			value, length = args[1], 2
		}
		flags, args = append(flags, commandFlag{name, value, args[:length]}), args[length:]
	}
	return flags
}

func (f commandFlag) items() []string {
	return strings.FieldsFunc(f.value, func(r rune) bool { return r == ',' })
}

// retired reports whether a kubelet would refuse a flag that earlier scripts gave it.
func (f commandFlag) retired() bool {
	return f.name == "--cloud-provider" && f.value == "gce" || slices.Contains(strings.Fields(`--allow-privileged --api-servers --cadvisor-port
		--cni-bin-dir --cni-conf-dir --container-runtime --dynamic-config-dir --experimental-check-node-capabilities-before-mount
		--experimental-kernel-memcg-notification --image-pull-progress-deadline --logtostderr --network-plugin --network-plugin-mtu
		--non-masquerade-cidr --require-kubeconfig`), f.name)
}

func (v *values) kubeletFlags(k *Kubelet) {
	credentials := Helper{Without: "images are pulled without a credential provider"}
	mounter := Helper{Without: "volumes are mounted with the image's own tools"}
	for _, f := range commandFlags(v.words(kubeletArgs, "KUBELET_TEST_LOG_LEVEL", "KUBELET_TEST_ARGS")) {
		if f.retired() {
			v.note(kubeletArgs, "%.80s is left out, since today's kubelet does not start with it", strings.Join(f.words, " "))
			continue
		}
		switch f.name {
		case "--image-credential-provider-config", "--image-credential-provider-bin-dir":
			credentials.Args, credentials.Files = append(credentials.Args, f.words...), append(credentials.Files, f.value)
			continue
		case "--experimental-mounter-path":
			mounter.Args, mounter.Files = f.words, []string{f.value}
			continue
		case "--register-with-taints": // of several such flags, the kubelet would keep the last
			k.Taints = append(k.Taints, f.items()...)
			continue
		case "--hostname-override":
			k.Name = strings.ToLower(f.value)
		case "--config", "--config-dir", "--client-ca-file", "--tls-cert-file", "--tls-private-key-file":
			if f.value != "" {
				k.Files = append(k.Files, f.value)
			}
		}
		k.Args = append(k.Args, f.words...)
	}
	slices.Sort(k.Taints)
	k.Taints = slices.CompactFunc(k.Taints, func(a, b string) bool { return strings.Replace(a, "=:", ":", 1) == strings.Replace(b, "=:", ":", 1) })
	k.Helpers = slices.DeleteFunc([]Helper{credentials, mounter}, func(h Helper) bool { return h.Args == nil })
}

// labels returns those of NODE_LABELS, of the node's role and of the kubelet's arguments. The last one wins.
func (v *values) labels(k Kubelet, ofRole ...string) map[string]string {
	all := slices.Concat(v.list("NODE_LABELS"), ofRole)
	for _, f := range commandFlags(k.Args) {
		if f.name == "--node-labels" {
			all = append(all, f.items()...)
		}
	}
	labels := map[string]string{}
	for _, label := range all {
		name, value, ok := strings.Cut(label, "=")
		if !ok || len(validation.IsQualifiedName(name))+len(validation.IsValidLabelValue(value)) > 0 {
			v.problem("node labels", "%.80q is not a label like example.com/name=value", label)
		}
		labels[name] = value
	}
	return labels
}

func (v *values) manifestURL(k *Kubelet) {
	address, header := v.get("MANIFEST_URL"), v.list("MANIFEST_URL_HEADER")
	switch on := v.flag("ENABLE_MANIFEST_URL"); {
	case !on && address != "":
		v.note("MANIFEST_URL", "is read only if ENABLE_MANIFEST_URL is true")
	case on && !isURL(address):
		v.problem("MANIFEST_URL", "not an https or http URL without a password, and ENABLE_MANIFEST_URL needs one")
	case on:
		k.ManifestURL, k.ManifestHeader = address, map[string][]string{}
		for _, field := range header {
			if name, value, ok := strings.Cut(field, ":"); ok {
				k.ManifestHeader[name] = append(k.ManifestHeader[name], strings.TrimSpace(value))
			} else {
				v.problem("MANIFEST_URL_HEADER", "not like Name:value,Name:value")
			}
		}
	}
}
