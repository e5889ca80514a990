// Package cluster is what nodemaint knows of the cluster: its nodes with the state
// stored on them, its pods and its leases.
package cluster

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodefsm/nodefsm/cmd/internal/maintconfig"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/states/maintenance"
)

// The keys on a Node that sapcc/maintenance-controller uses too.
const (
	ProfileLabel     = "cloud.sap/maintenance-profile"
	StateLabel       = "cloud.sap/maintenance-state"
	LogDetailsLabel  = "cloud.sap/maintenance-log-details"
	RecordAnnotation = "cloud.sap/maintenance-data"
)

// Record is the JSON in [RecordAnnotation]. It can gain no field: the other
// controller would leave such a node alone.
type Record struct {
	Profiles map[string]Stay
	// Notifications holds the time of each notifier's last message, and under
	// owed/PROFILE/NOTIFIER that of an entry into operational whose message has yet to arrive.
	Notifications map[string]time.Time
}

// Stay is where one profile has the node, and since when.
type Stay struct {
	Transition time.Time
	// Previous differs from Current until the enter triggers have finished.
	Current, Previous fsm.State
}

// ParseRecord reads the annotation. An empty one is a node not seen before.
func ParseRecord(text string) (Record, error) {
	var r Record
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&r); err != nil && !errors.Is(err, io.EOF) {
		return Record{}, fmt.Errorf("annotation %s: %w", RecordAnnotation, err)
	}
	for _, name := range slices.Sorted(maps.Keys(r.Profiles)) {
		if state := r.Profiles[name].Current; !slices.Contains(maintenance.States(), state) {
			return Record{}, fmt.Errorf("annotation %s: profile %q is in unknown state %q", RecordAnnotation, name, state)
		}
	}
	return r, nil
}

// Clone returns a copy that can be added to.
func (r Record) Clone() Record {
	clone := Record{map[string]Stay{}, map[string]time.Time{}}
	maps.Copy(clone.Profiles, r.Profiles)
	maps.Copy(clone.Notifications, r.Notifications)
	return clone
}

// Equal reports whether two records say the same.
func (r Record) Equal(other Record) bool {
	return maps.EqualFunc(r.Notifications, other.Notifications, time.Time.Equal) &&
		maps.EqualFunc(r.Profiles, other.Profiles, func(a, b Stay) bool {
			return a.Current == b.Current && a.Previous == b.Previous && a.Transition.Equal(b.Transition)
		})
}

// Node is a Node with its record read. It is shared, and never modified.
type Node struct {
	*corev1.Node
	Record Record
	// Unreadable says why Record is empty, if the annotation is not.
	Unreadable error
}

// NewNode reads the record of a Node.
func NewNode(node *corev1.Node) *Node {
	record, err := ParseRecord(node.Annotations[RecordAnnotation])
	return &Node{node, record, err}
}

// State returns the state label.
func (n *Node) State() fsm.State { return fsm.State(n.Labels[StateLabel]) }

// Profiles lists the names in the profile label, in order and each once.
func (n *Node) Profiles() []string {
	var names []string
	for name := range strings.SplitSeq(cmp.Or(n.Labels[ProfileLabel], maintconfig.DefaultProfile), maintconfig.Separator) {
		if !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

// Has reports whether a profile is attached.
func (n *Node) Has(profile string) bool { return slices.Contains(n.Profiles(), profile) }
