// Package pods describes the static pods of a cloud node.
package pods

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"
)

// The components. Each is also the name of its program and of its image's archive.
const (
	Etcd              = "etcd"
	EventsEtcd        = "etcd-events"
	APIServer         = "kube-apiserver"
	ControllerManager = "kube-controller-manager"
	Scheduler         = "kube-scheduler"
	Proxy             = "kube-proxy"
)

const (
	// Namespace holds the pods.
	Namespace = "kube-system"
	// FingerprintKey is the annotation that changes with a pod's arguments and files.
	FingerprintKey = "nodefsm.github.io/fingerprint"
)

// Pod is one container on the host's network.
type Pod struct {
	Name, Image string
	// Command starts with the program's name.
	Command []string
	CPU     string
	// Live and Ready are probed on the loopback address.
	Live, Ready Probe
	// Reads and Writes are directories of the host, which appear at the same paths.
	Reads, Writes []string
	// Sockets are directories that other programs look after.
	Sockets []string
	// Privileged also shares the host's iptables lock.
	Privileged bool
	Env        map[string]string
}

// Probe is an HTTP GET. The zero value is none.
type Probe struct {
	Scheme string
	Port   uint16
	Path   string
}

// object is a part of a manifest.
type object = map[string]any

// Static returns the manifest of a static pod.
func (p Pod) Static(fingerprint string) ([]byte, error) {
	return json.MarshalIndent(object{
		"apiVersion": "v1", "kind": "Pod",
		"metadata": object{
			"name": p.Name, "namespace": Namespace,
			"labels": object{"component": p.Name}, "annotations": object{FingerprintKey: fingerprint},
		},
		"spec": p.spec(),
	}, "", "  ")
}

// DaemonSet returns the top-level fields of a DaemonSet that runs the pod on
// every node, under the service account of the same name.
func (p Pod) DaemonSet() map[string]any {
	spec, labels := p.spec(), object{"k8s-app": p.Name}
	delete(spec, "priority")
	spec["serviceAccountName"], spec["tolerations"] = p.Name, []object{{"operator": "Exists"}}
	return object{"spec": object{
		"selector": object{"matchLabels": labels},
		"template": object{"metadata": object{"labels": labels}, "spec": spec},
	}}
}

func (p Pod) spec() object {
	// The kubelet would expand $(NAME) and halve $$.
	command := []string{"/usr/local/bin/" + p.Command[0]}
	for _, arg := range p.Command[1:] {
		command = append(command, strings.ReplaceAll(arg, "$", "$$"))
	}
	volumes, mounts, env := []object{}, []object{}, []object{}
	share := func(path, kind string, readOnly bool) {
		name := strings.ToLower(strings.NewReplacer("/", "-", ".", "-", "_", "-").Replace(path[1:]))
		volumes = append(volumes, object{"name": name, "hostPath": object{"path": path, "type": kind}})
		mounts = append(mounts, object{"name": name, "mountPath": path, "readOnly": readOnly})
	}
	for _, dir := range slices.Concat(p.Reads, p.Writes) {
		share(dir, "Directory", slices.Contains(p.Reads, dir))
	}
	for _, dir := range p.Sockets {
		share(dir, "DirectoryOrCreate", false)
	}
	if p.Privileged {
		share("/run/xtables.lock", "FileOrCreate", false)
		share("/lib/modules", "", true)
	}
	for _, name := range slices.Sorted(maps.Keys(p.Env)) {
		env = append(env, object{"name": name, "value": p.Env[name]})
	}
	container := object{
		"name": p.Name, "image": p.Image, "imagePullPolicy": "IfNotPresent", "command": command, "env": env,
		"resources": object{"requests": object{"cpu": p.CPU}}, "volumeMounts": mounts,
		"securityContext": object{"privileged": p.Privileged},
		"readinessProbe":  object{"httpGet": p.Ready.get(), "periodSeconds": 2, "timeoutSeconds": 15},
	}
	if p.Live != (Probe{}) {
		container["livenessProbe"] = object{"httpGet": p.Live.get(), "initialDelaySeconds": 60, "timeoutSeconds": 15, "failureThreshold": 8}
	}
	return object{
		"hostNetwork": true, "priorityClassName": "system-node-critical", "priority": 2000001000,
		"containers": []object{container}, "volumes": volumes,
	}
}

func (p Probe) get() object {
	return object{"host": "127.0.0.1", "scheme": p.Scheme, "port": p.Port, "path": p.Path}
}
