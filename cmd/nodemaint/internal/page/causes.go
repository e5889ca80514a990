package page

import (
	"cmp"
	"slices"

	"github.com/nodefsm/nodefsm/cmd/nodemaint/internal/status"
	"github.com/nodefsm/nodefsm/states/maintenance"
)

// A cause is why a node waits or needs a person, in words that are the same for all
// the nodes that it applies to, so that they can be counted and listed.

func nodeCauses(node status.Node) (causes []string) {
	add := func(applies bool, cause string) {
		if applies && !slices.Contains(causes, cause) {
			causes = append(causes, cause)
		}
	}
	for _, pod := range node.Drain {
		add(pod.Budget != "", "The disruption budget "+pod.Budget+" blocks a drain")
	}
	add(node.Error != "", "The node cannot be read or written")
	for _, p := range node.Profiles {
		add(p.Held, "Profile "+p.Name+" is held")
		add(!p.Held && p.Applied.Error != "", "A check or trigger of profile "+p.Name+" fails")
	}
	for _, name := range node.Stranded {
		add(true, "Profile "+name+" has left the config in the middle of a round")
	}
	add(node.Cordoned && len(node.CordonedBy) == 0, "No profile will lift the node's cordon")
	return causes
}

func profileCauses(p status.Profile) (causes []string) {
	switch {
	case p.Held:
		return []string{"the profile is held"}
	case p.Applied.Error != "":
		return []string{"an error"}
	case p.Applied.WaitingFor != "":
		return []string{"the drain has pods left"}
	case p.Current != p.State:
		return nil
	case len(p.Applied.Transitions) == 0:
		return []string{"no transition leads out"}
	}
	for _, t := range onward(p) {
		for _, obstacle := range t.Obstacles {
			if !slices.Contains(causes, obstacle.Text) {
				causes = append(causes, obstacle.Text)
			}
		}
	}
	return causes
}

// onward lists the transitions that a node waits for. One that waits for its turn
// does not wait for the need to go away.
func onward(p status.Profile) []status.Transition {
	enters := func(t status.Transition) bool { return t.Target == maintenance.InMaintenance }
	if p.State != maintenance.Required || !slices.ContainsFunc(p.Applied.Transitions, enters) {
		return p.Applied.Transitions
	}
	return slices.DeleteFunc(slices.Clone(p.Applied.Transitions), func(t status.Transition) bool { return !enters(t) })
}

// tally counts nodes by cause.
type tally map[string]int

func (t tally) add(causes []string) {
	for _, cause := range causes {
		t[cause]++
	}
}

type counted struct {
	Cause string
	Nodes int
}

// Ranked puts the commonest cause first.
func (t tally) Ranked() []counted {
	var list []counted
	for cause, nodes := range t {
		list = append(list, counted{cause, nodes})
	}
	slices.SortFunc(list, func(a, b counted) int { return cmp.Or(b.Nodes-a.Nodes, cmp.Compare(a.Cause, b.Cause)) })
	return list
}
