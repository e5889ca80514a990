package k3s

import (
	"context"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/internal/k3sapi"
	"github.com/nodefsm/nodefsm/actions/internal/pki"
)

const (
	// renewBefore leaves a cluster many windows for its restarts. Port 6443's certificate
	// gets its chance first, since k3s renews that one as it runs, 120 days before its end.
	renewBefore = 80 * 24 * time.Hour
	// authorityNotice is how long a person gets to replace a CA.
	authorityNotice = 365 * 24 * time.Hour

	authorityEnds actions.Remedy = `CA ends: give the cluster new CAs with "k3s certificate rotate-ca" before that day, or install the node afresh. ` +
		`If the date is a surprise, check the clock.`
	notRenewed actions.Remedy = `Certificate not renewed: look in k3s's log and configuration for why it keeps that one. ` +
		`"noderunner retry" restarts k3s once more.`
)

// certificate is one that k3s uses.
type certificate struct {
	*x509.Certificate
	file string
	// supplied says that it is an operator's, which k3s leaves alone.
	supplied bool
}

func (c certificate) renewable() bool { return !c.IsCA && !c.supplied }

// lasts reports whether it is valid now, and for some time to come.
func (c certificate) lasts(now time.Time, d time.Duration) bool {
	return !now.Before(c.NotBefore) && now.Add(d).Before(c.NotAfter)
}

func (c certificate) String() string {
	return fmt.Sprintf("%s is valid from %s to %s", c.file, c.NotBefore.UTC().Format(time.DateOnly), c.NotAfter.UTC().Format(time.DateOnly))
}

// certificates reads them all, and passes over what is missing or damaged.
func (s *Steps) certificates() (all []certificate) {
	add := func(c certificate, encoded []byte) {
		if c.Certificate = pki.Parse(encoded); c.Certificate != nil {
			all = append(all, c)
		}
	}
	for _, dir := range []string{TLSDir, TLSDir + "/etcd", TLSDir + "/kube-scheduler", TLSDir + "/kube-controller-manager", agentDir} {
		names, _ := files.List(s.FS, dir)
		for _, name := range names {
			if path.Ext(name) == ".crt" {
				content, _ := files.Read(s.FS, name, 1<<20)
				add(certificate{file: name}, content)
			}
		}
	}
	var secret struct {
		Metadata struct{ Annotations map[string]string }
		Data     map[string][]byte
	}
	if content, _ := files.Read(s.FS, certificateCache, 1<<20); json.Unmarshal(content, &secret) == nil {
		add(certificate{file: certificateCache, supplied: secret.Metadata.Annotations["listener.cattle.io/static"] == "true"}, secret.Data["tls.crt"])
	}
	return all
}

// toRenew picks those that a start can replace, and that do not last for d. By a clock at
// which the CA itself is not valid, there are none.
func (s *Steps) toRenew(all []certificate, d time.Duration) []certificate {
	now := s.Clock.Now()
	if !slices.ContainsFunc(all, func(c certificate) bool {
		return (c.file == serverCA+".crt" || c.file == agentCA && s.isAgent()) && c.lasts(now, 0)
	}) {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(all), func(c certificate) bool { return !c.renewable() || c.lasts(now, d) })
}

// discardCertificates has the next start issue new ones. By itself k3s would keep one that
// is not valid yet, and the cached one of port 6443.
func (s *Steps) discardCertificates() error {
	var doomed []string
	for _, c := range s.toRenew(s.certificates(), renewBefore) {
		s.Log.Info("removing a certificate for k3s to issue again", zap.Stringer("certificate", c))
		if base, paired := strings.CutSuffix(c.file, ".crt"); paired {
			doomed = append(doomed, base+".key") // first: some components refuse half a pair
		}
		doomed = append(doomed, c.file)
	}
	return files.Remove(s.FS, doomed...)
}

// KeepCertificates implements [actions.Follower].
func (s *Steps) KeepCertificates(ctx context.Context) error {
	all, now := s.certificates(), s.Clock.Now()
	err := s.renewCertificates(ctx, s.toRenew(all, renewBefore))
	for _, c := range all {
		switch {
		case c.IsCA && now.Add(authorityNotice).After(c.NotAfter):
			return errors.Join(authorityEnds.Errorf("a CA is near its end: %v", c), err)
		case c.supplied && !c.lasts(now, renewBefore):
			return errors.Join(notRenewed.Errorf("an operator's certificate is near its end: %v", c), err)
		}
	}
	return err
}

// renewCertificates asks for no second restart until one has been seen to work.
func (s *Steps) renewCertificates(ctx context.Context, due []certificate) error {
	tried := slices.ContainsFunc(s.Memory().Restarts, func(r actions.Restart) bool { return r.For == actions.ForCertificates })
	switch {
	case len(due) > 0 && tried:
		return notRenewed.Errorf("a restart of k3s has not renewed a certificate: %v", due[0])
	case len(due) > 0:
		err := s.forgetServingSecret(ctx, due)
		if err == nil {
			s.wantRestart(actions.Restart{For: actions.ForCertificates, About: due[0].String()})
		}
		return err
	}
	if s.dropRestart(actions.ForCertificates); !tried {
		return nil
	}
	return s.Amend(func(m actions.Memory) actions.Memory {
		m.Restarts = m.Restarts.Without(actions.ForCertificates)
		return m
	})
}

// RescueCertificates implements [actions.Follower].
func (s *Steps) RescueCertificates(ctx context.Context) error {
	lapsed := s.toRenew(s.certificates(), 0)
	if len(lapsed) == 1 { // with others, the API may be down. Its turn comes after theirs
		if err := s.forgetServingSecret(ctx, lapsed); err != nil {
			return err
		}
	}
	if about := fmt.Sprint(lapsed); len(lapsed) > 0 && about != s.last().rescued {
		s.noteStart(func(last *start) { last.rescued = about })
		s.outdate(lapsed[0].String())
	}
	return nil
}

// forgetServingSecret deletes the API's copy of port 6443's certificate, if that is among
// those to renew. k3s prefers the copy to one that it has just made.
func (s *Steps) forgetServingSecret(ctx context.Context, due []certificate) error {
	if !slices.ContainsFunc(due, func(c certificate) bool { return c.file == certificateCache }) {
		return nil
	}
	ca, err := pki.Load(s.FS, TLSDir+"/client-ca.crt", TLSDir+"/client-ca.key")
	if err != nil {
		return err
	}
	client, err := ca.IssueForLife(pkix.Name{CommonName: "nodefsm:renewer", Organization: []string{"system:masters"}})
	if err != nil {
		return err
	}
	return k3sapi.DeleteServingSecret(ctx, s.Host, client)
}
