package k3s

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"net/netip"
	"slices"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/internal/k3sapi"
)

// resetAnnotation has a member's [actions.Memory.Reset], on its Node.
const resetAnnotation = "nodefsm.github.io/reset"

// movedAnnotation has the address of a member that has been recovered and has moved. It puts that
// on its Node in the history that it has ended, whose members could not find it otherwise.
const movedAnnotation = "nodefsm.github.io/moved-to"

// canvassLimit is how long a peer gets to answer all questions.
const canvassLimit = 10 * time.Second

// witness is what one peer says of the cluster.
type witness struct {
	actions.Peer
	// alive says that its k3s answers and holds the token, and kin that it has this node's CA.
	alive, kin bool
	// refuses says that it has another token.
	refuses bool
	// lists says that its etcd has this node, at its present address.
	lists bool
	// serves says that it has quorum, in the history that began with reset.
	serves bool
	reset  actions.Reset
}

// canvass asks every peer at once. One that lists this node is asked whether it serves
// only if that is insisted on, or it is a former one, since that costs it more.
func (s *Steps) canvass(ctx context.Context, join Join, insist bool) []witness {
	peers := s.whomToAsk(ctx, join, insist)
	ctx, cancel := actions.WithTimeout(ctx, s.Clock, canvassLimit)
	defer cancel()
	tokens := s.keyring().tokens() // while the token changes, each peer takes only the one that it started with
	if len(tokens) == 0 {
		tokens = []Token{join.Token}
	}
	witnesses, heard := make([]witness, len(peers)), make([]chan struct{}, len(peers))
	for i, peer := range peers {
		heard[i] = make(chan struct{})
		s.Clock.Go(func() {
			defer close(heard[i])
			join := join
			for _, join.Token = range tokens {
				if witnesses[i] = s.question(ctx, peer, join, insist); !witnesses[i].refuses {
					break
				}
			}
		})
	}
	for _, done := range heard {
		s.Clock.Wait(context.WithoutCancel(ctx), actions.Forever, done)
	}
	return witnesses
}

// whomToAsk returns the known peers. Any other address where a member may be, which has
// moved or is yet to be noted, is added as a former peer's, so that nobody counts twice.
func (s *Steps) whomToAsk(ctx context.Context, join Join, insist bool) []actions.Peer {
	ctx, cancel := actions.WithTimeout(ctx, s.Clock, canvassLimit)
	defer cancel()
	m := s.Memory()
	peers, leads := knownPeers(m), append([]netip.Addr{join.JoinServer}, s.searched().found...)
	if !m.JoinedAs.IsValid() { // it has yet to note them, or has lost its record
		peers = s.compareWithEtcd(ctx, peers, true)
	} else if insist {
		members, _ := s.Etcd.Members(ctx) // this needs no quorum, and an etcd that is down has no leads
		for _, member := range members {
			if member.Address.IsValid() && member.Address != m.JoinedAs {
				leads = append(leads, member.Address)
			}
		}
	}
	for _, lead := range leads {
		if lead != join.Address.Addr() && !slices.ContainsFunc(peers, func(p actions.Peer) bool { return p.Address == lead }) {
			peers = append(peers, actions.Peer{Address: lead, Former: true})
		}
	}
	return peers
}

func (s *Steps) question(ctx context.Context, peer actions.Peer, join Join, insist bool) witness {
	w := witness{Peer: peer}
	server, err := s.meet(ctx, peer.Address, join.Token)
	if err != nil || peer.Address == join.Address.Addr() {
		return w
	}
	w.alive, w.kin = true, bytes.Equal(server.Authority, s.ownAuthority())
	members, err := server.Members(ctx)
	w.refuses = errors.Is(err, k3sapi.ErrWrongToken)
	w.lists = slices.ContainsFunc(members, func(m k3sapi.Member) bool {
		return m.Address() == join.Address.Addr() && (m.Name == "" || s.ownsMember(m.Name))
	})
	if err != nil || w.lists && !insist && !peer.Former || !s.Cluster.Serves(ctx, peer.Address) || halted(ctx, s.Etcd.At(peer.Address)) {
		return w
	}
	admin, err := server.Admin(ctx)
	if err != nil {
		return w
	}
	nodes, err := admin.Nodes(ctx) // a read that takes quorum
	w.serves, w.reset = err == nil, resetOf(nodes)
	if own, address := s.Owner.NodeName(), join.Address.Addr().String(); w.serves && s.Memory().Reset.After(w.reset) &&
		slices.ContainsFunc(nodes, func(n k3sapi.Node) bool {
			return n.Metadata.Name == own && n.Metadata.Annotations[movedAnnotation] != address
		}) {
		s.tolerate("telling the former peers of the new address", admin.Annotate(ctx, own, map[string]*string{movedAnnotation: &address}))
	}
	return w
}

// ownsMember knows this node's by its name, which a renamed node keeps.
func (s *Steps) ownsMember(name string) bool {
	return name != "" && (k3sapi.Member{Name: name}.Node() == s.Owner.NodeName() || name == text(s.FS, EtcdDir+"/name"))
}

// bestWitness returns a peer that serves this member's history or the latest after it.
func (s *Steps) bestWitness(witnesses []witness) (best witness) {
	for _, w := range witnesses {
		if w.serves && !s.Memory().Reset.After(w.reset) && (!best.serves || w.reset.After(best.reset)) {
			best = w
		}
	}
	return best
}

func resetOf(nodes []k3sapi.Node) (reset actions.Reset) {
	for _, node := range nodes {
		reset = laterReset(reset, node.Metadata.Annotations)
	}
	return reset
}

func laterReset(known actions.Reset, annotations map[string]string) actions.Reset {
	var noted actions.Reset
	if json.Unmarshal([]byte(annotations[resetAnnotation]), &noted) == nil && noted.After(known) {
		return noted
	}
	return known
}

// knownPeers returns all that is remembered of each peer.
func knownPeers(m actions.Memory) (peers []actions.Peer) {
	for _, address := range m.Peers {
		peers = append(peers, remembered(m, address))
	}
	return peers
}

// currentPeers is [knownPeers] without those that have left.
func currentPeers(m actions.Memory) []actions.Peer {
	return slices.DeleteFunc(knownPeers(m), func(p actions.Peer) bool { return p.Former })
}

func remembered(m actions.Memory, address netip.Addr) actions.Peer {
	if i := slices.IndexFunc(m.Roll, func(p actions.Peer) bool { return p.Address == address }); i >= 0 {
		return m.Roll[i]
	}
	return actions.Peer{Address: address}
}

// lastMember reports whether the node is known to be the only member of its etcd.
func lastMember(m actions.Memory) bool {
	return m.Stage == actions.StageMember && m.JoinedAs.IsValid() && len(currentPeers(m)) == 0
}
