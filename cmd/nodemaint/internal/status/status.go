// Package status holds what each node's latest pass found. As JSON it is the
// document at /api/v1/info, in which only the fields marked omitempty or omitzero
// are not sapcc/maintenance-controller's.
package status

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/nodefsm/nodefsm/cmd/nodemaint/internal/drain"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/states/maintenance"
)

// Node is one pass over one node.
type Node struct {
	Name     string            `json:"node"`
	Labels   map[string]string `json:"labels"`
	Updated  time.Time         `json:"updated"`
	Profiles []Profile         `json:"profiles"`
	// Error says why the node was left as it is.
	Error    string   `json:"error,omitempty"`
	Warnings []string `json:"warnings,omitempty"`
	// Stranded lists the profiles that have left the config in the middle of a round.
	Stranded []string `json:"stranded,omitempty"`
	// CordonedBy is empty for a cordon that no profile will lift.
	Cordoned   bool     `json:"cordoned,omitempty"`
	CordonedBy []string `json:"cordonedBy,omitempty"`
	// Drain lists the pods that a drain waits for.
	Drain []drain.Pod `json:"drain,omitempty"`
}

// Profile is the step of one profile.
type Profile struct {
	Name string `json:"name"`
	// State is the one before the pass. Current is the one stored after it.
	State   fsm.State `json:"state"`
	Current fsm.State `json:"current,omitempty"`
	Since   time.Time `json:"since,omitzero"`
	Held    bool      `json:"held,omitempty"`
	Applied Applied   `json:"applied"`
}

// Applied is what came of a step.
type Applied struct {
	Next        fsm.State    `json:"next"`
	Error       string       `json:"error"`
	Transitions []Transition `json:"transitions"`
	WaitingFor  string       `json:"waitingFor,omitempty"`
}

// Transition is one way out of the state, and whether it was open.
type Transition struct {
	Passed    bool                   `json:"passed"`
	Target    fsm.State              `json:"target"`
	Error     string                 `json:"error"`
	Chain     Chain                  `json:"chain"`
	Obstacles []maintenance.Obstacle `json:"-"`
}

// Chain is the condition of a transition, with its checks by name.
type Chain struct {
	Passed     bool             `json:"passed"`
	Expression string           `json:"expression"`
	Checks     map[string]Check `json:"info"`
}

// Check is the value of a check.
type Check struct {
	Type    string  `json:"id"`
	Passed  bool    `json:"passed"`
	Finding Finding `json:"info"`
}

// Finding is what the value of a check rests on.
type Finding struct {
	Reason string `json:"reason,omitempty"`
}

// Failure returns the error of a profile's step, or nothing.
func (n Node) Failure(profile string) string {
	for _, p := range n.Profiles {
		if p.Name == profile {
			return p.Applied.Error
		}
	}
	return ""
}

// Board holds the nodes by name. The zero value is empty, and safe for concurrent use.
type Board struct {
	mu    sync.Mutex
	nodes map[string]Node
}

// Set adds or replaces a node, which must not be modified afterwards.
func (b *Board) Set(node Node) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.nodes == nil {
		b.nodes = map[string]Node{}
	}
	b.nodes[node.Name] = node
}

// Get returns the zero value for a node that has had no pass.
func (b *Board) Get(name string) Node {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.nodes[name]
}

// Remove forgets a node.
func (b *Board) Remove(name string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.nodes, name)
}

// List returns the nodes in order of name.
func (b *Board) List() []Node {
	b.mu.Lock()
	list := slices.AppendSeq(make([]Node, 0, len(b.nodes)), maps.Values(b.nodes))
	b.mu.Unlock()
	slices.SortFunc(list, func(x, y Node) int { return cmp.Compare(x.Name, y.Name) })
	return list
}
