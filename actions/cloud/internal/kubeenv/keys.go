package kubeenv

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/util/keyutil"

	"github.com/nodefsm/nodefsm/actions/internal/pki"
)

const (
	hostPattern = `[A-Za-z0-9]([A-Za-z0-9.-]*[A-Za-z0-9])?`
	// eventsEtcdAbove is the number of nodes past which events get their own etcd.
	eventsEtcdAbove = 50
)

func (v *values) env() *Env {
	v.require("every node", "KUBERNETES_MASTER_NAME", "SERVER_BINARY_TAR_URL")
	e := &Env{
		Release: v.archive("SERVER_BINARY_TAR"),
		CA:      v.certificates("CA_CERT"),
		Kubelet: v.kubelet(),
		Proxy: Proxy{
			DaemonSet: v.flag("KUBE_PROXY_DAEMONSET"), Token: v.token("KUBE_PROXY_TOKEN"),
			Args: v.words("KUBEPROXY_TEST_LOG_LEVEL", "KUBEPROXY_TEST_ARGS"),
		},
		RuntimeSocket: strings.TrimPrefix(cmp.Or(
			v.match("CONTAINER_RUNTIME_ENDPOINT", `unix:///[\w./-]+`, "like unix:///run/containerd/containerd.sock"),
			"/run/containerd/containerd.sock"), "unix://"),
		FeatureGates:    v.items("FEATURE_GATES", `\w+=(true|false)`, "Name=true or Name=false"),
		PodRange:        v.prefix("CLUSTER_IP_RANGE"),
		ServiceRange:    v.prefix("SERVICE_CLUSTER_IP_RANGE"),
		NoMasquerade:    v.prefix("NON_MASQUERADE_CIDR"),
		DNSServer:       v.address("DNS_SERVER_IP"),
		DNSDomain:       cmp.Or(v.match("DNS_DOMAIN", hostPattern, "a domain name"), "cluster.local"),
		ConcealMetadata: v.flag("ENABLE_METADATA_CONCEALMENT"),
		OwnCNI:          v.get("NETWORK_PROVIDER") == "cni",
	}
	e.APIHost, e.APIPort = v.endpoint("KUBERNETES_MASTER_NAME")
	for _, trusted := range [][]byte{e.CA, v.certificates("KUBELET_CA_CERT"), v.certificates("CA_CERT_BUNDLE")} {
		if trusted != nil {
			e.Trusted = trusted
		}
	}
	switch {
	case v.flag("KUBERNETES_MASTER"):
		e.Manifests, e.Server = v.archive("KUBE_MANIFESTS_TAR"), v.server(e)
	default:
		if e.Trusted == nil {
			v.require("a worker", "CA_CERT")
		}
		v.require("a worker", "KUBELET_CERT", "KUBELET_KEY")
		e.Kubelet.Bootstrap = v.pair("KUBELET_CERT", "KUBELET_KEY")
		if !e.Proxy.DaemonSet {
			v.require("kube-proxy", "KUBE_PROXY_TOKEN")
		}
	}
	return e
}

func (v *values) kubelet() Kubelet {
	k := Kubelet{
		Labels:   map[string]string{},
		Taints:   v.items("NODE_TAINTS", `[\w./-]+(=[\w.-]*)?:(NoSchedule|PreferNoSchedule|NoExecute)`, "like key=value:NoSchedule"),
		Eviction: v.items("EVICTION_HARD", `[a-zA-Z.]+<[0-9.]+(%|[A-Za-z]{0,2})`, "like memory.available<250Mi"),
		Args:     v.words("KUBELET_ARGS", "KUBELET_TEST_LOG_LEVEL", "KUBELET_TEST_ARGS"),
	}
	labels := v.list("NODE_LABELS")
	if v.text["KUBERNETES_MASTER"] != "true" {
		labels = append(labels, v.list("NON_MASTER_NODE_LABELS")...)
	}
	for i, arg := range k.Args {
		name, value, joined := strings.Cut(arg, "=")
		if !joined && i+1 < len(k.Args) {
			value = k.Args[i+1]
		}
		switch name {
		case "--node-labels":
			labels = slices.AppendSeq(labels, strings.FieldsFuncSeq(value, func(r rune) bool { return r == ',' }))
		case "--hostname-override":
			k.Name = strings.ToLower(value)
		}
	}
	for _, label := range labels {
		name, value, ok := strings.Cut(label, "=")
		if !ok || len(validation.IsQualifiedName(name))+len(validation.IsValidLabelValue(value)) > 0 {
			v.problem("node labels", "%.80q is not a label like example.com/name=value", label)
		}
		k.Labels[name] = value
	}
	return k
}

func (v *values) server(e *Env) *Server {
	v.require("a server", "CA_CERT", "CA_KEY", "SERVICE_CLUSTER_IP_RANGE")
	nodes, _ := strconv.Atoi(v.match("NUM_NODES", `\d{1,9}`, "a number"))
	s := &Server{
		CAKey:             v.pair("CA_CERT", "CA_KEY").Key,
		Serving:           v.pair("MASTER_CERT", "MASTER_KEY"),
		ServiceAccountKey: v.pem("SERVICEACCOUNT_KEY"),
		AdminToken:        v.token("KUBE_BEARER_TOKEN"),
		StateDisk: strings.TrimPrefix(cmp.Or(
			v.match("STATE_DISK", `none|/dev/[\w./:-]+`, "a path under /dev, or none"), "/dev/disk/by-id/google-master-pd"), "none"),
		EtcdImage: cmp.Or(v.match("ETCD_DOCKER_REPOSITORY", `[\w./:-]+`, "an image name"), "registry.k8s.io/etcd") +
			":" + cmp.Or(v.match("ETCD_IMAGE", `[\w.-]+`, "an image tag"), "3.6.4-0"),
		EventsEtcd: nodes > eventsEtcdAbove,
		Encryption: v.encryption(),
		Audit:      v.audit(),
		APIServerArgs: slices.Concat(
			option("enable-admission-plugins", v.list("ADMISSION_CONTROL")...),
			option("runtime-config", v.list("RUNTIME_CONFIG")...),
			option("min-request-timeout", v.match("KUBE_APISERVER_REQUEST_TIMEOUT", `\d+`, "a number of seconds")),
			v.words("API_SERVER_TEST_LOG_LEVEL", "APISERVER_TEST_ARGS")),
		ControllerArgs: slices.Concat(
			option("cluster-name", v.get("INSTANCE_PREFIX")),
			option("allocate-node-cidrs", strconv.FormatBool(cmp.Or(
				v.match("ALLOCATE_NODE_CIDRS", `true|false`, "true or false"), "true") == "true" && e.PodRange.IsValid())),
			option("terminated-pod-gc-threshold", v.match("TERMINATED_POD_GC_THRESHOLD", `\d+`, "a number")),
			v.words("CONTROLLER_MANAGER_TEST_LOG_LEVEL", "CONTROLLER_MANAGER_TEST_ARGS")),
		SchedulerArgs: v.words("SCHEDULER_TEST_LOG_LEVEL", "SCHEDULER_TEST_ARGS"),
		DNS:           v.flag("ENABLE_CLUSTER_DNS"),
		MetricsServer: v.flag("ENABLE_METRICS_SERVER"),
		DNSMemory:     cmp.Or(v.match("DNS_MEMORY_LIMIT", `\d+[A-Za-z]{0,2}`, "a size like 170Mi"), "170Mi"),
	}
	if s.DNS {
		v.require("ENABLE_CLUSTER_DNS", "KUBE_MANIFESTS_TAR_URL", "DNS_SERVER_IP")
	}
	if s.MetricsServer {
		v.require("ENABLE_METRICS_SERVER", "KUBE_MANIFESTS_TAR_URL")
	}
	if s.ServiceAccountKey != nil {
		// The API server reads it both ways.
		_, asPrivate := keyutil.ParsePrivateKeyPEM(s.ServiceAccountKey)
		if _, asPublic := keyutil.ParsePublicKeysPEM(s.ServiceAccountKey); asPrivate != nil || asPublic != nil {
			v.problem("SERVICEACCOUNT_KEY", "not an RSA private key, nor an ECDSA one in the EC PRIVATE KEY format")
		}
	}
	if s.AdminToken != "" && s.AdminToken == e.Proxy.Token {
		v.problem("KUBE_BEARER_TOKEN", "is the same as KUBE_PROXY_TOKEN")
	}
	return s
}

// option returns a flag with its values, or nothing if there are none.
func option(name string, values ...string) []string {
	if value := strings.Join(values, ","); value != "" {
		return []string{"--" + name + "=" + value}
	}
	return nil
}

func (v *values) items(key, pattern, want string) []string {
	items, valid := v.list(key), regexp.MustCompile(`^`+pattern+`$`)
	for _, item := range items {
		if !valid.MatchString(item) {
			v.problem(key, "%.80q is not %s", item, want)
		}
	}
	return items
}

func (v *values) archive(name string) Archive {
	a := Archive{
		URLs: v.list(name + "_URL"),
		Hash: strings.ToLower(v.match(name+"_HASH", `(?i)`+HashPattern, "a SHA-512, SHA-256 or SHA-1 in hexadecimal")),
	}
	for i, mirror := range a.URLs {
		u, err := url.Parse(mirror)
		if err != nil || u.Host == "" || u.Scheme != "https" && u.Scheme != "http" || u.User != nil || strings.Contains(mirror, " ") {
			v.problem(name+"_URL", "mirror %d is not an https or http URL without a password", i+1)
		}
	}
	return a
}

// HashPattern matches the digests that an archive can be checked against.
const HashPattern = `([0-9a-f]{128}|[0-9a-f]{64}|[0-9a-f]{40})`

func (v *values) endpoint(key string) (host string, port uint16) {
	host, digits, _ := strings.Cut(v.match(key, hostPattern+`(:\d+)?`, "a host name or an IPv4 address, with or without a port"), ":")
	number, err := strconv.ParseUint(cmp.Or(digits, "443"), 10, 16)
	if err != nil || number == 0 {
		v.problem(key, "%.80s is not a port", digits)
	}
	return strings.ToLower(host), uint16(number)
}

func (v *values) prefix(key string) netip.Prefix {
	value := v.get(key)
	prefix, _ := netip.ParsePrefix(value)
	if value != "" && !prefix.Addr().Is4() {
		v.problem(key, "%.80q is not an IPv4 range like 10.0.0.0/16", value)
	}
	return prefix.Masked()
}

func (v *values) address(key string) netip.Addr {
	value := v.get(key)
	address, _ := netip.ParseAddr(value)
	if value != "" && !address.Is4() {
		v.problem(key, "%.80q is not an IPv4 address", value)
	}
	return address
}

func (v *values) certificates(key string) []byte {
	certificates := v.pem(key)
	if certificates != nil && publicKey(certificates) == nil {
		v.problem(key, "does not start with a certificate")
	}
	return certificates
}

// pair returns a certificate with its key, or nothing if neither is set.
func (v *values) pair(certificateKey, keyKey string) pki.Pair {
	before := len(v.problems)
	p := pki.Pair{Certificate: v.pem(certificateKey), Key: v.pem(keyKey)}
	if _, err := tls.X509KeyPair(p.Certificate, p.Key); err != nil && len(v.problems) == before && len(p.Certificate)+len(p.Key) > 0 {
		v.problem(certificateKey+" and "+keyKey, "%v", err)
	}
	return p
}

func publicKey(certificates []byte) []byte {
	block, _ := pem.Decode(certificates)
	if block == nil {
		return nil
	}
	certificate, err := x509.ParseCertificate(block.Bytes)
	if err != nil {
		return nil
	}
	return certificate.RawSubjectPublicKeyInfo
}

// CanBecome returns an error if next differs in something that only a new node can have.
func (e *Env) CanBecome(next *Env) error {
	var key string
	switch {
	case (e.Server == nil) != (next.Server == nil):
		key = "KUBERNETES_MASTER"
	case e.RuntimeSocket != next.RuntimeSocket:
		key = "CONTAINER_RUNTIME_ENDPOINT"
	case e.Kubelet.Name != next.Kubelet.Name:
		key = "--hostname-override"
	case e.Server == nil:
		return nil
	case e.Server.StateDisk != next.Server.StateDisk:
		key = "STATE_DISK"
	case e.ServiceRange != next.ServiceRange:
		key = "SERVICE_CLUSTER_IP_RANGE"
	case next.Server.ServiceAccountKey != nil && !bytes.Equal(e.Server.ServiceAccountKey, next.Server.ServiceAccountKey):
		key = "SERVICEACCOUNT_KEY"
	case !bytes.Equal(publicKey(e.CA), publicKey(next.CA)):
		key = "CA_KEY"
	default:
		return nil
	}
	return errors.New(key + " cannot change on a node that has run")
}
