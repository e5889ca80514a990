package cluster

import (
	"context"
	"fmt"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
	"github.com/nodefsm/nodefsm/actions/eve/internal/k3s"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/kube"
)

// AwaitPeer implements [actions.Joiner].
func (s Steps) AwaitPeer(ctx context.Context) error {
	return k3s.New(s.Device).AwaitAdmission(ctx)
}

// DropIdentity implements [actions.Joiner]. It removes all that derives from the
// standalone CA, and the name of any earlier etcd member. The markers come
// first, so that a node which loses its record still knows that it has begun.
func (s Steps) DropIdentity(ctx context.Context) error {
	if err := s.KeepStandaloneData(ctx, actions.AsideJoin, "the standalone node's objects and volumes from before joining a cluster"); err != nil {
		return err
	}
	if err := s.Mark(device.ClusterMode); err != nil {
		return err
	}
	if err := s.NoteTransition(s.Memory().Reboots); err != nil {
		return err
	}
	if err := s.Unmark(device.LabelsDone, device.DebugUserDone, device.MultusDone); err != nil {
		return err
	}
	return files.Remove(s.FS, device.TLSDir, device.CredDir, device.EtcdDir, device.RotationFile,
		actions.KubeconfigFile, device.KubeconfigCopy, actions.DebugKubeconfigFile, device.DebugKubeconfigCopy)
}

// AwaitJoin implements [actions.Joiner]. Each milestone counts as progress once,
// so a k3s that gets equally far at every start does not.
func (s Steps) AwaitJoin(ctx context.Context) error {
	node, reached := s.Identity().Node, 0
	return s.Await(ctx, time.Second, func() string {
		milestone, missing := s.joinProgress(ctx, node)
		if milestone > reached {
			reached = milestone
			actions.Progressed(ctx)
		}
		return missing
	})
}

func (s Steps) joinProgress(ctx context.Context, name string) (milestone int, missing string) {
	if !files.Present(s.FS, device.EtcdWAL) {
		return 0, "k3s to be admitted to etcd"
	}
	if s.Kubernetes.Ready(ctx) != nil {
		return 1, "k3s to serve the cluster's API"
	}
	nodes, _ := kube.Nodes(ctx, s.Kubernetes) // without the list, the Node is not known to be Ready
	for _, node := range nodes {
		if node.Name == name && node.Ready && node.BootID == s.BootID() {
			return 3, ""
		}
	}
	return 2, fmt.Sprintf("Node %s to be Ready", name)
}
