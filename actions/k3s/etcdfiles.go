package k3s

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/internal/boltfile"
)

const etcdBackend = etcdMember + "/snap/db"

// refusalsEnough is how many starts in a row etcd must refuse its files, for that to count.
const refusalsEnough = 2

// What etcd logs of each peer that differs, and what it then ends with (etcdserver/corrupt.go).
const (
	peerDiffers   = "found different hash values from remote peer"
	inconsistency = "found data inconsistency with peers"
)

// etcdRefusal matches what etcd ends with when its log fails its checksums, or when its log,
// its file and the leader do not agree on what it has stored. No look at one file shows the latter.
var etcdRefusal = regexp.MustCompile(`walpb: crc mismatch|wal: (crc mismatch|file not found|snapshot not found|snapshot mismatch|max entry size limit exceeded)|` +
	`tocommit\(\d+\) is out of range|failed to (find database snapshot file|recover v3 backend from snapshot|(open|read) WAL)|` +
	`state\.commit \d+ is out of range|` + inconsistency)

// suspectEtcd is told of a failed start, which is a reason to look at the files.
func (s *Steps) suspectEtcd() {
	log, _ := s.lastRun(diagnosisLimit) // no log, no refusal
	refusal, barred := string(etcdRefusal.Find(log)), s.barredByFew(log)
	s.noteStart(func(last *start) {
		last.etcd.barred = last.etcd.barred || barred
		if last.etcd.suspect, last.etcd.refusal = true, refusal; refusal == "" || barred || diskError.Match(log) {
			last.etcd.refusals = 0
		} else {
			last.etcd.refusals++
		}
	})
}

// barredByFew reports whether peers that are no majority have kept etcd from starting. They may be the
// ones that are wrong, and only a vote with this member in it can show that.
func (s *Steps) barredByFew(log []byte) bool {
	members := len(currentPeers(s.Memory())) + 1
	return bytes.Contains(log, []byte(inconsistency)) && 2*bytes.Count(log, []byte(peerDiffers)) <= members
}

// etcdDoubt is what speaks against a member's files. A cure ends it.
type etcdDoubt struct {
	suspect  bool
	refusal  string
	refusals int
	// barred is [Steps.barredByFew] of any start since k3s last served.
	barred bool
}

// checkEtcdFiles is the part of [Steps.checkEtcd] that asks nobody. Until a start has
// failed, it reads only names.
func (s *Steps) checkEtcdFiles(ctx context.Context) error {
	m, doubt := s.Memory(), s.last().etcd
	store, storeErr := s.datastore()
	begun, begunErr := files.Exists(s.FS, etcdMember)
	segments, listErr := files.List(s.FS, EtcdWAL)
	segments = slices.DeleteFunc(segments, func(name string) bool { return path.Ext(name) != ".wal" })
	switch err := cmp.Or(errors.Join(storeErr, begunErr, listErr), s.refuseCorrupt()); {
	case err != nil:
		return err
	case m.Stage != actions.StageMember && (!s.converting() || store.Removed):
		return nil
	case s.converting() && len(segments) == 0 && (!store.Member || m.Stage == actions.StageFounding && store.SQLite):
		return nil // a conversion that has come no further just begins again
	case store.Removed && s.Cluster.Wanted():
		return actions.Damage{Path: EtcdDir, Why: "the cluster has removed this member"}
	case len(segments) == 0 && (begun || lastMember(m)):
		return actions.Damage{Path: EtcdWAL, Why: "etcd's log is missing"}
	case len(segments) == 0, !doubt.suspect:
		return nil
	}
	for _, segment := range segments {
		if info, err := s.FS.Stat(segment); err != nil {
			return err
		} else if info.Size() == 0 {
			return actions.Damage{Path: segment, Why: "it is empty"}
		}
	}
	// etcd fills a missing or empty file from its log, if that goes back far enough.
	if err := files.IgnoreMissing(boltfile.Walk(ctx, s.FS, etcdBackend, nil)); err != nil {
		return err
	}
	if doubt.refusals >= refusalsEnough {
		return actions.Damage{Path: refusedFile(doubt.refusal, segments), Why: "etcd refuses it: " + doubt.refusal}
	}
	s.noteStart(func(last *start) { last.etcd.suspect = false })
	return nil
}

// refusedFile narrows down what etcd's words are about.
func refusedFile(refusal string, segments []string) string {
	switch log := strings.HasPrefix(refusal, "wal") || strings.HasSuffix(refusal, "WAL"); {
	case log && len(segments) == 1:
		return segments[0]
	case log:
		return EtcdWAL
	case strings.HasPrefix(refusal, "failed to"):
		return etcdBackend
	}
	return etcdMember
}
