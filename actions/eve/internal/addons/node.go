package addons

import (
	"context"
	"errors"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
	"github.com/nodefsm/nodefsm/actions/internal/kube"
)

const (
	uuidLabel      = "node-uuid"
	diskLabel      = "node.longhorn.io/create-default-disk"
	diskAnnotation = "node.longhorn.io/default-disks-config"
	diskConfig     = `[ { "path":"` + device.Volumes + `", "allowScheduling":true }]`
)

func (s *Steps) nodeRef() actions.Ref { return kube.NodeRef(s.d.Identity().Node) }

// ReadyNode imports the boot image, waits for the Node and labels it.
func (s *Steps) ReadyNode(ctx context.Context) error {
	if err := s.KeepBootImage(ctx); err != nil {
		return err
	}
	if err := kube.AwaitNodeReady(ctx, s.d.Host, s.d.Identity().Node, s.d.BootID()); err != nil {
		return err
	}
	if err := s.labelNode(ctx); err != nil {
		return err
	}
	return s.d.Sync()
}

// AwaitAddOns waits for all add-ons at once.
func (s *Steps) AwaitAddOns(ctx context.Context) error {
	if s.d.Has(device.LonghornDone) {
		return nil
	}
	// An adopted node may come here on a marker that cluster-init.sh set in vain.
	if err := errors.Join(s.InstallKubeVirt(ctx), s.InstallCDI(ctx)); err != nil {
		return err
	}
	workloads := []actions.Ref{multusDaemonSet()}
	if s.wantsKubeVirt() {
		workloads = append(workloads, kubeVirt().operator, cdi().operator)
	}
	var watched []actions.Query
	for _, ref := range workloads {
		watched = append(watched, kube.Only(ref))
	}
	var markers []device.Marker
	if s.wantsLonghorn() {
		watched = append(watched, inLonghorn(kube.DaemonSet), inLonghorn(engineImageKind), inLonghorn(longhornNodeKind))
		markers = append(markers, device.LonghornDone)
	}
	seen := map[string]bool{}
	err := kube.Await(ctx, s.d.Host, actions.Forever, func() string {
		var missing []string
		for _, ref := range workloads {
			missing = append(missing, kube.NotUp(ctx, s.d.Kubernetes, ref))
		}
		if s.wantsLonghorn() {
			what, err := s.mendLonghorn(ctx)
			missing = append(missing, kube.Explain(what, err))
		}
		what := kube.All(missing...)
		if !seen[what] {
			seen[what] = true
			actions.Progressed(ctx)
		} else if cause := kube.Unpulled(ctx, s.d.Kubernetes, s.d.Identity().Node); cause != "" && what != "" {
			return what + ": " + cause
		}
		return what
	}, watched...)
	if err != nil {
		return err
	}
	return s.d.Mark(markers...)
}

// Rewire gives a new member what it had as a standalone node.
func (s *Steps) Rewire(ctx context.Context) error {
	if err := s.applyMultus(ctx); err != nil {
		return err
	}
	if err := s.makeDebugUser(ctx); err != nil {
		return err
	}
	if err := s.labelNode(ctx); err != nil {
		return err
	}
	if err := s.d.Mark(device.MultusDone, device.DebugUserDone, device.LabelsDone); err != nil {
		return err
	}
	return s.d.Unmark(device.Transition)
}

// KeepNodeLabels keeps the labels by which pillar and Longhorn know the Node.
func (s *Steps) KeepNodeLabels(ctx context.Context) error {
	if err := s.labelNode(ctx); err != nil {
		return err
	}
	return s.mark(device.LabelsDone)
}

// labelNode leaves alone a disk configuration that someone else has given.
func (s *Steps) labelNode(ctx context.Context) error {
	node, err := kube.Get[kube.Object](ctx, s.d.Kubernetes, s.nodeRef())
	if err != nil {
		return err
	}
	labels, annotations := map[string]string{}, map[string]string{}
	if uuid := s.d.Identity().UUID; node.Labels[uuidLabel] != uuid {
		labels[uuidLabel] = uuid
	}
	if _, set := node.Labels[diskLabel]; !set && s.d.Settings.AddOns.Longhorn {
		labels[diskLabel] = "config"
	}
	if _, set := node.Annotations[diskAnnotation]; !set && s.d.Settings.AddOns.Longhorn {
		annotations[diskAnnotation] = diskConfig
	}
	if len(labels)+len(annotations) == 0 {
		return nil
	}
	return kube.Set(ctx, s.d.Kubernetes, s.nodeRef(), map[string]map[string]string{"labels": labels, "annotations": annotations}, "metadata")
}
