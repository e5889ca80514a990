package kubeenv

import (
	"cmp"
	"math"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/mod/semver"
	"k8s.io/client-go/util/keyutil"

	"github.com/nodefsm/nodefsm/actions/cloud/internal/pods"
	"github.com/nodefsm/nodefsm/actions/internal/pki"
)

// Server holds the control plane's settings.
type Server struct {
	CAKey []byte `json:"-"`
	// Serving and ServiceAccountKey are generated if they are empty.
	Serving           pki.Pair `json:"-"`
	ServiceAccountKey []byte   `json:"-"`
	AdminToken        string   `json:"-"`
	// Issuer names the signer of service accounts' tokens, if it is set.
	Issuer string
	// Advertised is invalid if the node's own address is to be.
	Advertised netip.Addr
	// StateDisk is the path of a device, or empty to use the boot disk.
	StateDisk string

	Encryption Encryption
	Audit      Audit

	Etcd                             Etcd
	APIServer, Controller, Scheduler Component
	AddOns                           []AddOn
}

// Component holds the settings of one static pod.
type Component struct {
	Args []string
	User pods.User `json:",omitzero"`
	// LivenessDelay is in seconds, and zero for the default.
	LivenessDelay int `json:",omitzero"`
}

// Etcd holds etcd's settings.
type Etcd struct {
	Component
	Image string
	// Chosen says that kube-env names the image.
	Chosen bool `json:"-"`
	// ForEvents gives events an etcd of their own.
	ForEvents bool
	// ProgressInterval is how often a quiet watch is told of the revision, if it is set.
	ProgressInterval string
}

const (
	// eventsEtcdAbove is the number of nodes past which events get their own etcd.
	eventsEtcdAbove = 50
	// stockReaders is the group that may read the server's keys, unless kube-env names another.
	stockReaders = 2005
	stockEtcd    = "3.6.4-0"
)

func (v *values) server(e *Env) {
	v.require("a server", "CA_CERT", "SERVICE_CLUSTER_IP_RANGE")
	var authority pki.Pair
	if v.get("CA_KEY") != "" {
		authority = v.pair("CA_CERT", "CA_KEY")
	} else {
		v.problem("CA_KEY", "not set, and a server needs it; kube-up writes it to kube-master-certs, so give that too")
	}
	e.Kubelet.Labels, e.Manifests = v.labels(e.Kubelet), v.archive("KUBE_MANIFESTS_TAR")
	s := &Server{
		CAKey:             authority.Key,
		Serving:           v.pair("MASTER_CERT", "MASTER_KEY"),
		ServiceAccountKey: v.serviceAccountKey(),
		AdminToken:        v.token("KUBE_BEARER_TOKEN"),
		Issuer:            v.match("SERVICEACCOUNT_ISSUER", `[!-~]+`, "a URL or a name"),
		Advertised:        v.address("MASTER_ADVERTISE_ADDRESS"),
		StateDisk: strings.TrimPrefix(cmp.Or(
			v.match("STATE_DISK", `none|/dev/[\w./:-]+`, "a path under /dev, or none"), "/dev/disk/by-id/google-master-pd"), "none"),
		Encryption: v.encryption(), Audit: v.audit(), Etcd: v.etcd(), APIServer: v.apiServer(), Controller: v.controller(e),
		Scheduler: Component{User: v.user("KUBE_SCHEDULER"), Args: append(v.emulated(), v.words("SCHEDULER_TEST_LOG_LEVEL", "SCHEDULER_TEST_ARGS")...)},
		AddOns:    v.addOns(e),
	}
	if newer := v.pair("APISERVER_SERVER_CERT", "APISERVER_SERVER_KEY"); newer.Key != nil && newer.Certificate != nil {
		s.Serving = newer
	}
	if s.AdminToken != "" && s.AdminToken == e.Proxy.Token {
		v.problem("KUBE_BEARER_TOKEN", "is the same as KUBE_PROXY_TOKEN")
	}
	e.Server = s
}

func (v *values) serviceAccountKey() []byte {
	key := v.pem("SERVICEACCOUNT_KEY")
	// The API server reads it both ways.
	_, asPrivate := keyutil.ParsePrivateKeyPEM(key)
	if _, asPublic := keyutil.ParsePublicKeysPEM(key); key != nil && (asPrivate != nil || asPublic != nil) {
		v.problem("SERVICEACCOUNT_KEY", "not an RSA private key, nor an ECDSA one in the EC PRIVATE KEY format")
	}
	return key
}

func (v *values) user(component string) pods.User {
	id := func(key string) int { return v.count(key, math.MaxInt32) }
	uid, gid, readers := id(component+"_RUNASUSER"), id(component+"_RUNASGROUP"), id("KUBE_PKI_READERS_GROUP")
	if uid == 0 {
		return pods.User{}
	}
	return pods.User{UID: uid, GID: cmp.Or(gid, uid), Groups: []int{cmp.Or(readers, stockReaders)}}
}

func (v *values) emulated() []string {
	return option("emulated-version", v.match("KUBE_EMULATED_VERSION", `\d+\.\d+`, "a version like 1.33"))
}

func (v *values) etcd() Etcd {
	repository, tag := v.match("ETCD_DOCKER_REPOSITORY", `[\w./:-]+`, "an image name"), v.match("ETCD_IMAGE", `[\w.-]+`, "an image tag")
	if version := v.match("ETCD_VERSION", `\d+\.\d+\.\d+`, "a version like 3.6.4"); version != "" {
		if tag == "" && semver.Compare("v"+version, semver.MajorMinor("v"+stockEtcd)) >= 0 { // an older one could not open the default's data
			tag = version + "-0"
		}
		if !strings.HasPrefix(strings.TrimPrefix(tag, "v")+"-", version+"-") {
			v.note("ETCD_VERSION", "the etcd that runs is %s; set ETCD_IMAGE for another", cmp.Or(tag, stockEtcd))
		}
	}
	const replicated = "replicated etcd is not rebuilt, and this server would found a cluster of its own"
	if len(v.list("INITIAL_ETCD_CLUSTER")) > 1 {
		v.problem("INITIAL_ETCD_CLUSTER", replicated)
	}
	if v.oneOf("INITIAL_ETCD_CLUSTER_STATE", "new", "existing") == "existing" {
		v.problem("INITIAL_ETCD_CLUSTER_STATE", replicated)
	}
	return Etcd{
		Image: cmp.Or(repository, "registry.k8s.io/etcd") + ":" + cmp.Or(tag, stockEtcd), Chosen: repository+tag != "",
		ForEvents: v.count("NUM_NODES", math.MaxInt32) > eventsEtcdAbove, ProgressInterval: v.duration("ETCD_PROGRESS_NOTIFY_INTERVAL"),
		Component: Component{
			User: v.user("ETCD"), LivenessDelay: v.count("ETCD_LIVENESS_PROBE_INITIAL_DELAY_SEC", math.MaxInt32),
			Args: append(option("quota-backend-bytes", v.number("ETCD_QUOTA_BACKEND_BYTES")), v.words("ETCD_EXTRA_ARGS")...),
		},
	}
}

func (v *values) apiServer() Component {
	v.match("STORAGE_BACKEND", "etcd3", "etcd3")
	own := v.words("API_SERVER_TEST_LOG_LEVEL", "APISERVER_TEST_ARGS")
	c := Component{
		User: v.user("KUBE_API_SERVER"), LivenessDelay: v.count("KUBE_APISERVER_LIVENESS_PROBE_INITIAL_DELAY_SEC", math.MaxInt32),
		Args: slices.Concat(
			option("enable-admission-plugins", v.admission(own)...),
			option("runtime-config", v.list("RUNTIME_CONFIG")...),
			option("min-request-timeout", v.number("KUBE_APISERVER_REQUEST_TIMEOUT")),
			option("request-timeout", v.seconds("KUBE_APISERVER_REQUEST_TIMEOUT_SEC")),
			option("etcd-compaction-interval", v.seconds("ETCD_COMPACTION_INTERVAL_SEC")),
			option("storage-media-type", v.oneOf("STORAGE_MEDIA_TYPE", "application/json", "application/yaml", "application/vnd.kubernetes.protobuf")),
			option("tls-cipher-suites", v.items("TLS_CIPHER_SUITES", `TLS_\w+`, "the name of a cipher suite")...),
			v.garbageCollector(), v.emulated(), own),
	}
	if group := v.count("KMS_PLUGIN_SOCKET_WRITER_GROUP", math.MaxInt32); group != 0 && c.User.UID != 0 {
		c.User.Groups = append(c.User.Groups, group)
	}
	return c
}

func (v *values) garbageCollector() []string {
	return option("enable-garbage-collector", v.oneOf("ENABLE_GARBAGE_COLLECTOR", "true", "false"))
}

// admission returns the plugins that an API server with these further arguments can start with.
func (v *values) admission(args []string) []string {
	const key = "ADMISSION_CONTROL"
	configured := slices.ContainsFunc(commandFlags(args), func(f commandFlag) bool { return f.name == "--admission-control-config-file" })
	return slices.DeleteFunc(v.items(key, `\w+`, "the name of a plugin"), func(plugin string) bool {
		switch plugin {
		case "Initializers", "PersistentVolumeLabel", "PodPreset":
			v.note(key, "%s is left out, since Kubernetes no longer has it", plugin)
		case "PodSecurityPolicy", "SecurityContextDeny", "DenyEscalatingExec", "DenyExecOnPrivileged":
			v.problem(key, "Kubernetes no longer has %s; use Pod Security admission", plugin)
		case "ImagePolicyWebhook", "EventRateLimit":
			if configured {
				return false
			}
			v.problem(key, "%s needs --admission-control-config-file in APISERVER_TEST_ARGS", plugin)
		default:
			return false
		}
		return true
	})
}

func (v *values) controller(e *Env) Component {
	allocate := v.oneOf("ALLOCATE_NODE_CIDRS", "true", "false") != "false" && e.PodRange.IsValid() && !e.AliasRange.IsValid()
	asked := v.items("RUN_CONTROLLERS", `\*|-?[a-z][a-z0-9-]*`, "the name of a controller")
	// The scripts leave this to GCE's cloud controller. Without either, no node would get a range.
	controllers := slices.DeleteFunc(slices.Clone(asked), func(name string) bool { return allocate && (name == "-node-ipam-controller" || name == "-nodeipam") })
	if len(controllers) < len(asked) {
		v.note("RUN_CONTROLLERS", "node-ipam-controller stays on unless the instance has an alias range or ALLOCATE_NODE_CIDRS is false")
	}
	return Component{User: v.user("KUBE_CONTROLLER_MANAGER"), Args: slices.Concat(
		option("cluster-name", v.get("INSTANCE_PREFIX")),
		option("allocate-node-cidrs", strconv.FormatBool(allocate)),
		option("controllers", controllers...),
		option("terminated-pod-gc-threshold", v.number("TERMINATED_POD_GC_THRESHOLD")),
		option("cluster-signing-duration", v.duration("CLUSTER_SIGNING_DURATION")),
		v.garbageCollector(), v.emulated(), v.words("CONTROLLER_MANAGER_TEST_LOG_LEVEL", "CONTROLLER_MANAGER_TEST_ARGS"))}
}
