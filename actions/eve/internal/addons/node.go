package addons

import (
	"context"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
	"github.com/nodefsm/nodefsm/actions/kube"
)

const (
	uuidLabel      = "node-uuid"
	diskLabel      = "node.longhorn.io/create-default-disk"
	diskAnnotation = "node.longhorn.io/default-disks-config"
	diskConfig     = `[ { "path":"` + device.Volumes + `", "allowScheduling":true }]`
)

func (s *Steps) nodeRef() actions.Ref { return kube.NodeRef(s.d.Identity().Node) }

// ReadyNode imports the boot image, waits for the Node and labels it. If the
// import fails, [Steps.AwaitAddOns] tries again.
func (s *Steps) ReadyNode(ctx context.Context) error {
	s.d.Tolerate("the boot image", s.KeepBootImage(ctx))
	if err := kube.AwaitNodeReady(ctx, s.d.Host, s.d.Identity().Node, s.d.BootID()); err != nil {
		return err
	}
	return s.labelNode(ctx)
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
	node, err := kube.Get[kube.Object](ctx, s.api(), s.nodeRef())
	if err != nil {
		return err
	}
	labels, annotations := map[string]string{}, map[string]string{}
	if uuid := s.d.Identity().UUID; node.Labels[uuidLabel] != uuid {
		labels[uuidLabel] = uuid
	}
	longhorn := s.d.Settings.AddOns.Longhorn || s.keepsLonghorn()
	if _, set := node.Labels[diskLabel]; !set && longhorn {
		labels[diskLabel] = "config"
	}
	if _, set := node.Annotations[diskAnnotation]; !set && longhorn {
		annotations[diskAnnotation] = diskConfig
	}
	if node.Labels[tieBreakerLabel] == "" && s.shutOut(ctx) {
		labels[tieBreakerLabel] = "false"
	}
	if len(labels)+len(annotations) == 0 {
		return nil
	}
	return kube.Set(ctx, s.d.Kubernetes, s.nodeRef(), map[string]map[string]string{"labels": labels, "annotations": annotations}, "metadata")
}
