package images

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/standin/kube"
)

const (
	kubeVirtKind      kube.Kind = "kubevirt.io/v1/KubeVirt"
	cdiKind           kube.Kind = "cdi.kubevirt.io/v1beta1/CDI"
	kubeVirtFinalizer           = "foregroundDeleteKubeVirt"
	deploying                   = "Deploying"
	deployed                    = "Deployed"
)

func virtOperator(ctx context.Context, _ []string) error {
	if err := answerProbes(":8443"); err != nil {
		return err
	}
	return operate(ctx, func(ctx context.Context, api *kube.Client) error {
		version := os.Getenv("KUBEVIRT_VERSION")
		// In place of an election, a pod that is being replaced stands back.
		own, err := api.Get(ctx, kube.Deployment.In("kubevirt", "virt-operator"))
		if err != nil || !strings.HasSuffix(own.Image(), ":"+version) {
			return err
		}
		return reconcileKubeVirt(ctx, api, version)
	})
}

// reconcileKubeVirt holds the KubeVirt object with a finalizer, so that it
// cannot be deleted once its operator is gone.
func reconcileKubeVirt(ctx context.Context, api *kube.Client, version string) error {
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
	return errors.Join(labelNodes(ctx, api), deployKubeVirt(ctx, api, ref, kv, version))
}

// deployKubeVirt writes the status as pkg/virt-operator/kubevirt.go of KubeVirt
// does: the operator's version at once, the observed one and the phase only when
// the workloads run. An update leaves the phase as it is.
func deployKubeVirt(ctx context.Context, api *kube.Client, ref kube.Ref, kv kube.Object, version string) error {
	if kv.Status.OperatorVersion != version {
		phase := kv.Status.Phase
		if phase == "" {
			phase = deploying
		}
		if err := api.PatchStatus(ctx, ref, fmt.Sprintf("{phase: %s, operatorVersion: %s}", phase, version)); err != nil {
			return err
		}
	}
	parent := owner{"kubevirt.io/v1", "KubeVirt", kv.Metadata}
	err := errors.Join(
		parent.run(ctx, api, kube.Deployment, "virt-controller", "kubevirt.io", kubeVirtImage("virt-controller", version)),
		parent.run(ctx, api, kube.DaemonSet, "virt-handler", "kubevirt.io", kubeVirtImage("virt-handler", version)))
	if err != nil || kv.Status.ObservedKubeVirtVersion == version {
		return err
	}
	return api.PatchStatus(ctx, ref, fmt.Sprintf(`{phase: Deployed, observedKubeVirtVersion: %s, conditions: [{type: Available, status: "True"}]}`, version))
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
		if err == nil && cdi.Status.Phase == "" {
			err = api.PatchStatus(ctx, ref, "{phase: Deploying}")
		}
		if err != nil || cdi.Status.Phase == deployed {
			return err
		}
		parent := owner{"cdi.kubevirt.io/v1beta1", "CDI", cdi.Metadata}
		parent.Namespace = "cdi"
		if err := parent.run(ctx, api, kube.Deployment, "cdi-deployment", "cdi.kubevirt.io", cdiControllerImage); err != nil {
			return err
		}
		return api.PatchStatus(ctx, ref, `{phase: Deployed, observedVersion: v1.57.1, conditions: [{type: Available, status: "True"}]}`)
	})
}
