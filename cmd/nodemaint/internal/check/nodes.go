package check

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/mod/semver"

	"github.com/nodefsm/nodefsm/cmd/internal/maintconfig"
	"github.com/nodefsm/nodefsm/cmd/nodemaint/internal/cluster"
	"github.com/nodefsm/nodefsm/states/maintenance"
)

func (e *Evaluator) anyLabel(c maintconfig.AnyLabel) Result {
	name := e.labelled.get(e.view.Version(), c.Match, func() string {
		for _, node := range e.view.All() {
			if c.In(node.Labels) {
				return node.Name
			}
		}
		return ""
	})
	if name == "" {
		return result(false, "no node matches")
	}
	return result(true, "%s matches", name)
}

func (e *Evaluator) nodeCount(c maintconfig.NodeCount) Result {
	size := e.sizes.get(e.view.Version(), struct{}{}, func() int { return len(e.view.All()) })
	return result(size >= c.Count, "nodes: %d, wanted: %d", size, c.Count)
}

func (e *Evaluator) maxMaintenance(c maintconfig.MaxMaintenance, s Subject) Result {
	var names []string
	for _, other := range e.view.Maintained() {
		// A write in doubt holds a place against others, but not against its own repetition.
		own := other.Name == s.Node.Name && s.Node.State() != maintenance.InMaintenance
		if !own && counts(c, other, s) {
			names = append(names, other.Name)
		}
	}
	r := result(len(names) < c.Max, "%d in maintenance, at most %d", len(names), c.Max)
	if len(names) > 0 {
		r.Reason += fmt.Sprintf(" (such as %s)", slices.Min(names))
	}
	return r
}

func counts(c maintconfig.MaxMaintenance, other *cluster.Node, s Subject) bool {
	for _, key := range c.GroupBy {
		if group := s.Node.Labels[key]; group != "" && other.Labels[key] != group {
			return false
		}
	}
	if c.Profile != "" && !other.Has(c.Profile) {
		return false
	}
	var latest time.Time
	for profile, stay := range other.Record.Profiles {
		if (c.Profile == "" || c.Profile == profile) && stay.Transition.After(latest) {
			latest = stay.Transition
		}
	}
	// A node that does not say since when it is in maintenance is never skipped.
	return c.SkipAfter == 0 || latest.IsZero() || s.Now.Sub(latest) < c.SkipAfter
}

type versionScope struct{ key, profile string }

func (e *Evaluator) clusterSemver(c maintconfig.ClusterSemver, s Subject) (Result, error) {
	own, ok := version(s.Node, c.Key)
	if !ok {
		return Result{}, fmt.Errorf("label %s is %q, not a version such as 1.2.3", c.Key, s.Node.Labels[c.Key])
	}
	scope := versionScope{key: c.Key}
	if c.ProfileScoped {
		scope.profile = s.Profile
	}
	newest := e.newest.get(e.view.Version(), scope, func() (newest string) {
		for _, node := range e.view.All() {
			if v, ok := version(node, c.Key); ok && semver.Compare(v, newest) > 0 && (!c.ProfileScoped || node.Has(s.Profile)) {
				newest = v
			}
		}
		return newest
	})
	return result(semver.Compare(own, newest) < 0, "the node has %s, the newest is %s", own[1:], strings.TrimPrefix(newest, "v")), nil
}

// version reads a label as a full semantic version, in the form that semver wants.
func version(node *cluster.Node, key string) (string, bool) {
	v := "v" + node.Labels[key]
	return v, semver.Canonical(v) == v
}

// queue sums up the nodes of one profile.
type queue struct {
	operational int
	// unmarked is a node that waits for maintenance and has no marked pod.
	unmarked string
}

func (e *Evaluator) affinity(ctx context.Context, c maintconfig.Affinity, s Subject) (Result, error) {
	if state := s.stay().Current; state != maintenance.Required {
		return Result{}, fmt.Errorf("affinity applies only in %s, and the node is %s", maintenance.Required, state)
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	podVersion, err := e.pods.Sync(ctx)
	if err != nil {
		return Result{}, err
	}
	if !e.pods.MarkedOn(s.Node.Name) {
		return result(true, "no pod here prefers operational nodes"), nil
	}
	q := e.queues.get(e.view.Version()+podVersion, s.Profile, func() (q queue) {
		for _, node := range e.view.All() {
			switch state := node.Record.Profiles[s.Profile].Current; {
			case state == maintenance.Operational:
				q.operational++
			case state == maintenance.Required && !e.pods.MarkedOn(node.Name):
				q.unmarked = node.Name
			}
		}
		return q
	})
	switch {
	case c.MinOperational > 0 && q.operational >= c.MinOperational:
		return result(true, "%d operational, %d wanted", q.operational, c.MinOperational), nil
	case q.unmarked != "":
		return result(false, "%s has no pod that prefers operational nodes, and goes first", q.unmarked), nil
	default:
		return result(true, "every waiting node has a pod that prefers operational nodes"), nil
	}
}
