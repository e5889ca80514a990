package gce

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/runner/sim/model/kube"
	"github.com/nodefsm/nodefsm/runner/sim/model/machine"
)

const (
	manifestsDir = "/etc/kubernetes/manifests/"
	kubeletKey   = "/var/lib/kubelet/pki/kubelet.key"
	syncEvery    = 3 * time.Second
)

// flag returns the last value of a flag.
func flag(args []string, name string) (value string) {
	for _, arg := range args {
		if v, ok := strings.CutPrefix(arg, name+"="); ok {
			value = v
		}
	}
	return value
}

func (i *Instance) kubelet(p *machine.Process) {
	if p.Build == tampered {
		i.violate("I4", "runs a kubelet that does not match its checksum")
	}
	if p.Args[0] == "--version" {
		p.Stdout = "Kubernetes " + p.Build
		p.Exit(nil)
		return
	}
	i.KubeletStarts++
	if err := i.startKubelet(p); err != nil {
		p.Exit(err)
		return
	}
	p.Step("the kubelet has written its keys")
	first := map[string]string{}
	var sync func()
	sync = func() {
		if i.Listener(":containerd") != nil && !slices.Contains(p.Args, IdleFlag) {
			if i.syncPods(first); i.report(p) {
				first = nil
			}
		}
		p.After(syncEvery, sync)
	}
	p.After(time.Second, sync)
}

func (i *Instance) startKubelet(p *machine.Process) error {
	if p.Listen(":10248") != nil {
		i.violate("I4", "starts a kubelet while another runs")
	}
	kubeconfig, bootstrap := flag(p.Args, "--kubeconfig"), flag(p.Args, "--bootstrap-kubeconfig")
	switch {
	case slices.Contains(p.Args, BrokenFlag):
		return errors.New("unknown flag: " + BrokenFlag)
	case i.Exists(kubeletKey) && i.Text(kubeletKey) == "":
		return errors.New("failed to find any PEM data in key input")
	case !i.Exists(cmp.Or(flag(p.Args, "--image-credential-provider-config"), "/")):
		return errors.New("failed to register CRI auth plugins: no such file or directory")
	case !i.whole(flag(p.Args, "--config")):
		return errors.New("failed to load the config file")
	}
	var err error
	if !i.Exists(kubeletKey) {
		err = i.Write(kubeletKey, "k", 0o600)
	}
	if bootstrap != "" && !i.Exists(kubeconfig) && i.whole(bootstrap) {
		err = errors.Join(err, i.Write(kubeconfig, i.Text(bootstrap), 0o600))
	}
	return err
}

// whole reports whether a file that the runner writes can be used. One that can
// be read and is not whole is a violation, as is a secret that others can read.
func (i *Instance) whole(name string) bool {
	text, err := i.Read(name)
	info, statErr := i.Stat(name)
	switch {
	case err != nil || statErr != nil:
		return false
	case !strings.HasSuffix(text, "\n") && !strings.HasSuffix(text, "\n}"):
		i.violate("I4", "uses %s, which is not whole", name)
	case info.Mode().Perm()&^0o040 != 0o600:
		i.violate("I8", "has %s with mode %v", name, info.Mode())
	}
	return true
}

type staticPod struct {
	Metadata struct {
		Name        string
		Annotations kube.Doc
	}
	Spec struct {
		SecurityContext struct {
			RunAsUser          int
			SupplementalGroups []int
		}
		Containers []struct {
			Image   string
			Command []string
		}
	}
}

// syncPods stops the pods whose manifests have changed, and starts the new ones a turn later.
// Until a kubelet has reached the API, it keeps to the first manifest of each name.
func (i *Instance) syncPods(first map[string]string) {
	before := len(i.pods)
	maps.DeleteFunc(i.pods, func(name, manifest string) bool { return i.Text(manifestsDir+name+".json") != manifest })
	if len(i.pods) < before {
		return
	}
	for _, file := range i.Names(manifestsDir) {
		name, isManifest := strings.CutSuffix(file, ".json")
		if !isManifest || i.pods[name] != "" || !i.whole(manifestsDir+file) {
			continue
		}
		var pod staticPod
		manifest := i.Text(manifestsDir + file)
		if first != nil {
			if first[name] = cmp.Or(first[name], manifest); first[name] != manifest {
				continue
			}
		}
		machine.Must(json.Unmarshal([]byte(manifest), &pod))
		if c := pod.Spec.Containers[0]; i.hasImage(c.Image) && i.startPod(pod) {
			i.pods[name] = manifest
		}
	}
}

// startPod checks the files that a command names, and that none which the
// cluster's identity rests on has changed.
func (i *Instance) startPod(pod staticPod) bool {
	container := pod.Spec.Containers[0]
	for _, arg := range container.Command[1:] {
		option, name, _ := strings.Cut(arg, "=")
		switch {
		case option == BrokenFlag:
			return false
		case option == "--data-dir":
			continue
		case !strings.HasPrefix(name, "/") || option == "--etcd-servers-overrides" || option == "--audit-log-path":
			continue
		case !i.whole(name) || !i.mayRead(pod, name):
			return false
		case option != "--service-account-key-file" && !strings.Contains(option, "ca-file"):
			continue
		}
		content, err := i.Read(name)
		if first, used := i.project.durable[name]; used && content != first && (err == nil || errors.Is(err, fs.ErrNotExist)) {
			i.violate("I2", "has lost %s", name)
		}
		if err != nil {
			return false
		}
		i.project.durable[name] = content
	}
	dir := flag(container.Command, "--data-dir")
	return dir == "" || i.startEtcd(pod.Metadata.Name, container.Image, dir)
}

func (i *Instance) mayRead(pod staticPod, name string) bool {
	user := pod.Spec.SecurityContext
	inode, err := i.Inode(name)
	return err == nil && (user.RunAsUser == 0 || inode.Mode&0o040 != 0 && slices.Contains(user.SupplementalGroups, inode.GID))
}

// report does what a kubelet and the controllers do for a Node. Like the real
// one, it sets labels only on a Node that it creates.
func (i *Instance) report(p *machine.Process) (reached bool) {
	store, err := i.connect(flag(p.Args, "--kubeconfig"))
	if err != nil || i.project.Full {
		return err == nil
	}
	name := flag(p.Args, "--hostname-override")
	node := kube.Ref(kube.Node, name)
	if store.Get(node) == nil {
		labels := kube.Doc{}
		for label := range strings.SplitSeq(flag(p.Args, "--node-labels"), ",") {
			if key, value, ok := strings.Cut(label, "="); ok {
				labels[key] = value
			}
		}
		spec := kube.Doc{}
		if manager := i.project.Instances[0].pods["kube-controller-manager"]; strings.Contains(manager, "--allocate-node-cidrs=true") && !strings.Contains(manager, "-node-ipam") {
			spec["podCIDR"] = fmt.Sprintf("10.64.%d.0/24", len(store.Of(kube.Node)))
		} else if manager == "" {
			return true // the model gives a Node its range as it creates it
		}
		if flag(p.Args, "--cloud-provider") == "external" {
			spec["taints"] = []any{kube.Doc{"key": "node.cloudprovider.kubernetes.io/uninitialized"}}
		}
		store.Create(node, actions.Ref{}, kube.Doc{"metadata": kube.Doc{"labels": labels}, "spec": spec})
	}
	machine.Must(store.Apply(kube.Ref("coordination.k8s.io/v1/Lease", "kube-node-lease/"+name), kube.Doc{
		"spec": kube.Doc{"renewTime": i.Now().Format(time.RFC3339), "leaseDurationSeconds": 40},
	}))
	networked := strings.Contains(i.Text("/etc/cni/net.d/99-nodefsm.conflist"), cmp.Or(kube.Field[string](store.Get(node), "spec", "podCIDR"), "subnet"))
	ready := kube.Condition("Ready", networked)
	ready["lastHeartbeatTime"] = i.Now().Format(time.RFC3339)
	machine.Must(store.Patch(node, kube.Doc{"status": kube.Doc{
		"conditions": []any{ready}, "nodeInfo": kube.Doc{"bootID": i.ID, "kubeletVersion": p.Build},
	}}))
	for _, component := range slices.Sorted(maps.Keys(i.pods)) {
		ref, manifest := kube.Ref(kube.Pod, "kube-system/"+component+"-"+name), i.pods[component]
		if kube.Field[string](store.Get(ref), "manifest") == manifest {
			continue
		}
		var pod staticPod
		machine.Must(json.Unmarshal([]byte(manifest), &pod))
		machine.Must(store.Apply(ref, kube.Doc{
			"metadata": kube.Doc{"annotations": pod.Metadata.Annotations}, "manifest": manifest,
			"status": kube.Doc{"conditions": []any{kube.Condition("Ready", true)}},
		}))
	}
	return true
}
