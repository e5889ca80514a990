package k3s

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/sim/machine"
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

// authenticate checks a client's token against the password that s started with.
func (s *Server) authenticate(token string) error {
	caHash, password, err := parseToken(token)
	switch {
	case err != nil:
		return err
	case caHash != "" && caHash != s.serving.issuer.hash:
		return errors.New("token CA hash does not match the Cluster CA certificate hash")
	case password != s.Password:
		return errors.New("401 Unauthorized: not authorized")
	}
	return nil
}

// rotateToken is "k3s token rotate". The server takes the four steps, with no
// way back, whether or not the command is still there.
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
	if err := s.authenticate(current); err != nil {
		p.Exit(err)
		return
	}
	next := flag(args, "--new-token")
	if next == "" {
		next = f.newPassword(p.Machine)
	}
	if f.Observer != nil {
		f.Observer.Rotating(s)
	}
	s.Cleanup(func() { p.After(0, func() { p.Exit(errors.New("unexpected EOF")) }) })
	steps(s.Process, 100*time.Millisecond, func(err error) { p.Exit(fmt.Errorf("500 Internal Server Error: %w", err)) },
		step{"token rotation 1/4: cred/passwd", func() error { return s.Write(PasswdFile, passwd(next), 0o600) }},
		step{"token rotation 2/4: the token file", func() error { return s.Write(TokenFile, s.fullToken(next), 0o600) }},
		step{"token rotation 3/4: the bootstrap data's key", func() error {
			_, password, err := parseToken(next)
			if err == nil {
				s.putBootstrap(&bootstrap{password, storedBootstrap(s.Datastore.Store).files})
			}
			return err
		}},
		step{"token rotation 4/4: the bootstrap data", func() error {
			b, err := s.readBootstrap(StoredPassword(s.Datastore.Store))
			if err == nil {
				s.putBootstrap(b)
			}
			return err
		}},
		step{do: func() error { p.Exit(nil); return nil }},
	)
}
