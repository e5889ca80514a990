package k3s

import (
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"io"
	"net/netip"
	"slices"
	"time"

	"github.com/nodefsm/nodefsm/actions"
)

const defragmentTime = 3 * time.Second

// Etcd returns the [actions.Etcd] of the client's machine.
func (c *Client) Etcd() actions.Etcd { return etcdClient{c, netip.AddrFrom4([4]byte{127, 0, 0, 1})} }

type etcdClient struct {
	*Client
	address netip.Addr
}

// ID returns the number by which etcd knows the member.
func (m Member) ID() actions.MemberID {
	h := fnv.New64a()
	h.Write([]byte(m.Name))
	return actions.MemberID(h.Sum64())
}

// Leader returns the server that leads, or nil. One stays the leader while it has quorum.
func (c *Cluster) Leader() *Server {
	var first *Server
	for _, s := range c.servers {
		switch {
		case !s.quorate() || c.learns(s.member):
		case s.member == c.leader:
			return s
		case first == nil:
			first = s
		}
	}
	if first != nil {
		c.leader = first.member
	}
	return first
}

// server returns the one whose member answers any call, as a learner does not (etcd's v3rpc/interceptor.go).
func (c etcdClient) server(ctx context.Context) (*Server, error) {
	s, err := c.listener(ctx)
	if err == nil && s.Cluster.learns(s.member) {
		return nil, errors.New("etcdserver: rpc not supported for learner")
	}
	return s, err
}

// listener returns the one whose member serves clients. It begins to once it has had quorum
// (etcd's embed/serve.go), and goes on without.
func (c etcdClient) listener(ctx context.Context) (*Server, error) {
	if err := c.before(ctx, ""); err != nil {
		return nil, err
	}
	s := c.fleet.servers[c.machine.Dial(c.address)]
	if s == nil || s.Cluster == nil || s.Datastore == nil || s.Member() == nil || s.defragmenting || !s.apiUp && !s.quorate() || s.stopping { // k3s closes etcd first
		return nil, fmt.Errorf("etcd at %v is unavailable", netip.AddrPortFrom(c.address, 2379))
	}
	if ca := TLSDir + "/etcd/server-ca.crt"; s.Machine != c.machine && s.Text(ca) != c.machine.Text(ca) {
		return nil, errors.New("tls: failed to verify certificate: x509: certificate signed by unknown authority")
	}
	return s, nil
}

// quorate makes a call that needs quorum. One with a description is a side effect.
func (c etcdClient) quorate(ctx context.Context, effect string, do func(*Server)) error {
	s, err := c.server(ctx)
	if err == nil && !s.quorate() {
		err = errors.New("etcdserver: request timed out")
	}
	if err == nil && effect != "" {
		err = c.before(ctx, effect)
	}
	if err == nil {
		do(s)
	}
	return err
}

func (c etcdClient) Keys(ctx context.Context, prefix string) (keys []string, err error) {
	err = c.quorate(ctx, "", func(s *Server) { keys = s.Cluster.Keys(prefix) })
	return keys, err
}

func (c etcdClient) Delete(ctx context.Context, key string) error {
	return c.quorate(ctx, "delete etcd key "+key, func(s *Server) { s.Cluster.Remove(rawKey(key)) })
}

func (c etcdClient) At(address netip.Addr) actions.Etcd { return etcdClient{c.Client, address} }

func (c etcdClient) Members(ctx context.Context) ([]actions.EtcdMember, error) {
	s, err := c.server(ctx)
	if err != nil {
		return nil, err
	}
	var members []actions.EtcdMember
	for _, m := range s.Cluster.Members {
		entry := actions.EtcdMember{ID: m.ID(), Address: m.Address, Learner: m.Learner}
		if m.Started {
			entry.Name = m.Name
		}
		members = append(members, entry)
	}
	return members, nil
}

func (c etcdClient) Status(ctx context.Context) (actions.EtcdStatus, error) {
	s, err := c.listener(ctx)
	if err != nil {
		return actions.EtcdStatus{}, err
	}
	cluster, m := s.Cluster, *s.Member()
	status := actions.EtcdStatus{
		Cluster: uint64(slices.Index(c.fleet.Clusters, cluster) + 1), Self: m.ID(), Revision: int64(cluster.Number()),
		Size: cluster.Size(m), InUse: cluster.inUse(), Alarmed: cluster.Alarmed(), Learner: m.Learner,
	}
	if etcdMinor(s.Build) >= "3.6" {
		status.Quota = s.quota()
	}
	if leader := cluster.Leader(); leader != nil && s.quorate() {
		status.Leader = cluster.find(leader.member).ID()
	}
	return status, nil
}

func (c etcdClient) Alarms(ctx context.Context) (alarms []actions.EtcdAlarm, err error) {
	err = c.quorate(ctx, "", func(s *Server) {
		for _, m := range s.Cluster.Members {
			if m.Alarm != 0 {
				alarms = append(alarms, actions.EtcdAlarm{Member: m.ID(), Kind: m.Alarm})
			}
		}
	})
	return alarms, err
}

func (c etcdClient) Snapshot(ctx context.Context, w io.Writer) error {
	s, err := c.server(ctx)
	if err == nil {
		_, err = io.WriteString(w, s.Cluster.snapshot())
	}
	return err
}

// Compact drops all history, whatever the revision.
func (c etcdClient) Compact(ctx context.Context, _ int64) error {
	return c.quorate(ctx, "compact etcd", func(s *Server) { s.Cluster.compact() })
}

// Defragment returns at once, while the member stays silent for as long as the work would take.
func (c etcdClient) Defragment(ctx context.Context) error {
	return c.quorate(ctx, "defragment etcd", func(s *Server) {
		s.Member().Unused, s.defragmenting = 0, true
		s.After(defragmentTime, func() {
			s.defragmenting = false
			s.fleet.notifyAll()
		})
	})
}

// Hash tells apart only the members that differ, since all share one store.
func (c etcdClient) Hash(ctx context.Context, _ int64) (hash actions.EtcdHash, err error) {
	s, err := c.server(ctx)
	if err == nil && s.Member().Differs {
		hash.Sum = uint32(s.Member().ID())
	}
	return hash, err
}

func (c etcdClient) Disarm(ctx context.Context, alarm actions.EtcdAlarm) error {
	return c.quorate(ctx, "disarm an alarm of etcd", func(s *Server) {
		for i, m := range s.Cluster.Members {
			if m.ID() == alarm.Member && m.Alarm == alarm.Kind {
				s.Cluster.Members[i].Alarm = 0
			}
		}
	})
}

func (c etcdClient) Move(ctx context.Context, member actions.MemberID, to netip.Addr) error {
	return c.quorate(ctx, "change an address in etcd", func(s *Server) {
		for i, m := range s.Cluster.Members {
			if m.ID() == member {
				s.Cluster.Members[i].Address = to
			}
		}
		s.Cluster.expireLeases()
	})
}

func (c etcdClient) Remove(ctx context.Context, member actions.MemberID) error {
	return c.quorate(ctx, "remove a member of etcd", func(s *Server) {
		if i := slices.IndexFunc(s.Cluster.Members, func(m Member) bool { return m.ID() == member }); i >= 0 {
			s.Cluster.remove(s.Cluster.Members[i].Node)
		}
	})
}

func (c etcdClient) HandOver(ctx context.Context, to actions.MemberID) error {
	var refusal error
	err := c.quorate(ctx, "hand over etcd's leadership", func(s *Server) {
		i := slices.IndexFunc(s.Cluster.Members, func(m Member) bool { return m.ID() == to && !m.Learner })
		switch {
		case s.Cluster.Leader() != s:
			refusal = errors.New("etcdserver: not leader")
		case i < 0:
			refusal = errors.New("etcdserver: bad leader transferee")
		default:
			s.Cluster.leader = s.Cluster.Members[i].Name
		}
	})
	return errors.Join(err, refusal)
}
