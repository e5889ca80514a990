package cluster

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"path"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/internal/input"
	"github.com/nodefsm/nodefsm/actions/k3s"
)

// formerCluster is what a node keeps of a cluster that it has left, for as long
// as the vault lasts.
type formerCluster struct {
	Peers []netip.Addr `json:"peers"`
	// Authority is the digest of the cluster's server CA.
	Authority string `json:"authority"`
}

func formerFile(id actions.ClusterID) string {
	return path.Join(device.VaultDir, "left", path.Base(string(id))+".json")
}

func (s Steps) noteFormerCluster() error {
	m := s.Memory()
	if m.Cluster.ID == "" || len(m.Peers) == 0 || !files.Present(s.FS, k3s.EtcdWAL) {
		return nil
	}
	content, err := json.Marshal(formerCluster{Peers: m.Peers, Authority: s.ownAuthority()})
	if err != nil {
		return err
	}
	return files.Update(s.FS, formerFile(m.Cluster.ID), content, 0o600)
}

// former falls back on the record, and on the CA that a founder gave its cluster.
func (s Steps) former(id actions.ClusterID) (formerCluster, error) {
	former, err := input.ReadJSON[formerCluster](s.FS, formerFile(id))
	if errors.Is(err, fs.ErrNotExist) || err != nil && len(s.Memory().Peers) > 0 {
		return formerCluster{Peers: s.Memory().Peers, Authority: s.ownAuthority()}, nil
	}
	return former, err
}

// awaitFormerPeers is for a founder that is asked into a cluster which it has
// left, and which may have lived on. It returns once a former peer serves that
// cluster, or each has shown that it is no member.
func (s Steps) awaitFormerPeers(ctx context.Context, id actions.ClusterID) error {
	former, err := s.former(id)
	if err != nil {
		return err
	}
	var alive bool
	if err := s.Await(ctx, 5*time.Second, func() (missing string) {
		for _, peer := range former.Peers {
			switch answer := s.AskPeer(ctx, peer, id); {
			case answer.Serves:
				alive = true
				return ""
			case answer.Foreign, answer.Heard && s.hasOtherAuthority(ctx, peer, former):
			case missing == "":
				missing = fmt.Sprintf("former peer %v to serve cluster %s or show that it has left, since the cluster must not be founded twice; "+
					"a new cluster ID ends this wait", peer, id)
			}
		}
		return missing
	}); err != nil || !alive {
		return err
	}
	return s.Amend(func(m actions.Memory) actions.Memory {
		m.Formed, m.Peers = true, former.Peers
		return m
	})
}

// hasOtherAuthority is the proof that a peer has left. Its zedkube cannot give
// that: it also denies being a member while k3s starts, or has no quorum.
func (s Steps) hasOtherAuthority(ctx context.Context, peer netip.Addr, former formerCluster) bool {
	certificate, err := s.AuthorityOf(ctx, peer)
	theirs := authorityDigest(certificate)
	return err == nil && theirs != "" && former.Authority != "" && theirs != former.Authority
}

func (s Steps) ownAuthority() string {
	certificate, _ := files.Read(s.FS, k3s.TLSDir+"/server-ca.crt", 1<<20) // without it, no peer counts as gone
	return authorityDigest(certificate)
}

func authorityDigest(certificate []byte) string {
	block, _ := pem.Decode(certificate)
	if block == nil {
		return ""
	}
	return fmt.Sprintf("%x", sha256.Sum256(block.Bytes))
}
