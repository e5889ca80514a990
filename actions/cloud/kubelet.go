package cloud

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/afero"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/cloud/internal/containerd"
	"github.com/nodefsm/nodefsm/actions/cloud/internal/kubeenv"
	"github.com/nodefsm/nodefsm/actions/cloud/internal/pods"
	"github.com/nodefsm/nodefsm/actions/files"
)

const (
	kubeletDir    = "/var/lib/kubelet"
	kubeletKeys   = kubeletDir + "/pki"
	kubeletConfig = home + "/kubelet-config.yaml"
	// launchedFile holds the fingerprint of the kubelet that was last started in this boot.
	launchedFile = actions.RunDir + "/kubelet.fingerprint"
	// outdated takes the place of a fingerprint, to have that kubelet restarted.
	outdated   = "outdated"
	healthPort = 10248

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
	if err := n.configureHost(env); err != nil {
		return err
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

// authProviderConfig has the kubelet ask Google's credential provider for Google's registries.
const authProviderConfig = `apiVersion: kubelet.config.k8s.io/v1
kind: CredentialProviderConfig
providers:
- name: auth-provider-gcp
  apiVersion: credentialprovider.kubelet.k8s.io/v1
  args: [get-credentials]
  defaultCacheDuration: 1m
  matchImages: [container.cloud.google.com, gcr.io, "*.gcr.io", "*.pkg.dev"]
`

// configureHost does what kube-env asks of the machine beside the pods and the kubelet.
func (n *instance) configureHost(env *kubeenv.Env) error {
	fsys, k := n.host.FS, env.Kubelet
	if env.SoftLockupPanic {
		_ = afero.WriteFile(fsys, softLockupFile, []byte("1\n"), 0o644) // the status names a failure
	}
	if k.AuthProvider != "" && files.Present(fsys, k.AuthProvider) && !files.Present(fsys, k.AuthConfig) {
		if err := files.Write(fsys, k.AuthConfig, []byte(authProviderConfig), 0o644); err != nil {
			return err
		}
	}
	if env.Server != nil && env.Server.Audit.Policy != nil && !files.Present(fsys, auditLink) {
		return files.Link(fsys, auditDir+"/audit.log", auditLink)
	}
	return nil
}

// kubeletFiles returns those that the image must have for the kubelet to start.
func kubeletFiles(env *kubeenv.Env) []string {
	return slices.DeleteFunc(slices.Clone(env.Kubelet.Files), func(name string) bool { return name == kubeletConfig || name == trustedFile })
}

// kubeletInputs returns what a kubelet's fingerprint would be made of, without writing it.
func (n *instance) kubeletInputs(env *kubeenv.Env) []string {
	config, _ := kubeletConfiguration(env) // its parts have been JSON before
	return append(n.kubeletArgs(env), binary(env, "kubelet"), string(config), string(env.Trusted), string(env.Kubelet.Bootstrap.Certificate), env.APIHost)
}

func (n *instance) kubeletFingerprint(env *kubeenv.Env) string {
	identity := bootstrapKubeconfig
	if env.Server != nil {
		identity = kubeletKubeconfig
	}
	return n.fingerprint(append(n.kubeletArgs(env), binary(env, "kubelet")), []string{kubeletConfig, trustedFile, identity})
}

func kubeletConfiguration(env *kubeenv.Env) ([]byte, error) {
	k := env.Kubelet
	config := map[string]any{
		"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
		"authentication":     map[string]any{"x509": map[string]string{"clientCAFile": trustedFile}},
		"rotateCertificates": env.Server == nil,
		"clusterDomain":      env.DNSDomain,
		"volumePluginDir":    cmp.Or(k.VolumePluginDir, home+"/flexvolume"),
	}
	for field, value := range map[string]int{"port": k.Port, "maxPods": k.MaxPods} {
		if value != 0 {
			config[field] = value
		}
	}
	if k.HairpinMode != "" {
		config["hairpinMode"] = k.HairpinMode
	}
	if k.ManifestURL != "" {
		config["staticPodURL"], config["staticPodURLHeader"] = k.ManifestURL, k.ManifestHeader
	}
	if env.DNSServer.IsValid() {
		config["clusterDNS"] = []string{env.DNSServer.String()}
	}
	for field, value := range k.Config {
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
	for _, helper := range k.Helpers {
		if n.firstMissing(helper.Files) == "" {
			args = append(args, helper.Args...)
		}
	}
	// The user's arguments win, except over those that the runner relies on.
	return slices.Concat(args, k.Args, []string{"--kubeconfig=" + kubeletKubeconfig, fmt.Sprint("--healthz-port=", healthPort)})
}

// ForgetKubelet implements [actions.CloudKubelet].
func (n *instance) ForgetKubelet(ctx context.Context) error {
	k := n.know()
	env := k.env()
	// The next kubelet ends no outdated pod before it has reached the API, and those hold the ports.
	var stuck []string
	switch {
	case k.restore != "":
		stuck = []string{pods.Proxy}
	case env.Server == nil || n.host.Kubernetes.Ready(ctx) == nil:
	case k.fallback != nil:
		stuck = []string{pods.APIServer, pods.CheckingEtcd, pods.Etcd, pods.EventsEtcd}
	default:
		stuck = []string{pods.APIServer, pods.CheckingEtcd}
	}
	if stuck != nil {
		if err := n.runtime(env).End(ctx, n.name(env), stuck...); err != nil {
			return err
		}
	}
	if k.restore != "" {
		if err := files.Write(n.host.FS, heededFile, []byte(k.restore), 0o600); err != nil {
			return err
		}
		n.learn(func(k *known) { k.restore = "" })
	}
	return files.Remove(n.host.FS, launchedFile)
}

func (n *instance) runtime(env *kubeenv.Env) containerd.Runtime {
	return containerd.At(n.host, env.RuntimeSocket)
}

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
				return containerd.At(n.host, socket()).Answers(ctx)
			},
			Diagnose: func() error { return n.lastLine(containerdLog) },
		},
		{
			Name: "kubelet", Grace: 10 * time.Second, Prepare: n.prepareKubelet,
			Config: func() string { return n.know().kubelet },
			Health: func(ctx context.Context) error {
				return n.answers(ctx, pods.Probe{Scheme: "HTTP", Port: healthPort, Path: "/healthz"})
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
