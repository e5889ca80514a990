package k3s

import (
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/mod/semver"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/runner/sim/model/kube"
	"github.com/nodefsm/nodefsm/runner/sim/model/machine"
)

const (
	// EtcdLog says which member of which cluster a directory is.
	EtcdLog = walDir + "/0.wal"
	// EtcdBackend names the run of the member that last wrote its directory.
	EtcdBackend = EtcdDir + "/member/snap/db"
	// runLength is that of a run's name.
	runLength = 32
)

var (
	errWALLost = errors.New("wal: file not found")
	wholeLog   = regexp.MustCompile(`^cluster \d+ member \S+\n$`)
)

func backend(run string) string { return boltFile(map[string]string{"data": "run " + run}) }

func (s *Server) renewBackend() error {
	return s.Publish(EtcdBackend, backend(s.fleet.random(s.Machine)))
}

// CompleteMember gives a database to a member in a stored world that has only its log.
func CompleteMember(files machine.Files) error {
	if !files.Exists(EtcdLog) || files.Exists(EtcdBackend) {
		return nil
	}
	return files.Write(EtcdBackend, backend(digest(files.Text(EtcdLog))[:runLength]), 0o600)
}

// EtcdFlaw returns what etcd would end with on a member's files, or nil.
func EtcdFlaw(files machine.Files) error {
	log, logErr := files.Read(EtcdLog)
	db, dbErr := files.Read(EtcdBackend)
	for _, err := range []error{logErr, dbErr} {
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	_, run, _ := strings.Cut(db, "run ")
	switch {
	case log == "":
		return errWALLost
	case !wholeLog.MatchString(log):
		return errors.New("walpb: crc mismatch")
	case db == "":
		return errors.New("failed to find database snapshot file (snap: snapshot file doesn't exist)")
	case len(db) != runLength && db != backend(run[:min(len(run), runLength)]): // stored worlds have the name alone
		return errors.New("failed to open database: invalid database")
	}
	return nil
}

// RaiseCorrupt is etcd's check of its members' hashes, which finds this one to differ. It
// reports whether there was a quorum to raise the alarm in.
func (s *Server) RaiseCorrupt() bool {
	if s.Cluster == nil || s.Ready() != nil {
		return false
	}
	s.Member().Alarm = actions.Corrupt
	s.fleet.notifyAll()
	return true
}

// Member returns the server's entry in its cluster.
func (s *Server) Member() *Member { return s.Cluster.find(s.member) }

// checkHashes is InitialCheck in etcd's corrupt.go, which k3s turns on. Any peer that runs has a say.
func (s *Server) checkHashes() (err error) {
	if slices.Contains(s.Config["etcd-arg"], "experimental-initial-corrupt-check=false") {
		return nil
	}
	for _, peer := range s.Cluster.servers {
		if m := peer.Member(); m != nil && (m.Differs || s.Member().Differs) && s.Dial(m.Address) == peer.Machine {
			s.log("warn", fmt.Sprintf("found different hash values from remote peer %x", m.ID()))
			err = fmt.Errorf("%x found data inconsistency with peers", s.Member().ID())
		}
	}
	return err
}

// corruption is the answer to any write while the alarm CORRUPT stands.
func (c *Cluster) corruption() error {
	if c != nil && slices.ContainsFunc(c.Members, func(m Member) bool { return m.Alarm == actions.Corrupt }) {
		return errors.New("etcdserver: corrupt cluster")
	}
	return nil
}

// etcdMinor is the version of the etcd in a release, by k3s's release notes.
func etcdMinor(release string) string {
	if semver.Compare(semver.MajorMinor(release), "v1.34") < 0 {
		return "3.5"
	}
	return "3.6"
}

func (c *Cluster) version() string {
	return kube.Field[string](c.Get(rawKey("/cluster-version")), "minor")
}

// checkDowngrade is MustDetectDowngrade in etcd's server/etcdserver/version/downgrade.go.
func (s *Server) checkDowngrade() error {
	if own, cluster := etcdMinor(s.Build), s.Cluster.version(); own < cluster {
		return fmt.Errorf("invalid downgrade; server version is lower than determined cluster version: %s < %s", own, cluster)
	}
	return nil
}

// raiseVersion is decideClusterVersion in etcd's monitor.go: once every member
// answers, the cluster takes the lowest of their versions, and never a lower one.
func (c *Cluster) raiseVersion() {
	var minors []string
	for _, s := range c.servers {
		minors = append(minors, etcdMinor(s.Build))
	}
	if lowest := slices.Min(minors); len(minors) >= len(c.Members) && lowest > c.version() {
		c.Put(&kube.Object{Ref: rawKey("/cluster-version"), Doc: kube.Doc{"minor": lowest}})
	}
}

// followDisk lets a lone member's directory be put back from a copy: it then has
// the data that the run which wrote the copy had at its end.
func (s *Server) followDisk() error {
	c := s.Cluster
	run := s.Text(EtcdBackend)
	if len(c.Members) > 1 && len(run) > runLength {
		return nil
	}
	if head, earlier := s.fleet.runEnds[run]; earlier && len(c.Members) == 1 {
		c.Datastore = s.fleet.newDatastore(kube.Open(head), func() {})
		c.cluster = c
	}
	if err := s.renewBackend(); err != nil {
		return fmt.Errorf("starting etcd: %w", err)
	}
	s.fleet.runEnds[run] = c.Head
	return nil
}
