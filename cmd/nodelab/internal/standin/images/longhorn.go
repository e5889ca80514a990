package images

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/standin/kube"
)

const (
	longhornNode    kube.Kind = "longhorn.io/v1beta2/Node"
	longhornEngine  kube.Kind = "longhorn.io/v1beta2/EngineImage"
	longhornSetting kube.Kind = "longhorn.io/v1beta2/Setting"

	longhornSystem = "longhorn-system"
	managerName    = "longhorn-manager"
	engineName     = "ei-5a1e0c0d"
)

func longhornManager(ctx context.Context, args []string) error {
	switch {
	case slices.Contains(args, "uninstall"):
		return uninstallLonghorn(ctx)
	case !slices.Contains(args, "daemon"):
		return idle(ctx, args)
	}
	if err := answerProbes(":9501"); err != nil {
		return err
	}
	return operate(ctx, func(ctx context.Context, api *kube.Client) error {
		return reconcileLonghorn(ctx, api, os.Getenv("NODE_NAME"))
	})
}

// reconcileLonghorn makes what Longhorn's manager and driver deployer would.
// All of it belongs to the manager's DaemonSet.
func reconcileLonghorn(ctx context.Context, api *kube.Client, node string) error {
	manager, err := api.Get(ctx, kube.DaemonSet.In(longhornSystem, managerName))
	if err != nil || manager.Deleted() {
		return err
	}
	parent := owner{"apps/v1", "DaemonSet", manager.Metadata}
	objects := []string{
		parent.workload("DaemonSet", "engine-image-"+engineName, "longhorn.io/component: engine-image", engineImage),
		parent.workload("DaemonSet", "longhorn-csi-plugin", "app: longhorn-csi-plugin", managerImage),
		fmt.Sprintf("{apiVersion: longhorn.io/v1beta2, kind: EngineImage, metadata: %s, spec: {image: %q}}", parent.metadata(engineName), engineImage),
		fmt.Sprintf("{apiVersion: longhorn.io/v1beta2, kind: Node, metadata: %s, spec: {name: %q, allowScheduling: true}}", parent.metadata(node), node),
		"{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: longhorn}, provisioner: driver.longhorn.io}",
	}
	for _, name := range []string{"csi-attacher", "csi-provisioner", "csi-resizer", "csi-snapshotter"} {
		objects = append(objects, parent.workload("Deployment", name, "app: "+name, managerImage))
	}
	if err := api.Ensure(ctx, objects...); err != nil {
		return err
	}
	return errors.Join(reportNode(ctx, api, node), reportEngine(ctx, api, node), runInstanceManager(ctx, api, node))
}

// runInstanceManager makes the pod that would run a node's volumes. Longhorn
// starts none on a cordoned node.
func runInstanceManager(ctx context.Context, api *kube.Client, name string) error {
	node, err := api.Get(ctx, kube.Node.Named(name))
	if err != nil || node.Spec.Unschedulable {
		return err
	}
	// The real owner is an InstanceManager. Any other will do but a Node, which marks a static pod.
	own, err := api.Get(ctx, longhornEngine.In(longhornSystem, engineName))
	if err != nil {
		return err
	}
	return api.Ensure(ctx, fmt.Sprintf(`
apiVersion: v1
kind: Pod
metadata:
  name: instance-manager-%[1]s
  namespace: %s
  labels: {longhorn.io/component: instance-manager}
  ownerReferences: [{apiVersion: longhorn.io/v1beta2, kind: EngineImage, name: %[5]s, uid: %[3]q}]
spec:
  nodeName: %[1]q
  automountServiceAccountToken: false
  containers: [{name: instance-manager, image: %[4]q}]
`, name, longhornSystem, own.Metadata.UID, instanceManagerImage, engineName))
}

func reportNode(ctx context.Context, api *kube.Client, name string) error {
	ref := longhornNode.In(longhornSystem, name)
	node, err := api.Get(ctx, ref)
	if err == nil && len(node.Spec.Disks) == 0 {
		err = api.Patch(ctx, ref, "spec: {disks: {default-disk: {path: /persist/vault/volumes, allowScheduling: true, evictionRequested: false}}}")
	}
	if err != nil || node.Is("Ready") {
		return err
	}
	return api.PatchStatus(ctx, ref, `{conditions: [{type: Ready, status: "True"}, {type: Schedulable, status: "True"}]}`)
}

// reportEngine says that the node has the engine once its pod runs there.
func reportEngine(ctx context.Context, api *kube.Client, node string) error {
	ref := longhornEngine.In(longhornSystem, engineName)
	engine, err := api.Get(ctx, ref)
	if err != nil || engine.Status.NodeDeploymentMap[node] {
		return err
	}
	pods, err := api.List(ctx, kube.Pod, longhornSystem, "longhorn.io/component=engine-image")
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(pods, func(pod kube.Object) bool { return pod.Spec.NodeName == node && pod.Status.Phase == "Running" }) {
		return errors.New("the engine image is not running here yet")
	}
	return api.PatchStatus(ctx, ref, fmt.Sprintf("{state: deployed, ownerID: %q, nodeDeploymentMap: {%[1]q: true}}", node))
}

// uninstallLonghorn refuses, as the real one does, unless deletion was confirmed.
func uninstallLonghorn(ctx context.Context) error {
	api, err := kube.InPod()
	if err != nil {
		return err
	}
	var confirmation kube.Object
	err = kube.Until(ctx, time.Second, logError, func(ctx context.Context) (err error) {
		confirmation, err = api.Get(ctx, longhornSetting.In(longhornSystem, "deleting-confirmation-flag"))
		if errors.Is(err, kube.ErrNotFound) {
			return nil
		}
		return err
	})
	if err != nil {
		return err
	}
	if confirmation.Value != "true" {
		return errors.New("cannot uninstall Longhorn because deleting-confirmation-flag is set to `false`")
	}
	return kube.Until(ctx, time.Second, logError, func(ctx context.Context) error {
		if err := api.Delete(ctx, kube.DaemonSet.In(longhornSystem, managerName)); err != nil {
			return err
		}
		left, err := api.List(ctx, kube.DaemonSet, longhornSystem, "")
		if len(left) > 0 {
			return fmt.Errorf("DaemonSet %s is still there", left[0].Metadata.Name)
		}
		return err
	})
}
