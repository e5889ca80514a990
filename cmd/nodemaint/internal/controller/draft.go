package controller

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	jsonpatch "github.com/evanphx/json-patch/v5"

	"github.com/nodefsm/nodefsm/cmd/internal/maintconfig"
	"github.com/nodefsm/nodefsm/cmd/nodemaint/internal/cluster"
	"github.com/nodefsm/nodefsm/states/maintenance"
)

// cordonAnnotation lists the profiles that hold the node's cordon. If it is there
// and empty, any cordon is someone else's.
const cordonAnnotation = "nodefsm.github.io/cordoned-by"

// draft is a copy of a node that a pass edits.
type draft struct {
	*cluster.Node
	// profiles are those that the node names and the config defines.
	profiles  []*maintconfig.Profile
	cordoners []string
}

func newDraft(stored *cluster.Node, config *maintconfig.Config) *draft {
	node := *stored.Node
	node.Labels, node.Annotations, node.Finalizers = map[string]string{}, map[string]string{}, slices.Clone(node.Finalizers)
	maps.Copy(node.Labels, stored.Labels)
	maps.Copy(node.Annotations, stored.Annotations)
	d := &draft{Node: &cluster.Node{Node: &node, Record: stored.Record.Clone()}}
	for _, name := range stored.Profiles() {
		if profile, ok := config.Profile(name); ok {
			d.profiles = append(d.profiles, profile)
		}
	}
	return d
}

// busy reports whether a profile other than the named one is in maintenance.
func (d *draft) busy(except string) bool {
	return slices.ContainsFunc(d.Profiles(), func(name string) bool {
		return name != except && d.Record.Profiles[name].Current == maintenance.InMaintenance
	})
}

// cordoning lists the profiles that are in, or still leaving, a state that they cordon for.
func (d *draft) cordoning() []string {
	var names []string
	for _, p := range d.profiles {
		if stay := d.Record.Profiles[p.Name]; p.Cordons(stay.Current) || p.Cordons(stay.Previous) {
			names = append(names, p.Name)
		}
	}
	return names
}

// readCordon finds out who holds the cordon, and lets go of it for profiles that
// are no longer attached.
func (d *draft) readCordon() {
	if !d.Spec.Unschedulable {
		return
	}
	text, annotated := d.Annotations[cordonAnnotation]
	if !annotated { // sapcc/maintenance-controller began this maintenance
		d.cordoners = d.cordoning()
	} else if text != "" {
		d.cordoners = strings.Split(text, maintconfig.Separator)
	}
	for _, name := range slices.Clone(d.cordoners) {
		if !d.Has(name) {
			d.uncordon(name)
		}
	}
}

func (d *draft) cordon(profile string) {
	foreign := d.Spec.Unschedulable && len(d.cordoners) == 0
	if !foreign && !slices.Contains(d.cordoners, profile) {
		d.cordoners = append(d.cordoners, profile)
	}
	d.Spec.Unschedulable = true
}

func (d *draft) uncordon(profile string) {
	if i := slices.Index(d.cordoners, profile); i >= 0 {
		d.cordoners = slices.Delete(d.cordoners, i, i+1)
		d.Spec.Unschedulable = len(d.cordoners) > 0
	}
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
	// An attached profile that the config lacks for the moment keeps the node where it is.
	rank := 0
	for _, name := range d.Profiles() {
		rank = max(rank, slices.Index(maintenance.States(), d.Record.Profiles[name].Current))
	}
	d.Labels[cluster.StateLabel] = string(maintenance.States()[rank])
	edit(d.Annotations, maintconfig.Edit{
		Key: cordonAnnotation, Value: strings.Join(d.cordoners, maintconfig.Separator),
		Remove: len(d.cordoners) == 0 && len(d.cordoning()) == 0,
	})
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
