package kube

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nodefsm/nodefsm/actions"
)

const persistentVolume actions.Kind = "v1/PersistentVolume"

const (
	hostLabel = "kubernetes.io/hostname"
	moveKey   = "move.json"
)

// Move carries what is tied to a host's earlier Nodes over to its present one. It keeps its
// progress in a ConfigMap, so each method can be cut short and called again.
type Move struct {
	// From names the earlier Nodes.
	From []string `json:"from"`
	// Remade are the pods and volumes that are deleted and made again, since their tie cannot be changed.
	Remade []remade `json:"remade,omitempty"`

	host actions.Host
	note actions.Ref
	to   string
}

type remade struct {
	Ref    actions.Ref `json:"ref"`
	Object document    `json:"object"`
}

// document is an object of any kind.
type document map[string]any

// LoadMove returns the move to a Node that a ConfigMap notes. With no note, it is from nowhere.
func LoadMove(ctx context.Context, host actions.Host, note actions.Ref, to string) (*Move, error) {
	m := &Move{host: host, note: note, to: to}
	stored, err := Get[struct{ Data map[string]string }](ctx, host.Kubernetes, note)
	if err != nil {
		return m, IgnoreNotFound(err)
	}
	if err := json.Unmarshal([]byte(stored.Data[moveKey]), m); err != nil {
		return m, fmt.Errorf("%v: %w", note, err)
	}
	return m, nil
}

func (m *Move) save(ctx context.Context) error {
	encoded, err := json.Marshal(m)
	if err != nil {
		return err
	}
	return m.host.Kubernetes.Apply(ctx, m.note, NewItem(m.note, map[string]any{"data": map[string]string{moveKey: string(encoded)}}).JSON)
}

// Earlier lists the names to move away from. A host may have got one of them back.
func (m *Move) Earlier() []string {
	return slices.DeleteFunc(slices.Clone(m.From), func(name string) bool { return name == m.to })
}

// Add takes in an earlier Node, while that still exists. The present one gets its labels,
// but for those that are named, and its annotations and taints.
func (m *Move) Add(ctx context.Context, node string, except ...string) error {
	if !slices.Contains(m.From, node) {
		m.From = append(m.From, node)
	}
	if err := m.inherit(ctx, node, except); err != nil {
		return err
	}
	for _, q := range []actions.Query{{Kind: persistentVolume}, PodsOn(node, "", "")} {
		err := m.eachTied(ctx, q, func(ref actions.Ref, object document) error {
			phase := object.at("status")["phase"]
			ended := q.Kind == PodKind && (phase == "Succeeded" || phase == "Failed")
			if ended || slices.ContainsFunc(m.Remade, func(r remade) bool { return r.Ref == ref }) {
				return nil
			}
			annotations := object.at("metadata").at("annotations")
			for key, value := range annotations {
				if value == node { // a provisioner notes where it has made a volume
					annotations[key] = m.to
				}
			}
			m.Remade = append(m.Remade, remade{ref, object.blueprint()})
			return nil
		})
		if err != nil {
			return err
		}
	}
	return m.save(ctx)
}

func (m *Move) inherit(ctx context.Context, name string, except []string) error {
	type node struct {
		Object
		Spec struct{ Taints []map[string]string }
	}
	old, oldErr := Get[node](ctx, m.host.Kubernetes, NodeRef(name))
	own, ownErr := Get[node](ctx, m.host.Kubernetes, NodeRef(m.to))
	if err := errors.Join(oldErr, ownErr); err != nil {
		return err
	}
	// Kubernetes and k3s describe the Node itself by these.
	reported := func(key string) bool { return strings.Contains(key, "kubernetes.io/") || strings.Contains(key, "k3s.") }
	labels, annotations, taints := map[string]string{}, map[string]string{}, own.Spec.Taints
	for key, value := range old.Labels {
		if _, has := own.Labels[key]; !has && !slices.Contains(except, key) {
			labels[key] = value
		}
	}
	for key, value := range old.Annotations {
		if _, has := own.Annotations[key]; !has && !reported(key) {
			annotations[key] = value
		}
	}
	patch := document{"metadata": document{"labels": labels, "annotations": annotations}}
	for _, taint := range old.Spec.Taints {
		same := func(t map[string]string) bool { return t["key"] == taint["key"] && t["effect"] == taint["effect"] }
		if !strings.HasPrefix(taint["key"], "node.kubernetes.io/") && !slices.ContainsFunc(taints, same) {
			taints = append(taints, taint)
			patch["spec"] = document{"taints": taints}
		}
	}
	return Set(ctx, m.host.Kubernetes, NodeRef(m.to), patch)
}

// Carry follows the deletion of the earlier Nodes. It ties workloads to the present one,
// and waits, as [Await] does, until the pods and volumes are made again.
func (m *Move) Carry(ctx context.Context, limit time.Duration) error {
	api := m.host.Kubernetes
	for _, kind := range []actions.Kind{Deployment, DaemonSet, "apps/v1/StatefulSet", "apps/v1/ReplicaSet"} {
		err := m.eachTied(ctx, actions.Query{Kind: kind}, func(ref actions.Ref, object document) error {
			pod := object.at("spec").at("template").at("spec")
			ties := document{"nodeName": pod["nodeName"], "nodeSelector": pod["nodeSelector"], "affinity": pod["affinity"]}
			return Set(ctx, api, ref, ties, "spec", "template", "spec")
		})
		if err != nil {
			return err
		}
	}
	for _, node := range m.Earlier() { // Kubernetes would leave them for a minute
		if err := DeleteAll(ctx, api, PodsOn(node, "", "")); err != nil {
			return err
		}
	}
	err := Await(ctx, m.host, limit, func() string {
		var left []string
		for _, r := range m.Remade {
			if done, err := m.remake(ctx, r); !done {
				left = append(left, Explain(fmt.Sprintf("%v to move to Node %s", r.Ref, m.to), err))
			}
		}
		return All(left...)
	})
	if err != nil || len(m.Remade) == 0 {
		return err
	}
	m.Remade = nil
	return m.save(ctx)
}

// remake takes one step. A volume's claim binds to it again by itself.
func (m *Move) remake(ctx context.Context, r remade) (done bool, err error) {
	api := m.host.Kubernetes
	live, err := Get[document](ctx, api, r.Ref)
	switch {
	case errors.Is(err, actions.ErrNotFound):
		m.retie(r.Object["spec"])
		encoded, _ := json.Marshal(r.Object) // it was decoded from JSON
		err = api.Apply(ctx, r.Ref, encoded)
		return err == nil, err
	case err != nil || !m.retie(live["spec"]):
		return err == nil, err
	case r.Ref.Kind == persistentVolume:
		if err := Set(ctx, api, r.Ref, "Retain", "spec", "persistentVolumeReclaimPolicy"); err != nil {
			return false, err
		}
	}
	if err := Delete(ctx, api, r.Ref); err != nil {
		return false, err
	}
	return false, Set(ctx, api, r.Ref, nil, "metadata", "finalizers")
}

// End deletes the note.
func (m *Move) End(ctx context.Context) error { return Delete(ctx, m.host.Kubernetes, m.note) }

// eachTied visits the objects that name an earlier Node and that no controller owns, as
// they would be if they named the present one.
func (m *Move) eachTied(ctx context.Context, q actions.Query, visit func(actions.Ref, document) error) error {
	objects, err := List[document](ctx, m.host.Kubernetes, q)
	for _, object := range objects {
		metadata := object.at("metadata")
		if metadata["ownerReferences"] == nil && metadata["deletionTimestamp"] == nil && m.retie(object["spec"]) {
			ref := actions.Ref{Kind: q.Kind}
			ref.Name, _ = metadata["name"].(string)
			ref.Namespace, _ = metadata["namespace"].(string)
			object["apiVersion"], object["kind"] = q.Kind.APIVersion(), q.Kind.Name()
			err = errors.Join(err, visit(ref, object))
		}
	}
	return err
}

// retie puts the present name wherever a spec chooses a Node by an earlier one, and
// reports whether it does so anywhere.
func (m *Move) retie(spec any) (changed bool) {
	rename := func(value any) any {
		if name, _ := value.(string); name != m.to && slices.Contains(m.From, name) {
			changed = true
			return m.to
		}
		return value
	}
	switch spec := spec.(type) {
	case []any:
		for _, item := range spec {
			changed = m.retie(item) || changed
		}
	case map[string]any:
		if names, _ := spec["values"].([]any); spec["key"] == hostLabel || spec["key"] == "metadata.name" {
			for i := range names {
				names[i] = rename(names[i])
			}
		}
		for key, value := range spec {
			if key == "nodeName" || key == hostLabel {
				spec[key] = rename(value)
			} else if m.retie(value) {
				changed = true
			}
		}
	}
	return changed
}

func (d document) at(key string) document {
	inner, _ := d[key].(map[string]any)
	return inner
}

// blueprint returns what it takes to make the object again.
func (d document) blueprint() document {
	metadata := map[string]any{}
	for _, key := range []string{"name", "namespace", "labels", "annotations"} {
		if value := d.at("metadata")[key]; value != nil {
			metadata[key] = value
		}
	}
	delete(d.at("spec"), "ephemeralContainers") // no new pod may have any
	return document{"apiVersion": d["apiVersion"], "kind": d["kind"], "metadata": metadata, "spec": d["spec"]}
}
