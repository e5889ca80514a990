package cluster

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"github.com/nodefsm/nodefsm/states/maintenance"
)

// PodsOn asks the API server for the pods of a node.
func PodsOn(ctx context.Context, client kubernetes.Interface, node string) ([]corev1.Pod, error) {
	list, err := client.CoreV1().Pods("").List(ctx, metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("spec.nodeName", node).String()})
	if err != nil {
		return nil, fmt.Errorf("list the pods of node %s: %w", node, err)
	}
	return list.Items, nil
}

// MarkedPods knows which nodes run a pod that prefers operational nodes. It
// starts to watch the cluster's pods only when it is first asked.
type MarkedPods struct {
	start    func()
	informer cache.Controller
	index    cache.Indexer
	version  atomic.Uint64
}

const byNode = "node"

// NewMarkedPods returns a watch that lasts until ctx ends.
func NewMarkedPods(ctx context.Context, client kubernetes.Interface) *MarkedPods {
	m := &MarkedPods{}
	pods := client.CoreV1().Pods("")
	changed := func(any) { m.version.Add(1) }
	store, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ObjectType: &corev1.Pod{},
		ListerWatcher: &cache.ListWatch{
			ListWithContextFunc:  func(ctx context.Context, o metav1.ListOptions) (runtime.Object, error) { return pods.List(ctx, o) },
			WatchFuncWithContext: pods.Watch,
		},
		Transform: func(object any) (any, error) { return shrink(object.(*corev1.Pod)), nil },
		Indexers: cache.Indexers{byNode: func(object any) ([]string, error) {
			if pod := object.(*corev1.Pod); marked(pod) {
				return []string{pod.Spec.NodeName}, nil
			}
			return nil, nil
		}},
		Handler: cache.ResourceEventHandlerFuncs{AddFunc: changed, DeleteFunc: changed, UpdateFunc: func(_, pod any) { changed(pod) }},
	})
	m.index, m.informer = store.(cache.Indexer), informer
	m.start = sync.OnceFunc(func() { go informer.RunWithContext(ctx) })
	return m
}

// Sync waits until the pods are known, and returns a number that changes with them.
func (m *MarkedPods) Sync(ctx context.Context) (version uint64, err error) {
	m.start()
	if !m.informer.HasSynced() && !cache.WaitForCacheSync(ctx.Done(), m.informer.HasSynced) {
		return 0, fmt.Errorf("list the cluster's pods: %w", context.Cause(ctx))
	}
	return m.version.Load(), nil
}

// On reports whether the node runs a marked pod.
func (m *MarkedPods) On(node string) bool {
	pods, _ := m.index.IndexKeys(byNode, node) // fails only for an unknown index
	return len(pods) > 0
}

// shrink keeps only what the index needs.
func shrink(pod *corev1.Pod) *corev1.Pod {
	small := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name, ResourceVersion: pod.ResourceVersion}}
	if marked(pod) {
		small.Spec = corev1.PodSpec{NodeName: pod.Spec.NodeName, Affinity: pod.Spec.Affinity}
	}
	return small
}

func marked(pod *corev1.Pod) bool {
	if pod.Spec.Affinity == nil || pod.Spec.Affinity.NodeAffinity == nil {
		return false
	}
	for _, term := range pod.Spec.Affinity.NodeAffinity.PreferredDuringSchedulingIgnoredDuringExecution {
		for _, e := range term.Preference.MatchExpressions {
			if e.Key == StateLabel && e.Operator == corev1.NodeSelectorOpIn && slices.Equal(e.Values, []string{string(maintenance.Operational)}) {
				return true
			}
		}
	}
	return false
}
