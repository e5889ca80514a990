package k3s

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/runner/sim/model/kube"
	"github.com/nodefsm/nodefsm/runner/sim/model/machine"
)

const (
	nameFile  = EtcdDir + "/name"
	tombstone = EtcdDir + "/tombstone"
	walDir    = EtcdDir + "/member/wal"
	walFormat = "cluster %d member %s\n"

	etcdRole          = "node-role.kubernetes.io/etcd"
	memberAnnotation  = "etcd.k3s.cattle.io/node-name"
	addressAnnotation = "etcd.k3s.cattle.io/node-address"
	removeAnnotation  = "etcd.k3s.cattle.io/remove"
	removedAnnotation = "etcd.k3s.cattle.io/removed-node-name"
	memberFinalizer   = "wrangler.cattle.io/managed-etcd-controller"

	catchUp      = 3 * time.Second
	learnerStall = 5 * time.Minute
)

// Cluster is an etcd cluster. What it has committed is durable, so its members'
// disks only say which member they are.
type Cluster struct {
	*Datastore
	Members []Member
	// Migrated says that it got all of its founder's SQLite data.
	Migrated bool
	Space

	leader       string // see Leader
	learnerSince time.Duration
}

// Member is one entry of a cluster's member list.
type Member struct {
	Name, Node       string
	Address          netip.Addr
	Learner, Started bool
	// Unused is the part of its file that only a defragmentation gives back.
	Unused int64
	// Alarm is the one that it has raised, if any.
	Alarm actions.AlarmKind
	// Differs says that its data is not that of the others, though it serves on.
	Differs bool

	// outdated is the bootstrap data in its own copy, if it has missed a change of that.
	outdated *bootstrap
}

func (f *Fleet) newCluster(head *kube.Revision, members []Member) *Cluster {
	c := &Cluster{Datastore: f.newDatastore(kube.Open(head), func() {}), Members: members}
	c.cluster = c
	return c
}

// ClusterOnDisk returns the cluster and the member that a machine's etcd
// directory belongs to, or nil.
func (f *Fleet) ClusterOnDisk(files machine.Files) (c *Cluster, member string) {
	var i int
	if _, err := fmt.Sscanf(files.Text(EtcdLog), walFormat, &i, &member); err != nil || i >= len(f.Clusters) {
		return nil, ""
	}
	return f.Clusters[i], member
}

func (c *Cluster) find(name string) *Member {
	if i := slices.IndexFunc(c.Members, func(m Member) bool { return m.Name == name }); i >= 0 {
		return &c.Members[i]
	}
	return nil
}

func (c *Cluster) learns(name string) bool {
	m := c.find(name)
	return m != nil && m.Learner
}

// voters counts the voting members, and those of them that s can reach.
func (c *Cluster) voters(s *Server) (reached, all int) {
	for _, m := range c.Members {
		if m.Learner {
			continue
		}
		all++
		if slices.ContainsFunc(c.servers, func(other *Server) bool { return other.member == m.Name && s.talksTo(other) }) {
			reached++
		}
	}
	return reached, all
}

// talksTo reports whether two members exchange messages. For that it is enough that one
// can dial the other, as in etcd's rafthttp, from the address that its certificate has.
func (s *Server) talksTo(other *Server) bool {
	displaced := func(s *Server) bool { return len(s.Addresses) > 0 && !s.Has(s.NodeIP) }
	listed := func(s *Server) bool { m := s.Member(); return m != nil && m.Address == s.NodeIP }
	return s.Reaches(other.Machine) && (s == other || !displaced(s) && !displaced(other) && (listed(s) || listed(other)))
}

// quorate reports whether the server's datastore can commit.
func (s *Server) quorate() bool {
	if s.Cluster == nil {
		return s.Datastore != nil && s.Datastore.broken == nil
	}
	reached, all := s.Cluster.voters(s)
	return s.Member() != nil && 2*reached > all
}

// memberName reads the name file, or makes one up.
func (s *Server) memberName() (string, error) {
	if name := s.Text(nameFile); len(name) > 9 && name[len(name)-9] == '-' {
		return name, nil
	}
	name := s.NodeName + "-" + s.fleet.random(s.Machine)[:8]
	return name, s.Write(nameFile, name, 0o600)
}

func (s *Server) found() (err error) {
	if s.member, err = s.memberName(); err != nil {
		return err
	}
	s.Cluster = s.fleet.newCluster(nil, []Member{{Name: s.member, Node: s.NodeName, Address: s.NodeIP}})
	s.fleet.Clusters = append(s.fleet.Clusters, s.Cluster)
	s.log("info", "Starting etcd for new cluster")
	if s.fleet.Observer != nil {
		s.fleet.Observer.Founded(s, s.Cluster)
	}
	return s.startMember()
}

func (s *Server) startMember() error {
	if err := s.writeMember(s.Cluster); err != nil {
		return err
	}
	return s.resume()
}

// writeMember makes the member's directory, which etcd syncs.
func (s *Server) writeMember(c *Cluster) error {
	staged, log := walDir+".tmp", fmt.Sprintf(walFormat, slices.Index(s.fleet.Clusters, c), s.member)
	err := s.renewBackend()
	if err == nil && s.Exists(walDir) {
		err = s.Publish(EtcdLog, log)
	} else if err == nil {
		err = cmp.Or(s.Publish(staged+"/0.wal", log), s.Rename(staged, walDir), s.SyncPath(EtcdLog))
	}
	if err != nil {
		return fmt.Errorf("starting etcd: %w", err)
	}
	return nil
}

func (s *Server) openEtcd() error {
	if err := EtcdFlaw(s.Files); err != nil {
		return fmt.Errorf("starting etcd: %w", err)
	}
	c, member := s.fleet.ClusterOnDisk(s.Files)
	s.Cluster, s.member = c, member
	if err := s.followDisk(); err != nil {
		return err
	}
	return s.unlockMember(c.Store)
}

func (s *Server) resume() error {
	m := s.Member()
	if m == nil {
		s.removed()
		return hang{}
	}
	if err := cmp.Or(s.checkDowngrade(), s.checkHashes()); err != nil {
		return err
	}
	m.Started = true
	m.tidy()
	s.Cluster.attach(s)
	s.Cluster.raiseVersion()
	s.fleet.notifyAll()
	return nil
}

// testMember is Test in k3s's pkg/etcd/etcd.go, which holds up the start while etcd runs.
func (s *Server) testMember() error {
	switch m := s.Member(); {
	case m == nil:
		return hang{}
	case m.Address != s.NodeIP:
		s.log("info", fmt.Sprintf("Failed to test etcd connection: this server is a not a member of the etcd cluster. Found [%s=https://%v], expect: %s=https://%v",
			m.Name, netip.AddrPortFrom(m.Address, 2380), m.Name, netip.AddrPortFrom(s.NodeIP, 2380)))
		return errPending
	}
	return nil
}

// removed is what a member does when it learns that it is none. k3s stays alive.
func (s *Server) removed() {
	_ = s.Write(tombstone, "", 0o600)
	s.log("info", "This node has been removed from the cluster - please restart k3s to rejoin the cluster")
}

// peer returns the server that the "server" setting names.
func (s *Server) peer() (*Server, error) {
	target := s.Config.Get("server")
	if u, err := url.Parse(target); err == nil {
		address, _ := netip.ParseAddr(u.Hostname())
		if peer := s.fleet.servers[s.Dial(address)]; peer != nil && peer != s && peer.Datastore != nil && peer.Password != "" {
			return peer, nil
		}
	}
	return nil, fmt.Errorf("failed to get CA certs: Get %q: connect: connection refused", target+"/cacerts")
}

// bootstrapFailure is worded as k3s logs it.
type bootstrapFailure string

func (f bootstrapFailure) Error() string {
	return "Error: preparing server: failed to bootstrap cluster data: " + string(f)
}

// fetchBootstrap checks the server, then the settings, and only then the password.
func (s *Server) fetchBootstrap() error {
	token := s.Config.Get("token")
	peer, err := s.peer()
	if err == nil {
		err = cmp.Or(peer.serving.validAt(s.Now()), peer.checkAuthority(token))
	}
	if err != nil {
		return bootstrapFailure("failed to check if bootstrap data has been initialized: failed to validate token: " + err.Error())
	}
	if err := peer.authenticate(token); err != nil {
		s.log("warning", "Skipping cluster configuration validation: "+err.Error())
		return bootstrapFailure(err.Error())
	}
	switch key := s.Config.mismatch(peer.Config); {
	case key != "":
		s.log("warning", "critical configuration mismatched: "+key)
		return bootstrapFailure("failed to validate server configuration: critical configuration value mismatch between servers")
	case peer.Cluster == nil:
		return bootstrapFailure("etcd disabled")
	case storedBootstrap(peer.Cluster.Store) == nil:
		return bootstrapFailure(errUnavailable.Error())
	}
	s.Cluster = peer.Cluster
	return s.reconcile(storedBootstrap(peer.Cluster.Store))
}

func (s *Server) addLearner() (err error) {
	if s.member, err = s.memberName(); err != nil {
		return err
	}
	c := s.Cluster
	reached, all := c.voters(s)
	for i, m := range c.Members {
		switch {
		case 2*reached <= all:
		case !m.Started && m.Address == s.NodeIP:
			c.Members[i].Name = s.member // etcd knows it by its address alone so far
			return nil
		case m.Name == s.member:
			return orderly{errors.New("etcd cluster join failed: member has already been bootstrapped")}
		case m.Node == s.NodeName:
			_ = s.Remove(nameFile)
			return orderly{errors.New("etcd cluster join failed: duplicate node name found, please use a unique name for this node")}
		}
	}
	if reached < all || slices.ContainsFunc(c.Members, func(m Member) bool { return m.Learner }) {
		s.log("info", "Waiting for other members to finish joining etcd cluster: etcdserver: unhealthy cluster")
		return errPending
	}
	s.log("info", "Adding member "+s.member+" to etcd cluster")
	c.Members = append(c.Members, Member{Name: s.member, Node: s.NodeName, Address: s.NodeIP, Learner: true})
	c.learnerSince = s.Site.Elapsed()
	c.kick()
	if s.fleet.Observer != nil {
		s.fleet.Observer.Joined(s, c)
	}
	return nil
}

// lead is the leader's work: it promotes or evicts a learner. It reports
// whether there is still one.
func (c *Cluster) lead(leader *Server) bool {
	i := slices.IndexFunc(c.Members, func(m Member) bool { return m.Learner })
	if i < 0 {
		return false
	}
	learner, waited := &c.Members[i], leader.Site.Elapsed()-c.learnerSince
	running := slices.ContainsFunc(c.servers, func(s *Server) bool { return s.member == learner.Name && leader.Reaches(s.Machine) })
	switch {
	case running && waited >= catchUp:
		learner.Learner = false
	case !running && waited >= learnerStall:
		c.remove(learner.Node)
	default:
		return true
	}
	return false
}

// release is k3s's controller for a Node that is deleted, or annotated for the
// removal of its member. It knows the member only by the Node's annotations.
func (c *Cluster) release(node *kube.Object) {
	annotation := func(key string) string { return kube.Field[string](node, "metadata", "annotations", key) }
	if m := c.find(annotation(memberAnnotation)); m != nil && node.Label(etcdRole) != "" && m.Address.String() == annotation(addressAnnotation) {
		c.remove(m.Node)
	}
}

// dismiss is sync in k3s's pkg/etcd/member_controller.go. It removes the member of a Node
// that is annotated for that, and takes the annotation back once the Node has another.
func (c *Cluster) dismiss(node *kube.Object) {
	annotation := func(key string) string { return kube.Field[string](node, "metadata", "annotations", key) }
	name, removed := annotation(memberAnnotation), annotation(removedAnnotation)
	switch {
	case annotation(removeAnnotation) != "true", name == "", name == removed:
	case removed != "":
		_ = c.Patch(node.Ref, kube.At(kube.Doc{removeAnnotation: "false", removedAnnotation: nil}, "metadata", "annotations"))
	default:
		c.release(node)
		_ = c.Patch(node.Ref, kube.At(kube.Doc{removedAnnotation: name, memberAnnotation: nil, addressAnnotation: nil}, "metadata", "annotations"))
	}
}

// remove takes a node's member out, unless no other votes (etcd's IsReadyToRemoveVotingMember).
func (c *Cluster) remove(node string) {
	if !slices.ContainsFunc(c.Members, func(m Member) bool { return m.Node != node && !m.Learner }) {
		return
	}
	c.Members = slices.DeleteFunc(c.Members, func(m Member) bool { return m.Node == node })
	for _, s := range c.servers {
		if s.NodeName == node {
			s.removed()
		}
	}
	c.expireLeases()
	c.fleet.notifyAll()
}
