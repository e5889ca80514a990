package k3s

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/nodefsm/nodefsm/runner/sim/model/kube"
	"github.com/nodefsm/nodefsm/runner/sim/model/machine"
)

const resetFlag = ServerDir + "/db/reset-flag"

var snapshotOf = regexp.MustCompile(`cluster (\d+) (revision \d+\n)`)

// snapshot is what etcd's call of that name gives: its file, and then the digest of that.
func (c *Cluster) snapshot() string {
	file := boltFile(map[string]string{"data": fmt.Sprintf("cluster %d %s", slices.Index(c.fleet.Clusters, c), c.fleet.revisionLine(c.Head))})
	sum := sha256.Sum256([]byte(file))
	return file + string(sum[:])
}

// saveSnapshot is "k3s etcd-snapshot save". The running server does the work, and a save that fails exits 0.
func (f *Fleet) saveSnapshot(p *machine.Process, args []string) error {
	switch s := f.servers[p.Machine]; {
	case !slices.Equal(args, []string{"save"}):
		return errors.New("the model of k3s etcd-snapshot only has save")
	case s == nil || s.Ready() != nil:
		return errors.New("failed to get CA certs: connection refused")
	case s.Cluster == nil:
		return errors.New("see server log for details: etcd datastore disabled")
	default:
		name := fmt.Sprintf("on-demand-%s-%d", s.NodeName, p.Now().Unix())
		if s.Publish(ServerDir+"/db/snapshots/"+name, s.Cluster.snapshot()) == nil {
			p.Stderr = fmt.Sprintf("level=info msg=\"Snapshot %s saved.\"\n", name)
		}
		return nil
	}
}

// ReadSnapshot returns the cluster that a snapshot is of, and its data.
func (f *Fleet) ReadSnapshot(files machine.Files, name string) (*Cluster, *kube.Revision, error) {
	text := files.Text(name)
	file := text[:max(0, len(text)-sha256.Size)]
	if sum := sha256.Sum256([]byte(file)); file+string(sum[:]) != text {
		return nil, nil, errors.New("snapshot missing hash but --skip-hash-check=false")
	}
	match := snapshotOf.FindStringSubmatch(file)
	cluster, _ := strconv.Atoi(match[1])
	head, _ := f.parseRevision(match[2])
	return f.Clusters[cluster], head, nil
}

// reset is "k3s server --cluster-reset", after Reset and Restore in k3s's pkg/etcd/etcd.go.
// Nobody tells the former peers.
func (s *Server) reset() error {
	path := s.Config.Get("cluster-reset-restore-path")
	switch {
	case s.Config.Get("server") != "":
		return errors.New("cannot perform cluster-reset while server URL is set - remove server from configuration before resetting")
	case path == "" && s.Exists(resetFlag):
		return errors.New("cluster-reset was successfully performed, please remove the cluster-reset flag and start k3s normally")
	case path != "" && !s.Exists(path):
		return errors.New("etcd: snapshot path does not exist: " + path)
	}
	var from, made *Cluster
	var head *kube.Revision
	var list []step
	if path == "" {
		list = []step{{do: func() (err error) {
			if from, s.member = s.fleet.ClusterOnDisk(s.Files); from == nil {
				return errWALLost
			}
			head = cmp.Or(s.fleet.heard[s.member], from.Head)
			return cmp.Or(EtcdFlaw(s.Files), s.unlock(storedBootstrap(from.Store)))
		}}}
	} else {
		list = []step{
			{"k3s renames its etcd away", func() error {
				return cmp.Or(s.MkdirAll(EtcdDir, 0o700), s.Rename(EtcdDir, EtcdDir+"-old-"+s.fleet.random(s.Machine)[:8]))
			}},
			{do: func() (err error) {
				from, head, err = s.fleet.ReadSnapshot(s.Files, path)
				return err
			}},
		}
	}
	s.run(append(list,
		step{"k3s takes a new name and writes its reset flag", func() (err error) {
			_ = s.Remove(nameFile)
			if s.member, err = s.memberName(); err != nil {
				return err
			}
			return s.Write(resetFlag, "", 0o600)
		}},
		step{"etcd forces a new cluster", func() error {
			made = s.fleet.newCluster(head, []Member{{Name: s.member, Node: s.NodeName, Address: s.NodeIP, Started: true}})
			made.Migrated = from.Migrated
			made.expireLeases()
			s.fleet.Clusters = append(s.fleet.Clusters, made)
			if s.fleet.Observer != nil {
				s.fleet.Observer.Reset(s, from, made)
			}
			return s.writeMember(made)
		}},
		step{"k3s rewrites its keys from etcd", func() error { return cmp.Or(s.unlock(storedBootstrap(made.Store)), s.generate()) }},
		step{do: func() error {
			s.log("info", "Managed etcd cluster membership has been reset, restart without --cluster-reset flag now")
			s.Exit(nil)
			return nil
		}},
	)...)
	return nil
}

// expireLeases ends those of the addresses that no member has any more. One that came
// from SQLite, with a machine's own address, has no end.
func (c *Cluster) expireLeases() {
	for _, key := range c.Keys(MasterLeases) {
		address := strings.TrimPrefix(key, MasterLeases)
		if !slices.ContainsFunc(c.Members, func(m Member) bool { return m.Address.String() == address }) &&
			!slices.ContainsFunc(c.fleet.site.Machines, func(m *machine.Machine) bool { return m.Address.String() == address }) {
			c.Remove(rawKey(key))
		}
	}
}
