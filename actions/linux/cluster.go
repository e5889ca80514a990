package linux

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/internal/input"
	"github.com/nodefsm/nodefsm/actions/k3s"
	"github.com/nodefsm/nodefsm/actions/kube"
)

// TakeOver implements [actions.Linux].
func (n *Node) TakeOver(ctx context.Context) error {
	store, err := k3s.ReadDatastore(n.FS, n.Recall, n.Past)
	entered, unknown := files.Exists(n.FS, joinFile)
	if err := cmp.Or(err, unknown, n.Inherit(ctx)); err != nil {
		return err
	}
	return n.Amend(func(m actions.Memory) actions.Memory { return n.found(m, store, entered) })
}

// Found returns the memory that [Node.TakeOver] would store.
func (n *Node) Found() actions.Memory {
	store, _ := k3s.ReadDatastore(n.FS, n.Recall, n.Past) // a plan takes what cannot be read for absent
	return n.found(n.Memory(), store, files.Present(n.FS, joinFile))
}

func (n *Node) found(m actions.Memory, store k3s.Datastore, entered bool) actions.Memory {
	role, etcd := actions.Joining, store.Member || store.OwnEtcd
	switch inherited := !files.Present(n.FS, n.Layout.VersionNote); {
	case n.WasAgent():
		m.Stage, role = actions.StageAgent, actions.Agent
	case etcd && store.SQLite && entered: // k3s has not served since: its migration may be partial
		m.Stage, role = actions.StageFounding, actions.Founding
	case etcd && !n.installed() && !inherited:
		m.Stage = actions.StageJoining
	case etcd, entered && !store.SQLite && n.installed():
		m.Stage, m.Formed = actions.StageMember, true
	}
	if m.Stage != actions.StageStandalone {
		m.Committed, m.Cluster = true, actions.Cluster{ID: clusterID, Role: role}
		noted, _ := input.ReadJSON[fellows](n.FS, peersFile) // its etcd may tell them too
		m.Peers = noted.Servers
	}
	if release := string(n.Layout.Unproven(n.FS)); release != "" {
		if m.K3s = m.K3s.Begin(release); m.Stage == actions.StageMember {
			m.Turn.PlannedWork = actions.PlannedWork{Kind: actions.ReleaseWork, Change: release}
		}
	}
	return m
}

// AcceptWish implements [actions.Converter].
func (n *Node) AcceptWish(ctx context.Context) error {
	if err := actions.Await(ctx, n.Clock, n.Changes, time.Minute, func() string {
		if _, unclear, err := n.wish(); unclear {
			return input.Missing("a usable configuration", cmp.Or[error](err, input.Pending("a usable configuration")))
		}
		return ""
	}); err != nil {
		return err
	}
	if _, err := files.Exists(n.FS, k3s.EtcdWAL); err != nil || n.Memory().Committed {
		return err // the way on depends on it
	}
	w, err := n.wantedWay()
	if err != nil {
		return err
	}
	if n.Memory().Cluster.Role == actions.Founding {
		w.Token = cmp.Or(w.Token.Password(), k3s.WrittenToken(n.FS))
	}
	n.BackUpBefore(ctx, "entering a cluster")
	return save(n.FS, joinFile, w)
}

// SyncDatastore implements [actions.Converter].
func (n *Node) SyncDatastore(context.Context) error { return n.FS.SyncAll(n.Layout.Volume) }

// RotateToken implements [actions.Founder]. No earlier backup opens with a new token.
func (n *Node) RotateToken(ctx context.Context) error {
	err := n.Steps.RotateToken(ctx)
	if err == nil {
		n.BackUpBefore(ctx, "the move to etcd")
	}
	return err
}

// ConfirmFounding implements [actions.Founder].
func (n *Node) ConfirmFounding(ctx context.Context) error {
	return n.Steps.ConfirmFounding(ctx, func() error { return n.SyncDatastore(ctx) })
}

// AwaitPeer implements [actions.Joiner].
func (n *Node) AwaitPeer(ctx context.Context) (err error) {
	if n.Memory().Cluster.Role == actions.Agent {
		_, err = n.AwaitAgentToken(ctx)
	} else {
		err = n.AwaitAdmission(ctx)
	}
	if err != nil {
		return err
	}
	return save(n.FS, joinFile, n.way())
}

// DropIdentity implements [actions.Joiner].
func (n *Node) DropIdentity(ctx context.Context) error {
	entry := n.Past.Holding(actions.AsideJoin, "the standalone node's objects and keys from before joining a cluster")
	entry.Holds, entry.Cluster = actions.HoldsStandalone, ""
	return n.Forsake(ctx, entry)
}

// AwaitJoin implements [actions.Joiner]. It also ends first boot.
func (n *Node) AwaitJoin(ctx context.Context) error {
	if err := n.Steps.AwaitJoin(ctx); err != nil {
		return err
	}
	return n.ReadyNode(ctx)
}

// fellows is the content of [peersFile].
type fellows struct {
	Servers []netip.Addr `json:"servers"`
}

// RememberPeers implements [actions.Linux].
func (n *Node) RememberPeers(ctx context.Context) error {
	return n.Steps.RememberPeers(ctx, nil, func(_ netip.Addr, peers []netip.Addr) error { return save(n.FS, peersFile, fellows{peers}) })
}

// DeleteNode implements [actions.Linux]. An agent may not delete its own, and etcd never removes its last member.
func (n *Node) DeleteNode(ctx context.Context) error {
	return actions.Await(ctx, n.Clock, n.Changes, 2*time.Second, func() string {
		members, _ := n.Etcd.Members(ctx) // a silent etcd may have others
		if len(members) == 1 || !files.Present(n.FS, k3s.EtcdWAL) || files.Present(n.FS, k3s.Tombstone) {
			return ""
		}
		for _, peer := range n.Memory().Peers { // its own k3s may be down
			if gone, _ := n.DeleteNodeAt(ctx, peer); gone {
				return ""
			}
		}
		return kube.Explain("the other servers to remove this one", kube.Delete(ctx, n.Kubernetes, kube.NodeRef(n.Owner.NodeName())))
	})
}

// ForsakeCluster implements [actions.Linux].
func (n *Node) ForsakeCluster(ctx context.Context) error {
	entry := n.Past.Holding(actions.AsideLeave, "the data and keys from before leaving a cluster")
	if n.Memory().Stage == actions.StageAgent {
		entry.Holds = actions.HoldsNoDatastore
	}
	return errors.Join(n.Forsake(ctx, entry, joinFile, peersFile), n.SyncDatastore(ctx))
}
