package controller

import (
	"encoding/json"
	"maps"
	"slices"
	"time"

	jsonpatch "github.com/evanphx/json-patch/v5"

	"github.com/nodefsm/nodefsm/cmd/internal/maintconfig"
	"github.com/nodefsm/nodefsm/cmd/nodemaint/internal/cluster"
	"github.com/nodefsm/nodefsm/states/maintenance"
)

// draft is a copy of a node that a pass edits.
type draft struct {
	*cluster.Node
	// profiles are those that the node names and the config defines.
	profiles []*maintconfig.Profile
	// stranded are those that have left the config in the middle of a round. They keep
	// their state, in case they come back, but it counts for nothing.
	stranded  []string
	cordoners []string
}

func newDraft(stored *cluster.Node, config *maintconfig.Config, now time.Time) *draft {
	node := *stored.Node
	node.Labels, node.Annotations, node.Finalizers = map[string]string{}, map[string]string{}, slices.Clone(node.Finalizers)
	maps.Copy(node.Labels, stored.Labels)
	maps.Copy(node.Annotations, stored.Annotations)
	delete(node.Annotations, enteringAnnotation)
	d := &draft{Node: &cluster.Node{Node: &node, Record: stored.Record.Clone()}}
	maps.DeleteFunc(d.Record.Profiles, func(name string, _ cluster.Stay) bool { return !stored.Has(name) })
	for _, name := range stored.Profiles() {
		stay, begun := d.Record.Profiles[name]
		if begun && stay.Current != maintenance.Operational && config.Profiles[name] == nil {
			d.stranded = append(d.stranded, name)
		} else if profile, ok := config.Profile(name); ok {
			d.profiles = append(d.profiles, profile)
			if !begun {
				d.Record.Profiles[name] = cluster.Stay{Transition: now, Current: maintenance.Operational, Previous: maintenance.Operational}
			}
		}
	}
	d.readCordon(config)
	return d
}

// runs reports whether a profile is attached, and in the config.
func (d *draft) runs(name string) bool {
	return slices.ContainsFunc(d.profiles, func(p *maintconfig.Profile) bool { return p.Name == name })
}

// busy reports whether a profile other than the named one is in maintenance.
func (d *draft) busy(except string) bool {
	return slices.ContainsFunc(d.profiles, func(p *maintconfig.Profile) bool {
		return p.Name != except && d.Record.Profiles[p.Name].Current == maintenance.InMaintenance
	})
}

func edit(entries map[string]string, e maintconfig.Edit) {
	entries[e.Key] = e.Value
	if e.Remove {
		delete(entries, e.Key)
	}
}

func (d *draft) editFinalizer(e maintconfig.Edit) {
	switch i := slices.Index(d.Finalizers, e.Key); {
	case e.Remove && i >= 0:
		d.Finalizers = slices.Delete(d.Finalizers, i, i+1)
	case !e.Remove && i < 0 && d.DeletionTimestamp == nil: // the API takes no new one after that
		d.Finalizers = append(d.Finalizers, e.Key)
	}
}

// patch brings the state label and the annotations up to date, and returns the
// merge patch that turns stored, and only that version of it, into the draft. It
// returns nil if they do not differ.
func (d *draft) patch(stored *cluster.Node) ([]byte, error) {
	rank := 0
	for _, p := range d.profiles {
		rank = max(rank, slices.Index(maintenance.States(), d.Record.Profiles[p.Name].Current))
	}
	d.Labels[cluster.StateLabel] = string(maintenance.States()[rank])
	d.writeCordon()
	if !d.Record.Equal(stored.Record) {
		record, err := json.Marshal(d.Record)
		if err != nil {
			return nil, err
		}
		d.Annotations[cluster.RecordAnnotation] = string(record)
	}
	if maps.Equal(d.Labels, stored.Labels) && maps.Equal(d.Annotations, stored.Annotations) &&
		slices.Equal(d.Finalizers, stored.Finalizers) && d.Spec.Unschedulable == stored.Spec.Unschedulable {
		return nil, nil
	}
	return jsonpatch.CreateMergePatch(editable(stored, ""), editable(d.Node, stored.ResourceVersion))
}

// editable returns as JSON the parts of a node that a pass can change.
func editable(node *cluster.Node, resourceVersion string) []byte {
	var parts struct {
		Metadata struct {
			ResourceVersion string            `json:"resourceVersion"`
			Labels          map[string]string `json:"labels"`
			Annotations     map[string]string `json:"annotations"`
			Finalizers      []string          `json:"finalizers,omitempty"`
		} `json:"metadata"`
		Spec struct {
			Unschedulable bool `json:"unschedulable"`
		} `json:"spec"`
	}
	m := &parts.Metadata
	m.ResourceVersion, m.Labels, m.Annotations, m.Finalizers = resourceVersion, node.Labels, node.Annotations, node.Finalizers
	parts.Spec.Unschedulable = node.Spec.Unschedulable
	text, _ := json.Marshal(parts) // strings and booleans cannot fail
	return text
}
