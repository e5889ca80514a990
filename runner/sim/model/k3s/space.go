package k3s

import (
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/nodefsm/nodefsm/actions"
)

const (
	// DefaultQuota is etcd's, where no "etcd-arg" sets another.
	DefaultQuota = 2 << 30
	// emptySize is the file of a cluster with nothing but its add-ons.
	emptySize = 8 << 20
)

var errNoSpace = errors.New("etcdserver: mvcc: database space exceeded")

// Space is what a cluster's data takes in each member's file, in bytes.
type Space struct {
	// Live is what the users' objects take, and History what a compaction would free.
	Live, History int64
}

func (c *Cluster) inUse() int64 { return emptySize + c.Live + c.History }

// Size returns that of a member's file.
func (c *Cluster) Size(m Member) int64 { return c.inUse() + m.Unused }

// Grow stands for many writes. They take a file's unused pages first. As in etcd's
// quota.go, a member whose file passes its quota raises an alarm.
func (c *Cluster) Grow(by Space) {
	c.Live, c.History = c.Live+by.Live, c.History+by.History
	for i := range c.Members {
		c.Members[i].Unused = max(0, c.Members[i].Unused-by.Live-by.History)
	}
	c.checkQuotas()
}

func (c *Cluster) checkQuotas() {
	for _, s := range c.servers {
		if m := c.find(s.member); m != nil && m.Alarm == 0 && c.Size(*m) > s.quota() {
			m.Alarm = actions.NoSpace
		}
	}
}

func (s *Server) quota() int64 {
	quota := int64(DefaultQuota)
	for _, arg := range s.Config["etcd-arg"] {
		if value, set := strings.CutPrefix(arg, "quota-backend-bytes="); set {
			quota, _ = strconv.ParseInt(value, 10, 64)
		}
	}
	return quota
}

// Alarmed reports whether any member has raised an alarm.
func (c *Cluster) Alarmed() bool {
	return slices.ContainsFunc(c.Members, func(m Member) bool { return m.Alarm != 0 })
}

// full reports whether a write that adds anything is refused. A deletion never is.
func (d *Datastore) full() bool {
	if d.cluster == nil {
		return false
	}
	d.cluster.checkQuotas()
	return d.cluster.Alarmed()
}

func (c *Cluster) compact() {
	for i := range c.Members {
		c.Members[i].Unused += c.History
	}
	c.History = 0
}

// tidy is Test in k3s's pkg/etcd/etcd.go: each start defragments this member, and
// disarms its own NOSPACE.
func (m *Member) tidy() {
	if m.Unused = 0; m.Alarm == actions.NoSpace {
		m.Alarm = 0
	}
}
