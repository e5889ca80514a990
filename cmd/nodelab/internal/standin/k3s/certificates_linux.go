package k3s

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path"
	"slices"
	"strconv"
	"time"

	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/standin/kube"
	"github.com/nodefsm/nodefsm/runner/sim/model/pki"
)

// pairFile is the path of a certificate and its key, without the extensions.
type pairFile string

const (
	serverCA     pairFile = tlsDir + "/server-ca"
	clientCA     pairFile = tlsDir + "/client-ca"
	proxyCA      pairFile = tlsDir + "/request-header-ca"
	etcdServerCA pairFile = tlsDir + "/etcd/server-ca"
	etcdPeerCA   pairFile = tlsDir + "/etcd/peer-ca"

	adminClient      pairFile = tlsDir + "/client-admin"
	controllerClient pairFile = tlsDir + "/client-controller"
	schedulerClient  pairFile = tlsDir + "/client-scheduler"
	apiClient        pairFile = tlsDir + "/client-kube-apiserver"
	apiServing       pairFile = tlsDir + "/serving-kube-apiserver"
	schedulerServing pairFile = tlsDir + "/kube-scheduler/kube-scheduler"
	proxyClient      pairFile = tlsDir + "/client-auth-proxy"
	etcdClient       pairFile = tlsDir + "/etcd/client"
	etcdServing      pairFile = tlsDir + "/etcd/server-client"
	etcdPeer         pairFile = tlsDir + "/etcd/peer-server-client"
	kubeletClient    pairFile = agentDir + "/client-kubelet"
	kubeletServing   pairFile = agentDir + "/serving-kubelet"
	kubeProxyClient  pairFile = agentDir + "/client-kube-proxy"

	proxyUser = "system:auth-proxy"
)

func authorities() []pairFile {
	return []pairFile{serverCA, clientCA, proxyCA, etcdServerCA, etcdPeerCA}
}

func (f pairFile) cert() string { return string(f) + ".crt" }
func (f pairFile) key() string  { return string(f) + ".key" }

func (f pairFile) read() (pki.Pair, error) {
	cert, certErr := os.ReadFile(f.cert())
	key, keyErr := os.ReadFile(f.key())
	return pki.Pair{Cert: cert, Key: key}, errors.Join(certErr, keyErr)
}

func (f pairFile) write(pair pki.Pair, err error) error {
	if err != nil {
		return fmt.Errorf("issue %s: %w", f.cert(), err)
	}
	return errors.Join(write(f.key(), pair.Key), write(f.cert(), pair.Cert))
}

// client returns the settings of a client that presents f and trusts ca.
func (f pairFile) client(ca pairFile) (*tls.Config, error) {
	pair, err := f.read()
	authority, caErr := ca.read()
	if err := errors.Join(err, caErr); err != nil {
		return nil, err
	}
	return pair.Client(authority.Cert)
}

// kubeconfig writes a kubeconfig for f.
func (f pairFile) kubeconfig(file, url string, authority pairFile) error {
	user, err := f.read()
	ca, caErr := os.ReadFile(authority.cert())
	if err := errors.Join(err, caErr); err != nil {
		return err
	}
	return write(file, kube.Config(url, ca, user))
}

type leaf struct {
	file, ca pairFile
	pki.Subject
}

// ensure reissues a certificate that is missing, due, short of a host or another
// CA's. A pair that does not parse or match is an error. The agent's are issued at each start.
func (l leaf) ensure() error {
	ca, err := l.ca.read()
	if err != nil {
		return err
	}
	if old, err := l.file.read(); err == nil && path.Dir(string(l.file)) != agentDir {
		_, parseErr := old.Leaf()
		_, pairErr := old.TLS()
		if err := cmp.Or(parseErr, pairErr); err != nil {
			return fmt.Errorf("%s: %w", l.file.cert(), err)
		}
		if ca.Signed(old) && old.Serves(l.Hosts) {
			return nil
		}
	}
	if err := l.file.write(ca.Issue(l.Subject)); err != nil || l.file.ownKubeconfig() == "" {
		return err
	}
	return l.file.kubeconfig(l.file.ownKubeconfig(), "https://"+apiHost, serverCA)
}

// ownKubeconfig names the one that is written when a component's certificate is
// issued, and at no other time.
func (f pairFile) ownKubeconfig() string {
	name, has := map[pairFile]string{adminClient: "admin", controllerClient: "controller", schedulerClient: "scheduler", apiClient: "api-server"}[f]
	if !has {
		return ""
	}
	return credDir + "/" + name + ".kubeconfig"
}

func (s *server) ownHosts() []string {
	return []string{"localhost", "127.0.0.1", "::1", s.node, s.ip.String()}
}

func (s *server) apiHosts() []string {
	services, _ := netip.ParsePrefix(s.config.get("service-cidr")) // the API server refuses a bad one
	return slices.Concat(s.ownHosts(), s.config["tls-san"], []string{
		services.Addr().Next().String(), "kubernetes", "kubernetes.default", "kubernetes.default.svc",
		"kubernetes.default.svc." + s.config.get("cluster-domain"),
	})
}

func (s *server) leaves() []leaf {
	masters := []string{"system:masters"}
	return []leaf{
		{adminClient, clientCA, pki.Subject{Name: "system:admin", Groups: masters}},
		{controllerClient, clientCA, pki.Subject{Name: "system:kube-controller-manager", Groups: masters}},
		{schedulerClient, clientCA, pki.Subject{Name: "system:kube-scheduler"}},
		{apiClient, clientCA, pki.Subject{Name: "system:apiserver", Groups: masters}},
		{apiServing, serverCA, pki.Subject{Name: "kube-apiserver", Hosts: s.apiHosts()}},
		{schedulerServing, serverCA, pki.Subject{Name: "kube-scheduler", Hosts: []string{"localhost"}}},
		{proxyClient, proxyCA, pki.Subject{Name: proxyUser}},
		{etcdClient, etcdServerCA, pki.Subject{Name: "etcd-client"}},
		{etcdServing, etcdServerCA, pki.Subject{Name: "etcd-server", Hosts: s.ownHosts()}},
		{etcdPeer, etcdPeerCA, pki.Subject{Name: "etcd-peer", Hosts: s.ownHosts()}},
		{kubeletClient, clientCA, pki.Subject{Name: "system:node:" + s.node, Groups: []string{"system:nodes"}}},
		{kubeletServing, serverCA, pki.Subject{Name: s.node, Hosts: s.ownHosts()}},
		{kubeProxyClient, clientCA, pki.Subject{Name: "system:kube-proxy"}},
	}
}

// writeCredentials makes whatever keys and certificates are missing, then
// writes the token file and the kubeconfig.
func (s *server) writeCredentials(context.Context) error {
	var errs []error
	for _, ca := range authorities() {
		if _, err := ca.read(); errors.Is(err, fs.ErrNotExist) {
			errs = append(errs, ca.write(pki.NewCA(fmt.Sprintf("k3s-%s@%d", path.Base(string(ca)), time.Now().Unix()))))
		}
	}
	if !exists(serviceKey) {
		key, err := pki.NewKey()
		errs = append(errs, err, write(serviceKey, key))
	}
	if !exists(ipsecKey) {
		errs = append(errs, writeDurably(ipsecKey, []byte(randomHex(96)+"\n")))
	}
	for _, leaf := range s.leaves() {
		errs = append(errs, leaf.ensure())
	}
	if err := errors.Join(append(errs, writePasswd(s.token.password))...); err != nil {
		return fmt.Errorf("failed to generate server dependencies: %w", err)
	}
	if err := errors.Join(writeToken(s.token.password), adminClient.kubeconfig(Kubeconfig, supervisorURL, serverCA)); err != nil {
		return err
	}
	mode, err := strconv.ParseUint(s.config.get("write-kubeconfig-mode"), 8, 9)
	if err != nil {
		mode = 0o600
	}
	logf("info", "Wrote kubeconfig %s", Kubeconfig)
	return os.Chmod(Kubeconfig, fs.FileMode(mode))
}
