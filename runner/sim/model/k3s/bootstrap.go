package k3s

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/mod/semver"

	"github.com/nodefsm/nodefsm/runner/sim/model/kube"
)

const bootstrapKey = "/bootstrap"

var errDifferentToken = errors.New("bootstrap data already found and encrypted with different token")

// bootstrap is the files that all servers share, as the datastore holds them.
type bootstrap struct {
	password string
	files    []bootstrapFile
}

type bootstrapFile struct {
	name, content string
	modTime       time.Time
}

func storedBootstrap(store *kube.Store) *bootstrap {
	return kube.Field[*bootstrap](store.Get(rawKey(bootstrapKey)), "data")
}

// StoredPassword returns the password that opens a datastore, or "" if it is new.
func StoredPassword(store *kube.Store) string {
	if b := storedBootstrap(store); b != nil {
		return b.password
	}
	return ""
}

func (s *Server) putBootstrap(b *bootstrap) {
	if c := s.Cluster; c != nil {
		for i, m := range c.Members {
			if m.outdated == nil && !slices.ContainsFunc(c.servers, func(peer *Server) bool { return peer.member == m.Name && peer.quorate() }) {
				c.Members[i].outdated = storedBootstrap(c.Store)
			}
		}
	}
	s.Datastore.Put(&kube.Object{Ref: rawKey(bootstrapKey), Doc: kube.Doc{"data": b}})
}

// readBootstrap returns the bootstrap files that are on disk.
func (s *Server) readBootstrap(password string) (*bootstrap, error) {
	b := &bootstrap{password: password}
	for _, name := range []string{
		TLSDir + "/server-ca.crt", TLSDir + "/server-ca.key", TLSDir + "/client-ca.crt", TLSDir + "/client-ca.key",
		TLSDir + "/etcd/server-ca.crt", TLSDir + "/etcd/server-ca.key", TLSDir + "/service.key",
		PasswdFile, ServerDir + "/cred/ipsec.psk",
	} {
		content, err := s.Read(name)
		info, statErr := s.Stat(name)
		if err := cmp.Or(err, statErr); err != nil {
			return nil, err
		}
		b.files = append(b.files, bootstrapFile{name, content, info.ModTime()})
	}
	return b, nil
}

// unlock opens a datastore's bootstrap data with the configured token, else
// with the token file. With neither, the server goes on as if there were none.
func (s *Server) unlock(stored *bootstrap) error {
	token := s.Config.Get("token")
	if token == "" {
		text, err := s.Read(TokenFile)
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		} else if err != nil {
			return err
		}
		token = strings.TrimSpace(text)
	}
	_, password, err := parseToken(token)
	if err != nil || stored == nil {
		return err
	}
	if password != stored.password {
		if s.Config.Get("server") != "" {
			_ = s.Write(PasswdFile, passwd(password), 0o600)
		}
		return errDifferentToken
	}
	return s.reconcile(stored)
}

// blank reports whether a directory of keys is missing or empty.
func (s *Server) blank() bool {
	return len(s.Names(ServerDir+"/cred")) == 0 || len(s.Names(TLSDir)) == 0 || len(s.Names(TLSDir+"/etcd")) == 0
}

// unlockMember is unlock for a member of etcd, which asks its "server" first. Up to
// v1.34.2, one that is blank goes on without looking at its own data. Later
// releases do look, and refuse an etcd that has no bootstrap data.
func (s *Server) unlockMember(store *kube.Store) error {
	later := semver.Compare(s.Build, "v1.34.2") > 0
	stored := storedBootstrap(store)
	switch peer, alone := s.peer(); {
	case alone == nil && peer.authenticate(s.Config.Get("token")) == nil && stored != nil:
		return s.reconcile(stored)
	case alone == nil:
	case s.blank() && !later:
		return nil
	case stored == nil && later:
		return bootstrapFailure("failed to reconcile with local datastore: " +
			"no bootstrap data found in datastore - check server token value and verify datastore integrity")
	}
	if m := s.Member(); m != nil && m.outdated != nil {
		stored = m.outdated
	}
	return s.unlock(stored)
}

// reconcile makes the disk agree with the bootstrap data.
func (s *Server) reconcile(b *bootstrap) error {
	blank := s.blank()
	var stale []bootstrapFile
	var newer []string
	for _, file := range b.files {
		info, err := s.Stat(file.name)
		switch {
		case err == nil && s.Text(file.name) == file.content:
		case err == nil && !blank && info.ModTime().Sub(file.modTime) >= 3*time.Second:
			newer = append(newer, file.name)
		default:
			stale = append(stale, file)
		}
	}
	if len(newer) > 0 {
		return fmt.Errorf("%s newer than datastore and could cause a cluster outage. Remove the file(s) from disk and restart to be recreated from datastore", strings.Join(newer, ", "))
	}
	for _, file := range stale {
		if err := cmp.Or(s.Write(file.name, file.content, 0o600), s.Chtimes(file.name, file.modTime, file.modTime)); err != nil {
			return err
		}
	}
	return nil
}

// generate makes whatever keys, certificates and passwords are missing.
func (s *Server) generate() error {
	for _, names := range [][2]string{
		{"client-ca", "client-admin"}, {"client-ca", "client-controller"}, {"etcd/server-ca", "etcd/client"},
		{"server-ca", "kube-scheduler/kube-scheduler"}, {"server-ca", "serving-kube-apiserver"},
	} {
		ca, err := s.ensurePair(names[0], nil)
		if err == nil {
			s.serving, err = s.ensurePair(names[1], ca)
		}
		if err != nil {
			return err
		}
	}
	if err := s.ensureSecrets(); err != nil {
		return err
	}
	return s.ensureFront()
}

// ensurePair loads or makes a pair. A file that is there but cannot be parsed
// is never replaced.
func (s *Server) ensurePair(name string, issuer *pair) (*pair, error) {
	certFile, keyFile := TLSDir+"/"+name+".crt", TLSDir+"/"+name+".key"
	for _, file := range []string{certFile, keyFile} {
		if text, err := s.Read(file); err == nil && s.fleet.cache.parse(text) == nil {
			return nil, fmt.Errorf("%s: data does not contain any valid RSA or ECDSA certificates or keys", file)
		} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	p := s.fleet.cache.parse(s.Text(certFile))
	if p != nil && strings.TrimSpace(s.Text(keyFile)) == strings.TrimSpace(p.keyPEM) && p.issuer == issuer && (issuer == nil || p.cert.NotAfter.Sub(s.Now()) > renewal) {
		return p, nil
	}
	seed := s.Name
	if issuer == nil {
		seed = s.fleet.random(s.Machine)
	}
	p = s.fleet.cache.issue(name, seed, s.Now(), issuer)
	err := cmp.Or(s.Write(keyFile, p.keyPEM, 0o600), s.Write(certFile, p.certPEM, 0o644))
	if user, isClient := strings.CutPrefix(name, "client-"); isClient && issuer != nil && err == nil {
		err = s.Write(ServerDir+"/cred/"+user+".kubeconfig", componentKubeconfig(user), 0o600) // now, and at no other time
	}
	return p, err
}

func componentKubeconfig(user string) string {
	return fmt.Sprintf("users:\n- user:\n    client-certificate: %[1]s.crt\n    client-key: %[1]s.key\n", TLSDir+"/client-"+user)
}

func passwd(password string) string {
	return password + ",node,node,k3s:agent\n" + password + ",server,server,k3s:server\n"
}

func (s *Server) ensureSecrets() error {
	const serviceKey, ipsec = TLSDir + "/service.key", ServerDir + "/cred/ipsec.psk"
	var errs []error
	if !s.Exists(serviceKey) {
		errs = append(errs, s.Write(serviceKey, s.fleet.cache.issue("service", s.fleet.random(s.Machine), s.Now(), nil).keyPEM, 0o600))
	} else if s.fleet.cache.parse(s.Text(serviceKey)) == nil {
		return fmt.Errorf("%s: data does not contain a valid RSA or ECDSA private key", serviceKey)
	}
	if !s.Exists(ipsec) {
		errs = append(errs, s.Write(ipsec, s.fleet.newPassword(s.Machine)+"\n", 0o600))
	}
	existing := s.Text(PasswdFile)
	if token := s.Config.Get("token"); token != "" {
		var err error
		if _, s.Password, err = parseToken(token); err != nil {
			return err
		}
	} else if existing == "" {
		s.Password = s.fleet.newPassword(s.Machine)
	} else if s.Password, _, _ = strings.Cut(existing, ","); existing != passwd(s.Password) {
		return fmt.Errorf("password file '%s' must have at least 3 columns (password, user name, user uid)", PasswdFile)
	}
	if existing != passwd(s.Password) {
		errs = append(errs, s.Write(PasswdFile, passwd(s.Password), 0o600))
	}
	return cmp.Or(errs...)
}

func (s *Server) saveBootstrap() error {
	if s.Cluster != nil && s.Member() != nil && s.Member().outdated != nil && !s.quorate() {
		return errPending
	}
	s.catchUp()
	switch stored := storedBootstrap(s.Datastore.Store); {
	case stored != nil && stored.password != s.Password:
		return orderly{fmt.Errorf("failed to save bootstrap data: %w", errDifferentToken)}
	case stored != nil:
		return nil
	case !s.quorate():
		return errPending
	}
	b, err := s.readBootstrap(s.Password)
	if err == nil {
		s.putBootstrap(b)
	}
	return err
}

// catchUp gives a member that has quorum the bootstrap data that it has missed.
func (s *Server) catchUp() {
	if s.Cluster != nil && s.quorate() {
		s.Member().outdated = nil
	}
}

func (s *Server) fullToken(password string) string {
	return "K10" + s.serving.issuer.hash + "::server:" + password + "\n"
}

// writeCredentials rewrites the token file and the kubeconfig in place.
func (s *Server) writeCredentials() error {
	data := func(name string) string {
		return base64.StdEncoding.EncodeToString([]byte(s.Text(TLSDir + "/" + name)))
	}
	s.kubeconfig = fmt.Sprintf(`apiVersion: v1
clusters:
- cluster:
    certificate-authority-data: %s
    server: https://127.0.0.1:6443
  name: default
contexts:
- context:
    cluster: default
    user: default
  name: default
current-context: default
kind: Config
users:
- name: default
  user:
    client-certificate-data: %s
    client-key-data: %s
`, data("server-ca.crt"), data("client-admin.crt"), data("client-admin.key"))
	mode := os.FileMode(0o600)
	_, _ = fmt.Sscanf(s.Config.Get("write-kubeconfig-mode"), "%o", &mode)
	err := cmp.Or(s.Write(TokenFile, s.fullToken(s.Password), 0o600), s.Write(Kubeconfig, s.kubeconfig, mode))
	_ = s.Symlink(TokenFile, ServerDir+"/node-token")
	return err
}
