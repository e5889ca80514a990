// Package pods describes the static pods of a cloud node.
package pods

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// The components. Each is also the name of its program and of its image's archive.
const (
	Etcd       = "etcd"
	EventsEtcd = "etcd-events"
	// CheckingEtcd runs on a backup, for as long as it takes to check that.
	CheckingEtcd      = "etcd-check"
	APIServer         = "kube-apiserver"
	ControllerManager = "kube-controller-manager"
	Scheduler         = "kube-scheduler"
	Proxy             = "kube-proxy"
)

// All returns the names of the components.
func All() []string {
	return []string{Etcd, EventsEtcd, CheckingEtcd, APIServer, ControllerManager, Scheduler, Proxy}
}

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
	// LivenessDelay is in seconds, and a minute if it is zero.
	LivenessDelay int
	User          User
	// Reads and Writes are directories of the host, which appear at the same paths.
	Reads, Writes []string
	// Sockets are directories that other programs look after.
	Sockets []string
	// Privileged also shares the host's iptables lock.
	Privileged bool
	Env        map[string]string
}

// User is whom a pod runs as. The zero value is root. The first of Groups may read the server's keys.
type User struct {
	UID, GID int
	Groups   []int
}

// Files returns those in Reads that the pod's arguments name.
func (p Pod) Files() (named []string) {
	for _, arg := range p.Command {
		_, value, _ := strings.Cut(arg, "=")
		if slices.ContainsFunc(p.Reads, func(dir string) bool { return strings.HasPrefix(value, dir+"/") }) {
			named = append(named, value)
		}
	}
	return named
}

// Probe is an HTTP GET. The zero value is none.
type Probe struct {
	Scheme string
	Port   uint16
	Path   string
}

// URL returns what the probe asks for.
func (p Probe) URL() string {
	return fmt.Sprintf("%s://127.0.0.1:%d%s", strings.ToLower(p.Scheme), p.Port, p.Path)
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
		container["livenessProbe"] = object{"httpGet": p.Live.get(), "initialDelaySeconds": cmp.Or(p.LivenessDelay, 60), "timeoutSeconds": 15, "failureThreshold": 8}
	}
	spec := object{
		"hostNetwork": true, "priorityClassName": "system-node-critical", "priority": 2000001000,
		"containers": []object{container}, "volumes": volumes,
	}
	if u := p.User; u.UID != 0 {
		spec["securityContext"] = object{"runAsUser": u.UID, "runAsGroup": u.GID, "supplementalGroups": u.Groups}
		// The API server's program has that capability as an attribute, and cannot be run without it.
		container["securityContext"] = object{"capabilities": object{"drop": []string{"ALL"}, "add": []string{"NET_BIND_SERVICE"}}}
	}
	return spec
}

func (p Probe) get() object {
	return object{"host": "127.0.0.1", "scheme": p.Scheme, "port": p.Port, "path": p.Path}
}
