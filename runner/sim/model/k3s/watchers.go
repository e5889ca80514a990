package k3s

import (
	"slices"
	"strings"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/runner/sim/model/kube"
)

// deafMark is on a pod whose watches have resumed from a revision that the
// datastore has not reached. Its value is the boot that the pod's process is of.
const deafMark = "model/deaf-in"

// served is how far the datastore was when a machine's last server ended.
type served struct {
	boot     string
	revision int
}

// noteServed is called as a server ends, which may be by a power cut.
func (s *Server) noteServed() {
	if s.apiUp && s.On() && s.Datastore.broken == nil { // no watch has seen a commit that failed
		s.fleet.served[s.Name] = served{s.ID, s.Datastore.Number()}
	}
}

// resumeWatches is what the pods that have outlived the last server do. The API
// server accepts a watch from a future revision, and sends it nothing.
func (s *Server) resumeWatches() {
	last, now := s.fleet.served[s.Name], served{s.ID, s.Datastore.Number()}
	s.fleet.served[s.Name] = now // in case this run ends on a broken datastore, and notes nothing
	if last.boot != now.boot || last.revision <= now.revision {
		return
	}
	for _, pod := range s.Datastore.Of(kube.Pod) {
		operator := pod.Owner.Kind == kube.Deployment || pod.Owner.Kind == kube.DaemonSet && !strings.HasPrefix(pod.Name, "engine-image")
		if operator && mayWatch(pod) && kube.Field[string](pod, "spec", "nodeName") == s.NodeName && pod.Condition("Ready") {
			_ = s.Datastore.Patch(pod.Ref, kube.At(s.ID, "metadata", "annotations", deafMark))
		}
	}
}

// mayWatch is false for a pod with the default account, which has no rights. The
// model's own manifests leave the accounts of the stock add-ons out.
func mayWatch(pod *kube.Object) bool {
	return kube.Field[string](pod, "spec", "serviceAccountName") != "" ||
		slices.Contains([]string{"kube-system", "kubevirt", "cdi", "longhorn-system"}, pod.Namespace)
}

// DeafPods lists the pods on the server's machine that no longer see changes.
func (s *Server) DeafPods() (deaf []actions.Ref) {
	for _, pod := range s.Datastore.Of(kube.Pod) {
		if kube.Field[string](pod, "metadata", "annotations", deafMark) == s.ID {
			deaf = append(deaf, pod.Ref)
		}
	}
	return deaf
}
