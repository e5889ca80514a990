package k3s

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/nodefsm/nodefsm/runner/sim/model/machine"
)

var bootstrapTokenShape = regexp.MustCompile(`^[a-z0-9]{6}\.[a-z0-9]{16}$`)

// parseToken splits a short or a full token. A short one has no hash.
func parseToken(token string) (caHash, password string, err error) {
	password = token
	if rest, full := strings.CutPrefix(token, "K10"); full {
		caHash, rest, _ = strings.Cut(rest, "::")
		_, password, _ = strings.Cut(rest, ":")
	}
	if password == "" || bootstrapTokenShape.MatchString(password) {
		return "", "", errors.New("failed to normalize server token; must be in format K10<CA-HASH>::<USERNAME>:<PASSWORD> or <PASSWORD>")
	}
	return caHash, password, nil
}

// checkAuthority is what a client does with a full token, before it sends anything.
func (s *Server) checkAuthority(token string) error {
	caHash, _, err := parseToken(token)
	if caHash != "" && caHash != s.serving.issuer.hash {
		return errors.New("token CA hash does not match the Cluster CA certificate hash")
	}
	return err
}

// authenticate checks a client's token against the password that s started with.
func (s *Server) authenticate(token string) error {
	if _, password, _ := parseToken(token); password != s.Password {
		return errors.New("not authorized")
	}
	return nil
}

// rotateToken is "k3s token rotate". Only its arguments can hold the new token.
func (f *Fleet) rotateToken(p *machine.Process, args []string) {
	s := f.servers[p.Machine]
	if len(args) == 0 || args[0] != "rotate" {
		p.Exit(errors.New("the model of k3s token only has rotate"))
		return
	}
	if s == nil || s.Ready() != nil {
		p.Exit(errors.New("failed to get CA certs: connection refused"))
		return
	}
	current := cmp.Or(flag(args, "--token"), strings.TrimSpace(p.Text(TokenFile)))
	if err := cmp.Or(s.checkAuthority(current), s.authenticate(current)); err != nil {
		p.Exit(err)
		return
	}
	s.rotate(flag(args, "--new-token"), func(err error) { p.After(0, func() { p.Exit(err) }) })
}

// rotate takes the four steps, with no way back, whether or not the client is
// still there. The old password is whichever the passwd file holds by now.
func (s *Server) rotate(next string, done func(error)) {
	if storedBootstrap(s.Datastore.Store) == nil {
		done(errUnavailable)
		return
	}
	if next == "" {
		next = s.fleet.newPassword(s.Machine)
	}
	if s.fleet.Observer != nil {
		s.fleet.Observer.Rotating(s)
	}
	answered := false
	answer := func(err error) {
		if !answered {
			answered = true
			done(err)
		}
	}
	old, _, _ := strings.Cut(s.Text(PasswdFile), ",")
	s.Cleanup(func() { answer(errors.New("unexpected EOF")) })
	steps(s.Process, 100*time.Millisecond, func(err error) { answer(fmt.Errorf("500 Internal Server Error: %w", err)) },
		step{"token rotation 1/4: cred/passwd", func() error { return s.Write(PasswdFile, passwd(next), 0o600) }},
		step{"token rotation 2/4: the token file", func() error { return s.Write(TokenFile, s.fullToken(next), 0o600) }},
		step{"token rotation 3/4: the bootstrap data's key", func() error {
			_, password, err := parseToken(next)
			if stored := storedBootstrap(s.Datastore.Store); err == nil && stored.password == old {
				s.putBootstrap(&bootstrap{password, stored.files})
			}
			return err
		}},
		step{"token rotation 4/4: the bootstrap data", func() error {
			_, password, _ := parseToken(next)
			if password != StoredPassword(s.Datastore.Store) {
				return errDifferentToken
			}
			b, err := s.readBootstrap(password)
			if err == nil {
				s.putBootstrap(b)
			}
			return err
		}},
		step{do: func() error { answer(nil); return nil }},
	)
}
