package cloud

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/cloud/internal/kubeenv"
	"github.com/nodefsm/nodefsm/actions/cloud/internal/pods"
	"github.com/nodefsm/nodefsm/actions/files"
)

const (
	kubeletDir    = "/var/lib/kubelet"
	kubeletKeys   = kubeletDir + "/pki"
	kubeletConfig = home + "/kubelet-config.yaml"
	manifestsDir  = "/etc/kubernetes/manifests"
	// launchedFile holds the fingerprint of the kubelet that was last started in this boot.
	launchedFile = actions.RunDir + "/kubelet.fingerprint"
	healthPort   = "10248"

	kubeletLog, containerdLog = "/var/log/kubelet.log", "/var/log/containerd.log"
)

// Configure implements [actions.CloudKubelet].
func (n *instance) Configure(ctx context.Context) error {
	env := n.env()
	c, err := n.components(env)
	if err != nil {
		return err
	}
	secrets := credentials{components: c, fsys: n.host.FS, now: n.host.Clock.Now()}
	if secrets.writeAll(); secrets.err != nil {
		return secrets.err
	}
	if env.Server != nil && env.Server.Audit.Policy != nil {
		if err := files.Link(n.host.FS, auditDir+"/audit.log", auditLink); err != nil {
			return err
		}
	}
	config, err := kubeletConfiguration(env)
	if err != nil {
		return err
	}
	if err := files.Update(n.host.FS, kubeletConfig, config, 0o600); err != nil {
		return err
	}
	if err := n.writeStaticPods(ctx, slices.Concat(c.controlPlane(), c.staticProxy())); err != nil {
		return err
	}
	fingerprint := n.kubeletFingerprint(env)
	n.learn(func(k *known) { k.kubelet, k.renewAt = fingerprint, secrets.renewAt })
	return nil
}

func (n *instance) writeStaticPods(ctx context.Context, wanted []pods.Pod) error {
	file := func(name string) string { return path.Join(manifestsDir, name+".json") }
	if err := files.MakeDir(n.host.FS, manifestsDir); err != nil {
		return err
	}
	for _, pod := range wanted {
		manifest, err := pod.Static(n.podFingerprint(pod))
		for _, dir := range pod.Writes {
			err = errors.Join(err, files.MakeDir(n.host.FS, dir))
		}
		if err == nil && n.text(file(pod.Name)) != string(manifest) {
			err = n.outdateCutOffKubelet(ctx)
		}
		if err != nil {
			return err
		}
		if err := files.Update(n.host.FS, file(pod.Name), manifest, 0o600); err != nil {
			return err
		}
	}
	unwanted := []string{file(pods.Etcd), file(pods.EventsEtcd), file(pods.APIServer), file(pods.ControllerManager), file(pods.Scheduler), file(pods.Proxy)}
	return files.Remove(n.host.FS, slices.DeleteFunc(unwanted, func(name string) bool {
		return slices.ContainsFunc(wanted, func(pod pods.Pod) bool { return file(pod.Name) == name })
	})...)
}

// outdateCutOffKubelet has a running kubelet restarted if the API is down. One that
// has never reached the API replaces no static pod, not even a broken API server.
func (n *instance) outdateCutOffKubelet(ctx context.Context) error {
	if n.text(launchedFile) == "" || n.host.Kubernetes.Ready(ctx) == nil {
		return nil
	}
	return files.Update(n.host.FS, launchedFile, []byte("outdated"), 0o600)
}

// fingerprint sums up words and the content of files.
func (n *instance) fingerprint(words, paths []string) string {
	for _, name := range paths {
		words = append(words, n.text(name))
	}
	return fmt.Sprintf("%.8x", sha256.Sum256(fmt.Appendf(nil, "%q", words)))
}

// podFingerprint covers the files that the pod's arguments name, since its
// program may read them only once.
func (n *instance) podFingerprint(pod pods.Pod) string {
	var named []string
	for _, arg := range pod.Command {
		_, value, _ := strings.Cut(arg, "=")
		if slices.ContainsFunc(pod.Reads, func(dir string) bool { return strings.HasPrefix(value, dir+"/") }) {
			named = append(named, value)
		}
	}
	words := append([]string{pod.Image}, pod.Command...)
	if pod.Name != pods.Etcd && pod.Name != pods.EventsEtcd {
		words = append(words, n.env().Release.Key()) // two builds can share a tag
	}
	return n.fingerprint(words, named)
}

func (n *instance) kubeletFingerprint(env *kubeenv.Env) string {
	identity := bootstrapKubeconfig
	if env.Server != nil {
		identity = kubeletKubeconfig
	}
	return n.fingerprint(append(n.kubeletArgs(env), binary(env, "kubelet")), []string{kubeletConfig, trustedFile, identity})
}

func kubeletConfiguration(env *kubeenv.Env) ([]byte, error) {
	config := map[string]any{
		"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
		"authentication":     map[string]any{"x509": map[string]string{"clientCAFile": trustedFile}},
		"rotateCertificates": env.Server == nil,
		"clusterDomain":      env.DNSDomain,
		"volumePluginDir":    home + "/flexvolume",
	}
	if env.DNSServer.IsValid() {
		config["clusterDNS"] = []string{env.DNSServer.String()}
	}
	for field, value := range env.Kubelet.Config {
		config[field] = value
	}
	config["staticPodPath"] = manifestsDir
	return json.MarshalIndent(config, "", "  ")
}

func (n *instance) kubeletArgs(env *kubeenv.Env) []string {
	k := env.Kubelet
	args := []string{
		"--config=" + kubeletConfig, "--hostname-override=" + n.name(env),
		"--container-runtime-endpoint=unix://" + env.RuntimeSocket,
	}
	list := func(flag string, items []string) {
		if len(items) > 0 {
			args = append(args, flag+"="+strings.Join(items, ","))
		}
	}
	var labels []string
	for _, name := range slices.Sorted(maps.Keys(k.Labels)) {
		labels = append(labels, name+"="+k.Labels[name])
	}
	if env.Server == nil {
		args = append(args, "--bootstrap-kubeconfig="+bootstrapKubeconfig)
	} else if len(k.Taints) == 0 {
		k.Taints = []string{"node-role.kubernetes.io/control-plane:NoSchedule"}
	}
	list("--node-labels", labels)
	list("--register-with-taints", k.Taints)
	list("--eviction-hard", k.Eviction)
	list("--feature-gates", env.FeatureGates)
	// The user's arguments win, except over those that the runner relies on.
	return slices.Concat(args, k.Args, []string{"--kubeconfig=" + kubeletKubeconfig, "--healthz-port=" + healthPort})
}

// ForgetKubelet implements [actions.CloudKubelet].
func (n *instance) ForgetKubelet(context.Context) error { return files.Remove(n.host.FS, launchedFile) }

// ConfirmKubelet implements [actions.CloudKubelet]. A kubelet that was restarting
// by itself can have caught the files half changed.
func (n *instance) ConfirmKubelet(context.Context) error {
	if n.Observe().KubeletStale {
		return errors.New("the kubelet was started on an earlier configuration")
	}
	return nil
}

func (n *instance) programs() []actions.Program {
	socket := func() string {
		if env := n.env(); env != nil {
			return env.RuntimeSocket
		}
		return ""
	}
	return []actions.Program{
		{
			Name: "containerd", Grace: 10 * time.Second, Config: socket,
			Prepare: func(context.Context) (actions.Command, error) {
				return actions.Command{Path: "containerd", Args: []string{"--address", socket()}, Log: containerdLog}, nil
			},
			Health: func(ctx context.Context) error {
				// Not "version", which fails for good once a power cut has emptied containerd's UUID.
				_, err := n.run(ctx, "ctr", "--address", socket(), "--connect-timeout", "1s", "--timeout", "10s", "namespaces", "list")
				return err
			},
			Diagnose: func() error { return n.lastLine(containerdLog) },
		},
		{
			Name: "kubelet", Grace: 10 * time.Second, Prepare: n.prepareKubelet,
			Config: func() string { return n.know().kubelet },
			Health: func(ctx context.Context) error {
				body, err := n.host.Network.Fetch(ctx, actions.Request{URL: "http://127.0.0.1:" + healthPort + "/healthz"})
				if err != nil {
					return err
				}
				return body.Close()
			},
			Diagnose: func() error { return n.lastLine(kubeletLog) },
		},
	}
}

func (n *instance) prepareKubelet(context.Context) (actions.Command, error) {
	env := n.env()
	keys, err := files.List(n.host.FS, kubeletKeys)
	// The kubelet syncs none of its keys, and does not start if a power cut has emptied one.
	if slices.ContainsFunc(keys, func(key string) bool { return n.text(key) == "" }) {
		err = errors.Join(err, files.Remove(n.host.FS, kubeletKeys))
	}
	// A worker's kubelet makes this from the bootstrap one, and would never look at that again.
	if env.Server == nil {
		err = errors.Join(err, files.Remove(n.host.FS, kubeletKubeconfig))
	}
	err = errors.Join(err, files.Write(n.host.FS, launchedFile, []byte(n.kubeletFingerprint(env)), 0o600))
	return actions.Command{Path: binary(env, "kubelet"), Args: n.kubeletArgs(env), Log: kubeletLog}, err
}

func (n *instance) lastLine(log string) error {
	tail, _ := files.Tail(n.host.FS, log, 1024) // with no log there is nothing to say
	lines := strings.Split(strings.TrimSpace(string(tail)), "\n")
	if last := lines[len(lines)-1]; last != "" {
		return errors.New(last)
	}
	return nil
}
