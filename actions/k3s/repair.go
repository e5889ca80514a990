package k3s

import (
	"bytes"
	"context"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"path"
	"time"

	"go.uber.org/zap"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/aside"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/internal/pki"
)

const (
	serverCA         = TLSDir + "/server-ca"
	certificateCache = actions.K3sServingCache
	passwdFile       = CredDir + "/passwd"
)

// repair removes what a power cut has left empty or torn. k3s syncs none of
// these files and replaces none that it cannot parse, yet makes any missing one
// again, or takes it from its datastore.
func (s *Steps) repair() error {
	var doomed []string
	var errs []error
	for _, dir := range []string{
		TLSDir, TLSDir + "/etcd", TLSDir + "/kube-scheduler", TLSDir + "/kube-controller-manager",
		CredDir, DataDir + "/agent",
	} {
		names, err := files.List(s.FS, dir)
		errs = append(errs, err)
		for _, name := range names {
			if whole := wholeness(name); whole != nil {
				if content, err := files.Read(s.FS, name, 1<<20); err == nil && !whole(content) {
					s.Log.Warn("removing a damaged file for k3s to make again", zap.String("path", name))
					doomed = append(doomed, name)
				}
			}
		}
	}
	if files.Present(s.FS, s.Layout.Rotation) || s.isMember() && s.last().refusals > 0 {
		doomed = append(doomed, passwdFile) // it may hold either token
	}
	doomed = append(append(doomed, s.last().cause.stale...), s.strandedCertificates()...)
	errs = append(errs, files.Remove(s.FS, doomed...), s.keepAuthorities())
	if !files.Present(s.FS, serverCA+".crt") || !files.Present(s.FS, serverCA+".key") {
		errs = append(errs, files.Remove(s.FS, certificateCache))
	}
	return errors.Join(errs...)
}

// wholeness returns the test for a kind of file, or nil if there is none.
func wholeness(name string) func([]byte) bool {
	switch ext := path.Ext(name); {
	case ext == ".crt", ext == ".key":
		return func(content []byte) bool { block, _ := pem.Decode(content); return block != nil }
	case name == certificateCache:
		return json.Valid
	case name == passwdFile:
		return func(content []byte) bool {
			return bytes.HasSuffix(content, []byte("\n")) && bytes.Contains(content, []byte(",node,")) && bytes.Contains(content, []byte(",server,"))
		}
	case ext == ".psk":
		return func(content []byte) bool { return bytes.HasSuffix(content, []byte("\n")) }
	}
	return nil
}

// ClockFault says, after "waiting for", why k3s would not work at the present
// wall time. Nothing is ever deleted because of it.
func (s *Steps) ClockFault() error {
	earliest, what := plausibleDate(), "all releases of k3s that this program runs"
	ca := s.authority()
	if ca != nil && s.Clock.Now().After(ca.NotAfter) && s.Past.PastFirstBoot() {
		return authorityEnds.Errorf("the clock to be set, or a new CA: it says %s, and k3s's CA ends on %s", s.Clock.Now().UTC().Format(time.DateOnly), ca.NotAfter.UTC().Format(time.DateOnly))
	}
	if ca != nil && (ca.NotBefore.After(earliest) || s.Past.PastFirstBoot()) {
		earliest, what = ca.NotBefore, "k3s's certificates"
	}
	if now := s.Clock.Now(); now.Before(earliest) {
		return actions.ClockWrong.Errorf("the clock to be set: it says %s, and %s date from %s", now.UTC().Format(time.DateOnly), what, earliest.UTC().Format(time.RFC3339))
	}
	return nil
}

// plausibleDate is a floor for the clock. Certificates made long before it have
// expired by the true date.
func plausibleDate() time.Time { return time.Date(2025, time.January, 1, 0, 0, 0, 0, time.UTC) }

// authority returns k3s's server CA, or nil if there is none to read.
func (s *Steps) authority() *x509.Certificate {
	content, _ := files.Read(s.FS, serverCA+".crt", 1<<20)
	return pki.Parse(content)
}

// setAsideStillborn lets k3s begin afresh if its very first start, under a wrong
// clock, made a CA that has expired. Nothing has been installed on it yet.
func (s *Steps) setAsideStillborn(ctx context.Context) error {
	ca := s.authority()
	if ca == nil || ca.NotBefore.After(plausibleDate()) || s.Clock.Now().Before(ca.NotAfter) {
		return nil
	}
	if used, err := s.Past.HoldsData(); used || err != nil {
		return err
	}
	if used, err := files.Exists(s.FS, EtcdWAL); used || err != nil {
		return err
	}
	entry := actions.Aside{Kind: actions.AsideRepair, About: "a k3s whose CA was made under a wrong clock", Damaged: true}
	s.Log.Warn("setting aside " + entry.About)
	return s.Aside.Put(ctx, aside.Order{Aside: entry, Move: []string{ServerDir}})
}
