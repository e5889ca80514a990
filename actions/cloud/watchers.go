package cloud

import (
	"context"
	"errors"
	"strings"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/kube"
)

// After a restore, whatever watches the API waits for a revision that is gone, and has to
// begin again. A restore's mark is the time of its backup.
const (
	// restoredKey is the annotation in which the server leaves the mark for its workers.
	restoredKey = "nodefsm.github.io/restored"
	// untoldFile holds a server's mark until it has done so.
	untoldFile = home + "/kube-env/restore.untold"
	// heededFile holds the last mark for which a worker has restarted its kubelet.
	heededFile = home + "/kube-env/restore.heeded"
)

// markBearer is in every backup, and every kubelet may read it, even one whose Node is lost.
func markBearer() actions.Ref {
	return actions.Ref{Kind: "v1/Service", Namespace: "default", Name: "kubernetes"}
}

// tellOfRestore does nothing unless a restore is untold.
func (n *instance) tellOfRestore(ctx context.Context) error {
	mark, err := files.Read(n.host.FS, untoldFile, smallFile)
	if err != nil {
		return files.IgnoreMissing(err)
	}
	if err := kube.Set(ctx, n.host.Kubernetes, markBearer(), string(mark), "metadata", "annotations", restoredKey); err != nil {
		return err
	}
	if err := n.restartWatchers(ctx); err != nil {
		return err
	}
	return files.Remove(n.host.FS, untoldFile)
}

// restartWatchers replaces the pods that would wait for ever on a revision which is gone.
func (n *instance) restartWatchers(ctx context.Context) error {
	api := n.host.Kubernetes
	nodes, err := kube.Nodes(ctx, api)
	for _, node := range nodes {
		watchers, listErr := kube.Watchers(ctx, api, node.Name)
		err = errors.Join(err, listErr)
		for _, pod := range watchers {
			namespace, name, _ := strings.Cut(pod, "/")
			err = errors.Join(err, kube.Delete(ctx, api, actions.Ref{Kind: kube.PodKind, Namespace: namespace, Name: name}))
		}
		actions.Progressed(ctx)
	}
	return err
}

// noticeRestore outdates a worker's kubelet if the server has left a new mark.
func (n *instance) noticeRestore(ctx context.Context) error {
	bearer, err := kube.Get[kube.Object](ctx, n.host.Kubernetes, markBearer())
	mark := bearer.Annotations[restoredKey]
	if mark == "" || mark == n.text(heededFile) {
		return kube.IgnoreNotFound(err)
	}
	n.learn(func(k *known) { k.restore = mark })
	return files.Update(n.host.FS, launchedFile, []byte(outdated), 0o600)
}
