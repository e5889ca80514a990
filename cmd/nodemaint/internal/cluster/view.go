package cluster

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"github.com/nodefsm/nodefsm/states/maintenance"
)

// View holds the nodes as last seen or last written, whichever is newer. A limit
// across nodes is sound because one goroutine decides, on a view that has all of
// its earlier decisions, however far the watch lags behind.
type View struct {
	mu    sync.Mutex
	nodes map[string]*Node
	// maintained holds the nodes that are in maintenance, or may be: see [View.Doubt].
	maintained map[string]*Node
	version    uint64
}

// NewView returns an empty view.
func NewView() *View { return &View{nodes: map[string]*Node{}, maintained: map[string]*Node{}} }

// Watch fills the view and keeps it current until ctx ends. It calls changed
// with the name of each node that is added, changed or deleted.
func (v *View) Watch(ctx context.Context, client kubernetes.Interface, changed func(name string)) error {
	put := func(object any) {
		node := object.(*corev1.Node)
		v.Put(node)
		changed(node.Name)
	}
	nodes := client.CoreV1().Nodes()
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ObjectType: &corev1.Node{},
		ListerWatcher: &cache.ListWatch{
			ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
				// An informer would take a list of any age. A new leader must see all that the last one wrote.
				options.ResourceVersion = ""
				return nodes.List(ctx, options)
			},
			WatchFuncWithContext: nodes.Watch,
		},
		Transform: func(object any) (any, error) {
			object.(*corev1.Node).ManagedFields = nil
			return object, nil
		},
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc:    put,
			UpdateFunc: func(_, object any) { put(object) },
			DeleteFunc: func(object any) {
				name, _ := cache.DeletionHandlingMetaNamespaceKeyFunc(object)
				v.remove(name)
				changed(name)
			},
		},
	})
	go informer.RunWithContext(ctx)
	if !cache.WaitForCacheSync(ctx.Done(), informer.HasSynced) {
		return fmt.Errorf("list the nodes: %w", context.Cause(ctx))
	}
	return nil
}

// Put adds a node that was seen, unless the view has a later version of it.
func (v *View) Put(node *corev1.Node) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if old := v.nodes[node.Name]; old == nil || old.UID != node.UID || revision(old.Node) < revision(node) {
		v.set(NewNode(node))
	}
}

// Wrote is Put for the answer to a write. It does not bring back a deleted node.
func (v *View) Wrote(node *Node) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if old := v.nodes[node.Name]; old != nil && old.UID == node.UID && revision(old.Node) < revision(node.Node) {
		v.set(node)
	}
}

// Doubt takes note of a write whose answer was lost. It may have happened, or may
// yet, for as long as the node keeps the resourceVersion that it was to replace.
// Until then, a node that it would put in maintenance counts as being there.
func (v *View) Doubt(intended *Node) {
	v.mu.Lock()
	defer v.mu.Unlock()
	old := v.nodes[intended.Name]
	if old != nil && old.ResourceVersion == intended.ResourceVersion && intended.State() == maintenance.InMaintenance {
		v.maintained[intended.Name] = intended
	}
}

func (v *View) set(node *Node) {
	if old := v.nodes[node.Name]; old == nil || !maps.Equal(old.Labels, node.Labels) || !old.Record.Equal(node.Record) {
		v.version++
	}
	v.nodes[node.Name] = node
	delete(v.maintained, node.Name)
	if node.State() == maintenance.InMaintenance {
		v.maintained[node.Name] = node
	}
}

func (v *View) remove(name string) {
	v.mu.Lock()
	defer v.mu.Unlock()
	delete(v.nodes, name)
	delete(v.maintained, name)
	v.version++
}

func revision(node *corev1.Node) uint64 {
	n, _ := strconv.ParseUint(node.ResourceVersion, 10, 64)
	return n
}

// Get returns a node, or nil.
func (v *View) Get(name string) *Node {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.nodes[name]
}

// All lists the nodes, in no order.
func (v *View) All() []*Node {
	v.mu.Lock()
	defer v.mu.Unlock()
	return slices.Collect(maps.Values(v.nodes))
}

// Maintained lists the nodes that are or may be in maintenance, in no order.
func (v *View) Maintained() []*Node {
	v.mu.Lock()
	defer v.mu.Unlock()
	return slices.Collect(maps.Values(v.maintained))
}

// Version changes with the set of nodes, and with any node's labels or record.
func (v *View) Version() uint64 {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.version
}
