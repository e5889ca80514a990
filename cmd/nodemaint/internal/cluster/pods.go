package cluster

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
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

// Owner is an object of the group apps that owns pods.
type Owner struct{ Kind, Namespace, Name string }

// OwnerOf returns the zero value for an object that has no such owner.
func OwnerOf(object metav1.Object) Owner {
	for _, o := range object.GetOwnerReferences() {
		if o.APIVersion == "apps/v1" {
			return Owner{o.Kind, object.GetNamespace(), o.Name}
		}
	}
	return Owner{}
}

// Pod is the little that is kept of each of the cluster's pods.
type Pod struct {
	metav1.PartialObjectMetadata
	Node string
	// Owner is the Deployment, if the name of the pod's ReplicaSet gives that away.
	Owner Owner
	// marked says that it prefers operational nodes.
	marked bool
}

func shrink(pod *corev1.Pod) *Pod {
	small := &Pod{Node: pod.Spec.NodeName, Owner: OwnerOf(pod), marked: marked(pod)}
	small.Namespace, small.Name, small.ResourceVersion = pod.Namespace, pod.Name, pod.ResourceVersion
	name, hashed := strings.CutSuffix(small.Owner.Name, "-"+pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey])
	if hashed && small.Owner.Kind == "ReplicaSet" {
		small.Owner.Kind, small.Owner.Name = "Deployment", name
	}
	return small
}

// Pods watches the cluster's pods, from the time that it is first asked.
type Pods struct {
	start    func()
	informer cache.Controller
	index    cache.Indexer
	version  atomic.Uint64
}

const markedOn = "node"

// NewPods returns a watch that lasts until ctx ends.
func NewPods(ctx context.Context, client kubernetes.Interface) *Pods {
	p := &Pods{}
	pods := client.CoreV1().Pods("")
	changed := func(any) { p.version.Add(1) }
	store, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ObjectType: &corev1.Pod{},
		ListerWatcher: &cache.ListWatch{
			ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
				// Only without a version does the list come in pages, each of which shrinks at once.
				options.ResourceVersion, options.Limit = "", 500
				list, err := pods.List(ctx, options)
				if err != nil {
					return nil, err
				}
				page := &internalversion.List{ListMeta: list.ListMeta}
				for i := range list.Items {
					page.Items = append(page.Items, shrink(&list.Items[i]))
				}
				return page, nil
			},
			WatchFuncWithContext: pods.Watch,
		},
		Transform: func(object any) (any, error) {
			if pod, whole := object.(*corev1.Pod); whole {
				return shrink(pod), nil
			}
			return object, nil
		},
		Indexers: cache.Indexers{markedOn: func(object any) ([]string, error) {
			if pod := object.(*Pod); pod.marked {
				return []string{pod.Node}, nil
			}
			return nil, nil
		}},
		Handler: cache.ResourceEventHandlerFuncs{AddFunc: changed, DeleteFunc: changed, UpdateFunc: func(_, pod any) { changed(pod) }},
	})
	p.index, p.informer = store.(cache.Indexer), informer
	p.start = sync.OnceFunc(func() { go informer.RunWithContext(ctx) })
	return p
}

// Sync waits until the pods are known, and returns a number that changes with them.
func (p *Pods) Sync(ctx context.Context) (version uint64, err error) {
	p.start()
	if !p.informer.HasSynced() && !cache.WaitForCacheSync(ctx.Done(), p.informer.HasSynced) {
		return 0, fmt.Errorf("list the cluster's pods: %w", context.Cause(ctx))
	}
	return p.version.Load(), nil
}

// All yields the pods, in no order.
func (p *Pods) All(yield func(*Pod) bool) {
	for _, object := range p.index.List() {
		if !yield(object.(*Pod)) {
			return
		}
	}
}

// MarkedOn reports whether the node runs a pod that prefers operational nodes.
func (p *Pods) MarkedOn(node string) bool {
	pods, _ := p.index.IndexKeys(markedOn, node) // fails only for an unknown index
	return len(pods) > 0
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
