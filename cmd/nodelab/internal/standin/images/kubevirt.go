package images

import (
	"context"
	"errors"
	"slices"

	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/standin/kube"
)

const (
	kubeVirtKind      kube.Kind = "kubevirt.io/v1/KubeVirt"
	cdiKind           kube.Kind = "cdi.kubevirt.io/v1beta1/CDI"
	kubeVirtFinalizer           = "foregroundDeleteKubeVirt"
	deployed                    = "Deployed"
)

func virtOperator(ctx context.Context, _ []string) error {
	if err := answerProbes(":8443"); err != nil {
		return err
	}
	return operate(ctx, reconcileKubeVirt)
}

// reconcileKubeVirt holds the KubeVirt object with a finalizer, so that it
// cannot be deleted once its operator is gone.
func reconcileKubeVirt(ctx context.Context, api *kube.Client) error {
	ref := kubeVirtKind.In("kubevirt", "kubevirt")
	kv, err := api.Get(ctx, ref)
	if err != nil {
		return err
	}
	finalizers := kv.Metadata.Finalizers
	switch held := slices.Index(finalizers, kubeVirtFinalizer); {
	case kv.Deleted() && held >= 0:
		return api.SetFinalizers(ctx, ref, kv, slices.Delete(finalizers, held, held+1))
	case kv.Deleted():
		return nil
	case held < 0:
		if err := api.SetFinalizers(ctx, ref, kv, append(finalizers, kubeVirtFinalizer)); err != nil {
			return err
		}
	}
	parent := owner{"kubevirt.io/v1", "KubeVirt", kv.Metadata}
	err = errors.Join(labelNodes(ctx, api), api.Ensure(ctx,
		parent.workload("Deployment", "virt-controller", "kubevirt.io: virt-controller", virtControllerImage),
		parent.workload("DaemonSet", "virt-handler", "kubevirt.io: virt-handler", virtHandlerImage)))
	if err != nil || kv.Status.Phase == deployed {
		return err
	}
	return api.PatchStatus(ctx, ref, `{phase: Deployed, observedKubeVirtVersion: v1.6.0, conditions: [{type: Available, status: "True"}]}`)
}

func labelNodes(ctx context.Context, api *kube.Client) error {
	nodes, err := api.List(ctx, kube.Node, "", "!kubevirt.io/schedulable")
	for _, node := range nodes {
		err = errors.Join(err, api.Patch(ctx, kube.Node.Named(node.Metadata.Name), `metadata: {labels: {kubevirt.io/schedulable: "true"}}`))
	}
	return err
}

func cdiOperator(ctx context.Context, _ []string) error {
	return operate(ctx, func(ctx context.Context, api *kube.Client) error {
		ref := cdiKind.Named("cdi")
		cdi, err := api.Get(ctx, ref)
		if err != nil || cdi.Status.Phase == deployed {
			return err
		}
		return api.PatchStatus(ctx, ref, `{phase: Deployed, observedVersion: v1.57.1, conditions: [{type: Available, status: "True"}]}`)
	})
}
