package cloud

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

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

func (c components) controlPlane() []pods.Pod {
	if c.Server == nil {
		return nil
	}
	all := []pods.Pod{c.etcd(pods.Etcd, 2379, 2380, 2382), c.apiServer(), c.controllerManager(), c.scheduler()}
	if c.Server.EventsEtcd {
		all = append(all, c.etcd(pods.EventsEtcd, 4002, 2381, 2383))
	}
	return all
}

// staticProxy returns kube-proxy, unless a DaemonSet runs it.
func (c components) staticProxy() []pods.Pod {
	if c.Proxy.DaemonSet {
		return nil
	}
	proxy := c.proxy("--kubeconfig="+proxyKubeconfig, "--hostname-override="+c.node)
	proxy.Reads = []string{proxyDir}
	return []pods.Pod{proxy}
}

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
		Ready:   pods.Probe{Scheme: "HTTP", Port: 10256, Path: "/livez"},
	}
}

func etcdDir(name string) string { return stateDir + "/var/" + name }

func (c components) etcd(name string, clientPort, peerPort, healthPort uint16) pods.Pod {
	client, peer := fmt.Sprintf("https://127.0.0.1:%d", clientPort), fmt.Sprintf("https://127.0.0.1:%d", peerPort)
	command := []string{
		pods.Etcd, "--name=" + name, "--data-dir=" + etcdDir(name) + "/data",
		"--listen-client-urls=" + client, "--advertise-client-urls=" + client,
		"--listen-peer-urls=" + peer, "--initial-advertise-peer-urls=" + peer, "--initial-cluster=" + name + "=" + peer,
		fmt.Sprintf("--listen-metrics-urls=http://127.0.0.1:%d", healthPort),
	}
	for _, side := range []string{"--", "--peer-"} {
		command = append(command, side+"client-cert-auth", side+"trusted-ca-file="+etcdCA.certificate(),
			side+"cert-file="+etcdPair, side+"key-file="+etcdPair)
	}
	image := c.Server.EtcdImage
	if shipped := c.images[pods.Etcd]; shipped != nil {
		image = shipped[0]
	}
	health := pods.Probe{Scheme: "HTTP", Port: healthPort, Path: "/health"}
	return pods.Pod{
		Name: name, Image: image, CPU: "100m", Command: command,
		Live: health, Ready: health, Reads: []string{etcdKeys}, Writes: []string{etcdDir(name)},
	}
}

func (c components) apiServer() pods.Pod {
	args := []string{
		fmt.Sprint("--secure-port=", c.APIPort), "--advertise-address=" + c.address.String(),
		"--tls-cert-file=" + servingPair, "--tls-private-key-file=" + servingPair,
		"--client-ca-file=" + clusterCA.certificate(), "--token-auth-file=" + tokensFile,
		"--authorization-mode=Node,RBAC", "--enable-admission-plugins=NodeRestriction", "--allow-privileged=true",
		"--service-cluster-ip-range=" + c.ServiceRange.String(),
		"--service-account-issuer=https://kubernetes.default.svc." + c.DNSDomain,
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
	}
	if c.Server.EventsEtcd {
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
		Command: c.command(pods.APIServer, args, c.Server.APIServerArgs),
		Live:    pods.Probe{Scheme: "HTTPS", Port: c.APIPort, Path: "/livez"},
		Ready:   pods.Probe{Scheme: "HTTPS", Port: c.APIPort, Path: "/readyz"},
	}
}

func (c components) controllerManager() pods.Pod {
	args := append(c.podRange(),
		"--use-service-account-credentials=true", "--service-account-private-key-file="+serviceAccountKey,
		"--root-ca-file="+clusterCA.certificate(), "--service-cluster-ip-range="+c.ServiceRange.String(),
		"--cluster-signing-cert-file="+clusterCA.certificate(), "--cluster-signing-key-file="+string(clusterCA),
	)
	return c.client(pods.ControllerManager, 10257, args, c.Server.ControllerArgs)
}

func (c components) scheduler() pods.Pod {
	return c.client(pods.Scheduler, 10259, nil, c.Server.SchedulerArgs)
}

// client describes a component that works through the API. There is one server,
// so it elects no leader.
func (c components) client(name string, port uint16, own, users []string) pods.Pod {
	own = append(own, "--kubeconfig="+serverKubeconfig(name), "--leader-elect=false", "--bind-address=127.0.0.1")
	health := pods.Probe{Scheme: "HTTPS", Port: port, Path: "/healthz"}
	return pods.Pod{
		Name: name, Image: c.images[name][0], CPU: "100m", Command: c.command(name, own, users),
		Live: health, Ready: health, Reads: []string{serverKeys},
	}
}
