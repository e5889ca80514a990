package k3s

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/kube"
)

// k3s keeps its node password here, which on some hosts is lost at reboot.
const nodePasswordFile = "/etc/rancher/node/password"

// keptToken guards the only key to a standalone datastore. k3s rewrites its
// token file in place at every start, so a power cut can empty it. The token is
// therefore chosen here, and copied before each start. With cred/passwd there are three
// copies, of which any one may be damaged.
func (s *Steps) keptToken(hasDatastore bool) (Token, error) {
	content, err := files.Read(s.FS, TokenFile, 4096)
	if files.IgnoreMissing(err) != nil {
		return "", err
	}
	saved, savedErr := files.Read(s.FS, s.Layout.Token, 4096)
	written, accepted := WrittenToken(s.FS), acceptedToken(s.FS)
	outvoted := accepted != "" && accepted == Token(saved) && accepted != written
	switch {
	case written != "" && isLine(content) && !outvoted:
		s.tolerate("a copy of the token", files.Update(s.FS, s.Layout.Token, []byte(written), 0o600))
		return "", nil
	case accepted != "" && hasDatastore:
		return accepted, nil
	case files.IgnoreMissing(savedErr) != nil:
		return "", savedErr
	case len(saved) > 0:
		return Token(saved), nil
	case hasDatastore && len(content) == 0:
		return "", files.Remove(s.FS, TokenFile)
	case hasDatastore:
		return "", nil
	}
	token := newPassword()
	return Token(token), files.Write(s.FS, s.Layout.Token, token, 0o600)
}

// acceptedToken returns the servers' password in cred/passwd, or "".
func acceptedToken(fsys actions.FS) Token {
	for line := range strings.Lines(text(fsys, passwdFile)) {
		if password, _, found := strings.Cut(line, ",server,server,"); found {
			return Token(password)
		}
	}
	return ""
}

// placeNodePassword gives k3s the same password at every boot. A full disk does
// not keep k3s down: KeepNodePassword then saves it later.
func (s *Steps) placeNodePassword() error {
	password, err := files.Read(s.FS, s.Layout.NodePassword, 4096)
	if files.IgnoreMissing(err) != nil {
		return err
	}
	if len(password) == 0 {
		if password = []byte(text(s.FS, nodePasswordFile)); len(password) == 0 {
			password = newPassword()
		}
		password = append(password, '\n')
		s.tolerate("saving the node password", s.saveNodePassword(password))
	}
	return files.Update(s.FS, nodePasswordFile, password, 0o600)
}

// saveNodePassword is for a node that has none saved. If it has a datastore or a cluster, its
// Secret may have been made for another password.
func (s *Steps) saveNodePassword(password []byte) error {
	if files.Present(s.FS, SQLiteFile) || files.Present(s.FS, EtcdWAL) || s.Memory().Stage.Clustered() {
		if err := s.mark(s.Layout.StalePassword); err != nil {
			return err
		}
	}
	return files.Write(s.FS, s.Layout.NodePassword, password, 0o600)
}

// doubtPassword is for a datastore that goes back, perhaps to the Secret of an earlier password.
func (s *Steps) doubtPassword() {
	s.tolerate("a note to renew the node's Secret", s.mark(s.Layout.StalePassword))
}

// KeepNodePassword implements [actions.K3s]. k3s makes the Secret again.
func (s *Steps) KeepNodePassword(ctx context.Context) error {
	saved, err := files.Read(s.FS, s.Layout.NodePassword, 4096)
	if files.IgnoreMissing(err) != nil {
		return err
	}
	if inUse := text(s.FS, nodePasswordFile); len(saved) == 0 && inUse != "" {
		if err := s.saveNodePassword([]byte(inUse + "\n")); err != nil {
			return err
		}
	}
	if !files.Present(s.FS, s.Layout.StalePassword) || s.isAgent() {
		return nil
	}
	secret := actions.Ref{Kind: "v1/Secret", Namespace: "kube-system", Name: s.Owner.NodeName() + ".node-password.k3s"}
	if err := kube.Delete(ctx, s.Kubernetes, secret); err != nil {
		return err
	}
	if err := s.sync(); err != nil {
		return err
	}
	return files.Remove(s.FS, s.Layout.StalePassword)
}

func newPassword() []byte {
	var random [16]byte
	_, _ = rand.Read(random[:]) // it never fails
	return fmt.Appendf(nil, "%x", random)
}
