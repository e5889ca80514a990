package page

import (
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/nodefsm/nodefsm/cmd/nodemaint/internal/status"
	"github.com/nodefsm/nodefsm/states/maintenance"
)

const pageSize = 100

// view is what the template shows.
type view struct {
	Cluster
	Filter filter
	// Troubles counts the nodes that may need a person.
	Troubles tally
	Profiles []*profile
	// Rows holds the nodes from First to Last, of so many Matches.
	Rows                 []row
	First, Last, Matches int
}

func newView(c Cluster, f filter) view {
	v := view{Cluster: c, Troubles: tally{}}
	profiles := map[string]*profile{}
	if c.Config != nil {
		for name := range c.Config.Profiles {
			profiles[name] = newProfile(name, c.Config)
		}
	}
	var groups [4][]status.Node
	for _, node := range c.Nodes {
		v.Troubles.add(nodeCauses(node))
		for _, p := range node.Profiles {
			if profiles[p.Name] == nil {
				profiles[p.Name] = newProfile(p.Name, c.Config)
			}
			profiles[p.Name].add(p)
		}
		if node, ok := f.apply(node); ok {
			i := group(node)
			groups[i] = append(groups[i], node)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(profiles)) {
		v.Profiles = append(v.Profiles, profiles[name])
	}

	matches := slices.Concat(groups[:]...)
	f.Page = min(f.Page, 1+(len(matches)-1)/pageSize)
	skipped := (f.Page - 1) * pageSize
	v.Filter, v.First, v.Last, v.Matches = f, skipped+1, min(skipped+pageSize, len(matches)), len(matches)
	for _, node := range matches[skipped:v.Last] {
		v.Rows = append(v.Rows, row{node})
	}
	return v
}

// group orders the list: the nodes in maintenance, in trouble, waiting, and the rest.
// A held profile is not the trouble of each of its nodes, which would bury the others.
func group(node status.Node) int {
	rank, troubles := 0, len(nodeCauses(node))
	for _, p := range node.Profiles {
		if p.Held {
			troubles--
		}
		rank = max(rank, slices.Index(maintenance.States(), p.Current))
	}
	switch state := maintenance.States()[rank]; {
	case state == maintenance.InMaintenance:
		return 0
	case troubles > 0:
		return 1
	case state == maintenance.Required:
		return 2
	}
	return 3
}

// Age says how long ago a time was.
func (v view) Age(t time.Time) string { return duration.HumanDuration(v.Now.Sub(t)) }

// row is a node in the list.
type row struct{ status.Node }

// Onward lists the transitions that a profile of the node waits for.
func (row) Onward(p status.Profile) []status.Transition { return onward(p) }

// blockage is the pods that a drain waits for, for one reason.
type blockage struct {
	Status string
	Pods   []string
}

// Blockages groups the pods of the node's drain.
func (r row) Blockages() (all []blockage) {
	for _, pod := range r.Drain {
		i := slices.IndexFunc(all, func(b blockage) bool { return b.Status == pod.Status })
		if i < 0 {
			i, all = len(all), append(all, blockage{Status: pod.Status})
		}
		all[i].Pods = append(all[i].Pods, pod.Name)
	}
	return all
}
