package k3s

import (
	"context"
	"crypto/x509"
	"errors"
	"time"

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

// repair removes the files that are whole, yet would keep k3s from starting. It follows [Steps.Mend].
func (s *Steps) repair() error {
	var doomed []string
	if files.Present(s.FS, s.Layout.Rotation) || s.isMember() && s.last().refusals > 0 {
		doomed = append(doomed, passwdFile) // it may hold either token
	}
	doomed = append(append(doomed, s.last().cause.stale...), s.strandedCertificates()...)
	errs := []error{files.Remove(s.FS, doomed...), s.keepAuthorities()}
	if !files.Present(s.FS, serverCA+".crt") || !files.Present(s.FS, serverCA+".key") {
		errs = append(errs, files.Remove(s.FS, certificateCache))
	}
	return errors.Join(errs...)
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
