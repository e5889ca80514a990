package k3s

import (
	"fmt"
	"slices"

	"golang.org/x/mod/semver"

	"github.com/nodefsm/nodefsm/runner/sim/model/kube"
)

// backendFile names the run of the member that last wrote its directory.
const backendFile = EtcdDir + "/member/snap/db"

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
	if len(c.Members) > 1 {
		return nil
	}
	run := s.Text(backendFile)
	if head, earlier := s.fleet.runEnds[run]; earlier && run != "" {
		c.Datastore = s.fleet.newDatastore(kube.Open(head), func() {})
		c.cluster = c
	}
	if err := s.Publish(backendFile, s.fleet.random(s.Machine)); err != nil {
		return fmt.Errorf("starting etcd: %w", err)
	}
	s.fleet.runEnds[run] = c.Head
	return nil
}
