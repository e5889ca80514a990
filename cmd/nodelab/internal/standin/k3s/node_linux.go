package k3s

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/standin/kube"
)

// startNode does the work of k3s's agent.
func (s *server) startNode(ctx context.Context) error {
	if err := kube.Until(ctx, time.Second, waiting("Waiting to retrieve agent configuration"), checkAgent); err != nil {
		return err
	}
	network, err := s.newOverlay()
	if err != nil {
		return fmt.Errorf("flannel exited: %w", err)
	}
	// Pods must not get addresses from the range of a cluster that the node has left.
	if known, err := s.api.Get(ctx, kube.Node.Named(s.node)); err != nil || network.configurePods(known) != nil {
		if err := ignoreMissing(os.Remove(cniConfig)); err != nil {
			return err
		}
	}
	if err := s.startKubelet(); err != nil {
		return err
	}
	if err := kube.Until(ctx, 3*briefly, waiting("Waiting for the node to register"), s.adoptNode); err != nil {
		return err
	}
	go kube.Keep(ctx, 2*time.Second, waiting("Syncing nodes"), func(ctx context.Context) error {
		nodes, err := s.api.List(ctx, kube.Node, "", "")
		if err != nil {
			return err
		}
		if s.agent {
			return errors.Join(network.sync(nodes), s.noteServers(nodes))
		}
		return errors.Join(network.sync(nodes), s.tendMembers(ctx, nodes))
	})
	if s.config.isSet("disable-kube-proxy") {
		return nil
	}
	// The connection tracker's limits are the host's, and not the node's to set.
	return s.runClient("kube-proxy", kubeProxyClient, agentDir+"/kubeproxy.kubeconfig", flags{
		"hostname-override": s.node, "cluster-cidr": s.config.get("cluster-cidr"), "proxy-mode": "iptables",
		"conntrack-max-per-core": "0", "conntrack-tcp-timeout-established": "0s", "conntrack-tcp-timeout-close-wait": "0s",
	}, "kube-proxy-arg")
}

// checkAgent keeps the node from starting without a password, or with no host-local on PATH.
func checkAgent(context.Context) error {
	_, err := exec.LookPath("host-local")
	return errors.Join(ensureNodePassword(), err)
}

// ensureNodePassword makes one if there is none. An empty one is an error.
func ensureNodePassword() error {
	if !exists(nodePasswordFile) {
		return write(nodePasswordFile, []byte(randomHex(32)+"\n"))
	}
	if readLine(nodePasswordFile) == "" {
		return errors.New("node password not set")
	}
	return nil
}

func (s *server) startKubelet() error {
	const file = agentDir + "/etc/kubelet.conf"
	err := write(file, fmt.Appendf(nil, `apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {x509: {clientCAFile: %q}}
tlsCertFile: %q
tlsPrivateKeyFile: %q
containerRuntimeEndpoint: %q
clusterDNS: [%q]
clusterDomain: %q
volumePluginDir: %s/volume-plugins
cgroupDriver: cgroupfs
failSwapOn: false
registryPullQPS: 0
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 50Mi}
`, s.authority(clientCA).cert(), kubeletServing.cert(), kubeletServing.key(), "unix://"+s.config.runtimeSocket(),
		s.config.get("cluster-dns"), s.config.get("cluster-domain"), runDir))
	if err != nil {
		return err
	}
	own := flags{"config": file, "hostname-override": s.node, "node-ip": s.ip.String()}
	for flag, setting := range map[string]string{"node-labels": "node-label", "register-with-taints": "node-taint"} {
		if values := s.config[setting]; len(values) > 0 {
			own[flag] = strings.Join(values, ",")
		}
	}
	return s.runClient("kubelet", kubeletClient, agentDir+"/kubelet.kubeconfig", own, "kubelet-arg")
}

// adoptNode gives the Node its roles and records its password.
func (s *server) adoptNode(ctx context.Context) error {
	ref := kube.Node.Named(s.node)
	node, err := s.api.Get(ctx, ref)
	if err != nil || node.Deleted() || s.agent {
		return err
	}
	return errors.Join(
		s.api.Patch(ctx, ref, `metadata: {labels: {node-role.kubernetes.io/control-plane: "true", node.kubernetes.io/instance-type: k3s}}`),
		s.markMember(ctx, node), s.checkNodePassword(ctx, node))
}

// checkNodePassword only complains of a mismatch, as a starting server does.
func (s *server) checkNodePassword(ctx context.Context, node kube.Object) error {
	hash := fmt.Sprintf("%x", sha256.Sum256([]byte(readLine(nodePasswordFile))))
	ref := kube.Secret.In("kube-system", s.node+".node-password.k3s")
	nodeRef := fmt.Sprintf("{apiVersion: v1, kind: Node, name: %q, uid: %q}", s.node, node.Metadata.UID)
	secret, err := s.api.Get(ctx, ref)
	if errors.Is(err, kube.ErrNotFound) {
		return s.api.Apply(ctx, fmt.Sprintf(
			"{apiVersion: v1, kind: Secret, metadata: {name: %q, namespace: kube-system, ownerReferences: [%s]}, immutable: true, stringData: {hash: %q}}",
			ref.Name, nodeRef, hash))
	}
	if err != nil || string(secret.Data["hash"]) == hash {
		return err
	}
	message := fmt.Sprintf("Deferred node password secret validation failed: unable to verify password for node %s: hash does not match", s.node)
	logf("warning", "%s", message)
	return s.api.Apply(ctx, fmt.Sprintf(
		"{apiVersion: v1, kind: Event, metadata: {name: %q}, type: Warning, reason: NodePasswordValidationFailed, message: %q, involvedObject: %s}",
		s.node+"."+randomHex(16), message, nodeRef))
}
