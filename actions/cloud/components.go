package cloud

import (
	"cmp"
	"fmt"
	"net/netip"
	"path"
	"slices"
	"strings"

	"golang.org/x/mod/semver"

	"github.com/nodefsm/nodefsm/actions/cloud/internal/etcd"
	"github.com/nodefsm/nodefsm/actions/cloud/internal/kubeenv"
	"github.com/nodefsm/nodefsm/actions/cloud/internal/pods"
)

// auditDir holds the audit log, which the API server rotates. auditLink is where the scripts had it.
const auditDir, auditLink = "/var/log/kube-apiserver", "/var/log/kube-apiserver-audit.log"

// components describes what a node runs as static pods.
type components struct {
	*kubeenv.Env
	node    string
	address netip.Addr
	images  map[string][]string
}

func (n *instance) components(env *kubeenv.Env) (components, error) {
	address, err := n.host.Network.DefaultAddress()
	if err != nil {
		return components{}, err
	}
	images, err := n.images(env)
	return components{Env: env, node: n.name(env), address: address, images: images}, err
}

// storage returns the pods of a server that open its data.
func (c components) storage() []pods.Pod {
	all := []pods.Pod{c.etcd(mainEtcd()), c.apiServer()}
	if c.Server.Etcd.ForEvents {
		all = append(all, c.etcd(eventsEtcd()))
	}
	return all
}

func (c components) controlPlane() []pods.Pod {
	if c.Server == nil {
		return nil
	}
	return append(c.storage(), c.controllerManager(), c.scheduler())
}

// staticProxy returns kube-proxy, if it is a static pod.
func (c components) staticProxy() []pods.Pod {
	if !c.Proxy.Static() {
		return nil
	}
	proxy := c.proxy("--kubeconfig="+proxyKubeconfig, "--hostname-override="+c.node)
	proxy.Reads = []string{proxyDir}
	return []pods.Pod{proxy}
}

type namedProbe struct {
	name string
	pods.Probe
}

// probes returns how to ask each component but the API server how it is. It needs no images.
func (c components) probes() (all []namedProbe) {
	if c.Server != nil {
		all = []namedProbe{{pods.Etcd, mainEtcd().probe()}, {pods.ControllerManager, clientProbe(controllerPort)}, {pods.Scheduler, clientProbe(schedulerPort)}}
		if c.Server.Etcd.ForEvents {
			all = append(all, namedProbe{pods.EventsEtcd, eventsEtcd().probe()})
		}
	}
	if !c.Proxy.Disabled {
		all = append(all, namedProbe{pods.Proxy, proxyProbe()})
	}
	return all
}

const controllerPort, schedulerPort = 10257, 10259

func clientProbe(port uint16) pods.Probe {
	return pods.Probe{Scheme: "HTTPS", Port: port, Path: "/healthz"}
}

func proxyProbe() pods.Probe { return pods.Probe{Scheme: "HTTP", Port: 10256, Path: "/livez"} }

// command puts the user's arguments last, where they win.
func (c components) command(program string, own, users []string) []string {
	if len(c.FeatureGates) > 0 {
		own = append(own, "--feature-gates="+strings.Join(c.FeatureGates, ","))
	}
	return slices.Concat([]string{program}, own, users)
}

func (c components) podRange() []string {
	if !c.PodRange.IsValid() {
		return nil
	}
	return []string{"--cluster-cidr=" + c.PodRange.String()}
}

func (c components) proxy(args ...string) pods.Pod {
	return pods.Pod{
		Name: pods.Proxy, Image: c.images[pods.Proxy][0], CPU: "100m", Privileged: true,
		Command: c.command(pods.Proxy, append(args, c.podRange()...), c.Proxy.Args),
		Ready:   proxyProbe(),
	}
}

// etcdInstance is one of a server's etcds, with its ports.
type etcdInstance struct {
	name                 string
	client, peer, health uint16
}

func mainEtcd() etcdInstance     { return etcdInstance{pods.Etcd, 2379, 2380, 2382} }
func eventsEtcd() etcdInstance   { return etcdInstance{pods.EventsEtcd, 4002, 2381, 2383} }
func checkingEtcd() etcdInstance { return etcdInstance{pods.CheckingEtcd, 2384, 2385, 2386} }

func (e etcdInstance) dataDir() string { return stateDir + "/var/" + e.name + "/data" }

// probe also fails while etcd has an alarm, such as that it is full.
func (e etcdInstance) probe() pods.Probe {
	return pods.Probe{Scheme: "HTTP", Port: e.health, Path: "/health"}
}

func (c components) etcd(e etcdInstance) pods.Pod {
	settings := c.Server.Etcd
	client, peer := fmt.Sprintf("https://127.0.0.1:%d", e.client), fmt.Sprintf("https://127.0.0.1:%d", e.peer)
	command := []string{
		pods.Etcd, "--name=" + e.name, "--data-dir=" + e.dataDir(),
		"--listen-client-urls=" + client, "--advertise-client-urls=" + client,
		"--listen-peer-urls=" + peer, "--initial-advertise-peer-urls=" + peer, "--initial-cluster=" + e.name + "=" + peer,
		fmt.Sprintf("--listen-metrics-urls=http://127.0.0.1:%d", e.health),
	}
	for _, side := range []string{"--", "--peer-"} {
		command = append(command, side+"client-cert-auth", side+"trusted-ca-file="+etcdCA.certificate(),
			side+"cert-file="+etcdPair, side+"key-file="+etcdPair)
	}
	image := settings.Image
	if shipped := c.images[pods.Etcd]; shipped != nil {
		image = shipped[0]
	}
	if settings.ProgressInterval != "" {
		flag := "--experimental-watch-progress-notify-interval="
		if tag := image[strings.LastIndexByte(image, ':')+1:]; semver.Compare(semver.MajorMinor("v"+strings.TrimPrefix(tag, "v")), "v3.6") >= 0 {
			flag = strings.Replace(flag, "experimental-", "", 1)
		}
		command = append(command, flag+settings.ProgressInterval)
	}
	if e == mainEtcd() && len(c.Server.Encryption.Resources) > 0 {
		command = append(command, etcd.ShortLog()...)
	}
	at := len(command)
	if e == checkingEtcd() { // whose ports and directory no argument may move
		at = 1
	}
	command = slices.Insert(command, at, settings.Args...)
	return pods.Pod{
		Name: e.name, Image: image, CPU: "100m", Command: command, User: settings.User, LivenessDelay: settings.LivenessDelay,
		Live: e.probe(), Ready: e.probe(), Reads: []string{etcdKeys}, Writes: []string{path.Dir(e.dataDir())},
	}
}

// issuers returns the name that signs tokens, and then any other whose tokens stay good.
func (c components) issuers() []string {
	own := "https://kubernetes.default.svc." + c.DNSDomain
	return slices.Compact([]string{"--service-account-issuer=" + cmp.Or(c.Server.Issuer, own), "--service-account-issuer=" + own})
}

func (c components) advertised() netip.Addr { return cmp.Or(c.Server.Advertised, c.address) }

func (c components) apiServer() pods.Pod {
	args := slices.Concat([]string{
		fmt.Sprint("--secure-port=", c.APIPort), "--advertise-address=" + c.advertised().String(),
		"--tls-cert-file=" + servingPair, "--tls-private-key-file=" + servingPair,
		"--client-ca-file=" + clusterCA.certificate(), "--token-auth-file=" + tokensFile,
		"--authorization-mode=Node,RBAC", "--enable-admission-plugins=NodeRestriction", "--allow-privileged=true",
		"--service-cluster-ip-range=" + c.ServiceRange.String(),
	}, c.issuers(), []string{
		"--service-account-key-file=" + serviceAccountKey, "--service-account-signing-key-file=" + serviceAccountKey,
		"--etcd-servers=https://127.0.0.1:2379", "--etcd-cafile=" + etcdCA.certificate(),
		"--etcd-certfile=" + etcdPair, "--etcd-keyfile=" + etcdPair,
		"--kubelet-client-certificate=" + kubeletClientPair, "--kubelet-client-key=" + kubeletClientPair,
		"--kubelet-preferred-address-types=InternalIP,ExternalIP,Hostname",
		"--requestheader-client-ca-file=" + aggregatorCA.certificate(), "--requestheader-allowed-names=aggregator",
		"--requestheader-username-headers=X-Remote-User", "--requestheader-group-headers=X-Remote-Group",
		"--requestheader-extra-headers-prefix=X-Remote-Extra-", "--enable-aggregator-routing=true",
		"--proxy-client-cert-file=" + aggregatorPair, "--proxy-client-key-file=" + aggregatorPair,
		// Or open watches keep it from ending, and so its successor from starting.
		"--shutdown-watch-termination-grace-period=2s",
	})
	if c.Server.Etcd.ForEvents {
		args = append(args, "--etcd-servers-overrides=/events#https://127.0.0.1:4002")
	}
	var writes []string
	if c.Server.Encryption.Config != nil {
		args = append(args, "--encryption-provider-config="+encryptionFile)
	}
	if audit := c.Server.Audit; audit.Policy != nil {
		args = append(args, "--audit-policy-file="+auditPolicyFile, "--audit-log-path="+auditDir+"/audit.log", "--audit-log-maxsize=100", "--audit-log-maxbackup=5")
		args, writes = append(args, audit.Args...), []string{auditDir}
	}
	return pods.Pod{
		Name: pods.APIServer, Image: c.images[pods.APIServer][0], CPU: "250m",
		Reads: []string{serverKeys}, Writes: writes, Sockets: c.Server.Encryption.SocketDirs,
		Command: c.command(pods.APIServer, args, c.Server.APIServer.Args),
		User:    c.Server.APIServer.User, LivenessDelay: c.Server.APIServer.LivenessDelay,
		Live:  pods.Probe{Scheme: "HTTPS", Port: c.APIPort, Path: "/livez"},
		Ready: pods.Probe{Scheme: "HTTPS", Port: c.APIPort, Path: "/readyz"},
	}
}

func (c components) controllerManager() pods.Pod {
	args := append(c.podRange(),
		"--use-service-account-credentials=true", "--service-account-private-key-file="+serviceAccountKey,
		"--root-ca-file="+clusterCA.certificate(), "--service-cluster-ip-range="+c.ServiceRange.String(),
		"--cluster-signing-cert-file="+clusterCA.certificate(), "--cluster-signing-key-file="+string(clusterCA),
	)
	return c.client(pods.ControllerManager, controllerPort, args, c.Server.Controller)
}

func (c components) scheduler() pods.Pod {
	return c.client(pods.Scheduler, schedulerPort, nil, c.Server.Scheduler)
}

// client describes a component that works through the API. There is one server,
// so it elects no leader.
func (c components) client(name string, port uint16, own []string, settings kubeenv.Component) pods.Pod {
	own = append(own, "--kubeconfig="+serverKubeconfig(name), "--leader-elect=false", "--bind-address=127.0.0.1")
	return pods.Pod{
		Name: name, Image: c.images[name][0], CPU: "100m", Command: c.command(name, own, settings.Args), User: settings.User,
		Live: clientProbe(port), Ready: clientProbe(port), Reads: []string{serverKeys},
	}
}
