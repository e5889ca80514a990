package k3s

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/runner/sim/model/kube"
)

const (
	// CPUManagerState is kubelet's checkpoint of its CPU policy.
	CPUManagerState = "/var/lib/kubelet/cpu_manager_state"
	// PodCheckpoint is that of the resources which it has given to pods.
	PodCheckpoint = "/var/lib/kubelet/allocated_pods_state"
	// PodVolume is a file on a volume that kubelet mounts for a pod. The mount
	// outlives k3s.
	PodVolume = podMount + "/data"

	podMount = "/var/lib/kubelet/pods/volume"
	multus   = "kube-system/kube-multus-ds"
)

// checkKubelet fails as kubelet does on its flags and its checkpoints, which it syncs.
func (s *Server) checkKubelet() error {
	known := []string{
		"node-status-update-frequency", "cpu-manager-policy", "cpu-manager-reconcile-period", "reserved-cpus",
		"max-pods", "eviction-hard", "image-gc-high-threshold", "image-gc-low-threshold", "kube-reserved",
		"system-reserved", "feature-gates", "v",
	}
	policy := "none"
	for _, arg := range s.Config["kubelet-arg"] {
		name, value, _ := strings.Cut(strings.TrimPrefix(arg, "--"), "=")
		if !slices.Contains(known, name) {
			return fmt.Errorf("kubelet exited: failed to parse kubelet flag: unknown flag: --%s", name)
		}
		if name == "cpu-manager-policy" {
			policy = value
		}
	}
	const pods = `{"data":"{}","checksum":1}`
	if !s.Exists(PodCheckpoint) {
		if err := s.Publish(PodCheckpoint, pods); err != nil {
			return err
		}
	} else if s.Text(PodCheckpoint) != pods {
		return fmt.Errorf("could not restore state from checkpoint: checkpoint is corrupted, please drain this node and delete pod allocation checkpoint file %q", PodCheckpoint)
	}
	text, err := s.Read(CPUManagerState)
	if err != nil {
		return s.Publish(CPUManagerState, fmt.Sprintf(`{"policyName":%q,"defaultCpuSet":""}`, policy))
	}
	var state struct{ PolicyName string }
	if err := json.Unmarshal([]byte(text), &state); err != nil || state.PolicyName != policy {
		return fmt.Errorf("kubelet exited: could not restore state from checkpoint: configured policy %q differs from state checkpoint policy %q", policy, state.PolicyName)
	}
	return nil
}

func nodePasswordSecret(node string) actions.Ref {
	return kube.Ref(kube.Secret, "kube-system/"+node+".node-password.k3s")
}

// PasswordAccepted reports whether the node's password matches its Secret, if it has one.
func (s *Server) PasswordAccepted() bool {
	secret := s.Datastore.Get(nodePasswordSecret(s.NodeName))
	return secret == nil || kube.Field[string](secret, "data", "hash") == digest(strings.TrimSpace(s.Text(NodePassword)))
}

func (s *Server) presentPassword() error {
	if !s.Exists(NodePassword) {
		if err := s.Write(NodePassword, s.fleet.newPassword(s.Machine)+"\n", 0o600); err != nil {
			return err
		}
	}
	password := strings.TrimSpace(s.Text(NodePassword))
	if password == "" {
		return hang{errors.New("waiting to retrieve agent configuration; server is not ready: node password not set")}
	}
	s.Datastore.Create(nodePasswordSecret(s.NodeName), noOwner(), kube.At(digest(password), "data", "hash"))
	if !s.PasswordAccepted() {
		s.log("warning", "NodePasswordValidationFailed: unable to verify password for node "+s.NodeName+": hash does not match")
	}
	return nil
}

// startKubelet registers the Node. One that is deleted later stays away until
// the next start.
func (s *Server) startKubelet() error {
	if !s.quorate() || !s.runtimeReady() {
		s.log("info", "Waiting for CRI startup")
		return errPending
	}
	if _, _, err := s.Load("host-local"); err != nil && !s.ownRuntime() {
		return hang{errors.New(`waiting to retrieve agent configuration; server is not ready: failed to find host-local: exec: "host-local": executable file not found in $PATH`)}
	}
	if err := s.Datastore.Refusal("nodes"); err != nil {
		s.log("error", "Error updating node status, will retry: "+err.Error())
		return errPending
	}
	if err := cmp.Or(s.presentPassword(), s.mountPodVolume(), s.Listen(":"+KubeletHealthPort)); err != nil {
		return err
	}
	labels := kube.Doc{
		"kubernetes.io/hostname": s.NodeName, "kubernetes.io/arch": s.Arch, "kubernetes.io/os": "linux",
	}
	if !s.agent {
		labels["node-role.kubernetes.io/control-plane"] = "true"
	}
	metadata := kube.Doc{"labels": labels}
	if s.Cluster != nil {
		labels[etcdRole] = "true"
		metadata["annotations"] = kube.Doc{memberAnnotation: s.member, addressAnnotation: s.NodeIP.String()}
	}
	ref := kube.Ref(kube.Node, s.NodeName)
	s.Datastore.Create(ref, noOwner(), s.nodeConditions(false))
	s.kubeletUp, s.Links["flannel.1"] = true, nil
	if _, up := s.Links["cni0"]; !up {
		s.Links["cni0"] = nil
	}
	s.Datastore.kick()
	if s.Datastore.Get(ref).Condition("Ready") { // a kubelet reports at its start, though nothing has changed
		_ = s.Datastore.Patch(ref, s.nodeConditions(s.nodeReady()))
	}
	return s.Datastore.Patch(ref, kube.Doc{"metadata": metadata, "status": kube.Doc{
		"addresses": []any{kube.Doc{"type": "InternalIP", "address": s.NodeIP.String()}},
		"nodeInfo":  kube.Doc{"bootID": s.ID, "kubeletVersion": s.Build},
	}})
}

func (s *Server) mountPodVolume() error {
	if s.Exists(PodVolume) {
		return nil
	}
	if err := s.MkdirAll(podMount, 0o750); err != nil {
		return err
	}
	return cmp.Or(s.Mount(podMount, actionstest.NewTmpfs()), s.Write(PodVolume, "a pod's data\n", 0o600))
}

func (s *Server) nodeConditions(ready bool) kube.Doc {
	condition := kube.Condition("Ready", ready)
	condition["lastHeartbeatTime"] = s.Now().UTC().Format(time.RFC3339)
	conditions := []any{condition}
	if s.Cluster != nil {
		conditions = append(conditions, kube.Condition("EtcdIsVoter", true))
	}
	return kube.At(conditions, "status", "conditions")
}

// ownRuntime reports whether k3s runs the containerd of its bundle, with the bundle's programs on the PATH.
func (s *Server) ownRuntime() bool { return s.Config.Get("container-runtime-endpoint") == "" }

func (s *Server) runtimeReady() bool {
	return s.Listener(s.runtimeSocket()) != nil && s.Listener(CRI) != nil
}

func (s *Server) nodeReady() bool { return s.runtimeReady() && s.fleet.Defects[s.Build] != Unready }

// canStart reports whether containerd finds all that it takes to start a pod.
func (s *Server) canStart(pod *kube.Object) bool {
	if !s.runtimeReady() || !s.ownRuntime() && (!s.Exists("/usr/bin/runc") || !s.Exists("/usr/bin/containerd-shim-runc-v2")) {
		return false
	}
	if !s.sandboxed() {
		return false
	}
	if ds := s.Datastore.Find(kube.DaemonSet, multus); ds == nil || pod.Owner == ds.Ref {
		return true
	}
	_, err := s.Lstat(BinDir + "/multus")
	return err == nil
}

// reviveContainers starts the pods again that the API has as running, after a reboot or a
// kill. It reports whether that works, and takes them for not ready otherwise.
func (s *Server) reviveContainers() bool {
	running := slices.DeleteFunc(slices.Clone(s.Datastore.Of(kube.Pod)), func(pod *kube.Object) bool {
		return kube.Field[string](pod, "spec", "nodeName") != s.NodeName || !pod.Condition("Ready")
	})
	if len(running) == 0 || s.sandboxed() {
		return true
	}
	for _, pod := range running {
		_ = s.Datastore.Patch(pod.Ref, kube.At([]any{kube.Condition("Ready", false)}, "status", "conditions"))
	}
	return false
}
