package controller

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/nodefsm/nodefsm/fsm"
)

// The document at /api/v1/info. Only the fields marked omitempty are not
// sapcc/maintenance-controller's.
type (
	nodeInfo struct {
		Node     string            `json:"node"`
		Labels   map[string]string `json:"labels"`
		Updated  time.Time         `json:"updated"`
		Profiles []profileInfo     `json:"profiles"`
		Error    string            `json:"error,omitempty"`
	}
	profileInfo struct {
		Name string `json:"name"`
		// State is the one before the pass.
		State   fsm.State `json:"state"`
		Applied applied   `json:"applied"`
	}
	applied struct {
		Next        fsm.State        `json:"next"`
		Error       string           `json:"error"`
		Transitions []transitionInfo `json:"transitions"`
		WaitingFor  string           `json:"waitingFor,omitempty"`
	}
	transitionInfo struct {
		Passed bool      `json:"passed"`
		Target fsm.State `json:"target"`
		Error  string    `json:"error"`
		Chain  chainInfo `json:"chain"`
	}
	chainInfo struct {
		Passed     bool                 `json:"passed"`
		Expression string               `json:"expression"`
		Info       map[string]checkInfo `json:"info"`
	}
	checkInfo struct {
		ID     string `json:"id"`
		Passed bool   `json:"passed"`
		Info   reason `json:"info"`
	}
	reason struct {
		Reason string `json:"reason,omitempty"`
	}
)

// infos holds each node's latest pass. The zero value is empty.
type infos struct {
	mu     sync.Mutex
	byNode map[string]nodeInfo
}

func (s *infos) set(info nodeInfo) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byNode == nil {
		s.byNode = map[string]nodeInfo{}
	}
	s.byNode[info.Node] = info
}

func (s *infos) get(node string) nodeInfo {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.byNode[node]
}

func (s *infos) remove(node string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.byNode, node)
}

func (s *infos) lastError(node, profile string) string {
	for _, p := range s.get(node).Profiles {
		if p.Name == profile {
			return p.Applied.Error
		}
	}
	return ""
}

func (s *infos) list() []nodeInfo {
	s.mu.Lock()
	defer s.mu.Unlock()
	list := slices.AppendSeq([]nodeInfo{}, maps.Values(s.byNode))
	slices.SortFunc(list, func(a, b nodeInfo) int { return cmp.Compare(a.Node, b.Node) })
	return list
}
