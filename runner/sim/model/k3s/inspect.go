package k3s

import (
	"fmt"
	"slices"
	"strings"

	"github.com/nodefsm/nodefsm/runner/sim/model/kube"
	"github.com/nodefsm/nodefsm/runner/sim/model/machine"
)

// StoredMinor returns the newest minor version, such as "v1.34", that has served
// from a datastore, or "".
func StoredMinor(store *kube.Store) string {
	return kube.Field[string](store.Get(rawKey("/storage-version")), "minor")
}

// StoresBelow returns the datastores that have their files below a directory,
// however deep.
func (f *Fleet) StoresBelow(files machine.Files, dir string) (found []*kube.Store) {
	files.Walk(dir, func(name string) {
		var cluster int
		var member string
		if strings.HasSuffix(name, strings.TrimPrefix(SQLiteFile, ServerDir+"/db")) {
			if store, err := f.ReadSQLite(files, name); err == nil {
				found = append(found, store)
			}
		} else if !strings.HasSuffix(name, strings.TrimPrefix(EtcdLog, EtcdDir)) {
			return
		} else if _, err := fmt.Sscanf(files.Text(name), walFormat, &cluster, &member); err == nil {
			found = append(found, f.Clusters[cluster].Store)
		}
	})
	return found
}

// TokenAt returns the password in a member's own copy of the data, which may have missed a rotation.
func (c *Cluster) TokenAt(member string) string {
	if m := c.find(member); m != nil && m.outdated != nil {
		return m.outdated.password
	}
	return StoredPassword(c.Store)
}

// Spares reports whether a cluster's other voters have quorum without a server's, leaving
// out those that are stopping, busy or doomed to stop. It also returns how many voters there are.
func (c *Cluster) Spares(s *Server, doomed ...*Server) (spares bool, voters int) {
	_, voters = c.voters(s)
	left := 0
	for _, peer := range c.servers {
		if m := c.find(peer.member); peer != s && m != nil && !m.Learner && !peer.stopping && !peer.defragmenting && !slices.Contains(doomed, peer) && s.Reaches(peer.Machine) {
			left++
		}
	}
	return 2*left > voters, voters
}
