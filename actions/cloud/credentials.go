package cloud

import (
	"bytes"
	"crypto/tls"
	"crypto/x509/pkix"
	"encoding/csv"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"time"

	"k8s.io/client-go/util/keyutil"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/cloud/internal/pods"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/internal/pki"
)

// A certificate shares its file with its key, so that the two change together.
const (
	trustedFile         = "/etc/srv/kubernetes/pki/ca-certificates.crt"
	bootstrapKubeconfig = kubeletDir + "/bootstrap-kubeconfig"
	kubeletKubeconfig   = kubeletDir + "/kubeconfig"
	proxyDir            = "/var/lib/kube-proxy"
	proxyKubeconfig     = proxyDir + "/kubeconfig"

	serverKeys        = stateDir + "/pki"
	etcdKeys          = serverKeys + "/etcd"
	etcdPair          = etcdKeys + "/etcd.pem"
	servingPair       = serverKeys + "/apiserver.pem"
	kubeletClientPair = serverKeys + "/apiserver-kubelet-client.pem"
	aggregatorPair    = serverKeys + "/aggregator.pem"
	serviceAccountKey = serverKeys + "/service-account.key"
	tokensFile        = serverKeys + "/known_tokens.csv"
	encryptionFile    = serverKeys + "/encryption-config.yaml"
	auditPolicyFile   = serverKeys + "/audit-policy.yaml"

	clusterCA    authorityFile = serverKeys + "/ca.pem"
	etcdCA       authorityFile = etcdKeys + "/ca.pem"
	aggregatorCA authorityFile = serverKeys + "/aggregator-ca.pem"
)

const (
	day         = 24 * time.Hour
	lifetime    = 365 * day
	renewBefore = 90 * day
	// The server's own authorities are never replaced, so they do not depend on
	// the clock of its first boot: they count from 1970.
	authorityLifetime = 200 * 365 * day
)

// authorityFile is the path of an authority's pair.
type authorityFile string

// certificate returns the path of a copy without the key.
func (a authorityFile) certificate() string { return strings.TrimSuffix(string(a), ".pem") + ".crt" }

func serverKubeconfig(component string) string { return serverKeys + "/" + component + ".kubeconfig" }

// credentials writes a node's secrets. After an error it does nothing more.
type credentials struct {
	components
	fsys actions.FS
	now  time.Time
	// renewAt is when the first certificate issued here is due.
	renewAt time.Time
	err     error
}

func (c *credentials) writeAll() {
	c.write(trustedFile, c.Trusted)
	own := kubeletKubeconfig
	if c.Server == nil {
		c.kubeconfig(bootstrapKubeconfig, certificateUser(c.Kubelet.Bootstrap))
		if c.Proxy.Static() {
			c.kubeconfig(proxyKubeconfig, user{Token: c.Proxy.Token})
		}
	} else {
		c.writeServer()
		own = serverKubeconfig("admin")
	}
	if c.err == nil {
		c.err = files.Link(c.fsys, own, Kubeconfig)
	}
}

func (c *credentials) writeServer() {
	signing, _ := pem.Decode(c.CA)
	c.write(string(clusterCA), slices.Concat(pem.EncodeToMemory(signing), c.Server.CAKey))
	cluster := c.authority(clusterCA)
	c.issue(etcdPair, c.authority(etcdCA), pkix.Name{CommonName: "etcd"}, "127.0.0.1")
	c.issue(aggregatorPair, c.authority(aggregatorCA), pkix.Name{CommonName: "aggregator"})
	c.issue(kubeletClientPair, cluster, pkix.Name{CommonName: pods.APIServer})
	if given := c.Server.Serving; given.Key != nil {
		c.write(servingPair, slices.Concat(given.Certificate, given.Key))
	} else {
		c.issue(servingPair, cluster, pkix.Name{CommonName: "kubernetes"},
			c.APIHost, c.node, c.address.String(), c.advertised().String(), c.ServiceRange.Addr().Next().String(), "127.0.0.1", "localhost",
			"kubernetes", "kubernetes.default", "kubernetes.default.svc", "kubernetes.default.svc."+c.DNSDomain)
	}
	if c.Server.ServiceAccountKey != nil {
		c.write(serviceAccountKey, c.Server.ServiceAccountKey)
	}
	c.keep(serviceAccountKey, keyutil.MakeEllipticPrivateKeyPEM)
	c.write(tokensFile, c.tokens())
	c.writeEncryption()
	c.writeIfAny(auditPolicyFile, c.Server.Audit.Policy)

	for _, client := range []struct{ name, kubeconfig, user, group string }{
		{"admin", serverKubeconfig("admin"), "admin", "system:masters"},
		{pods.ControllerManager, serverKubeconfig(pods.ControllerManager), "system:kube-controller-manager", ""},
		{pods.Scheduler, serverKubeconfig(pods.Scheduler), "system:kube-scheduler", ""},
		{pods.Proxy, proxyKubeconfig, "system:kube-proxy", ""},
		{"kubelet", kubeletKubeconfig, "system:node:" + c.node, "system:nodes"},
	} {
		subject := pkix.Name{CommonName: client.user, Organization: strings.Fields(client.group)}
		c.kubeconfig(client.kubeconfig, certificateUser(c.issue(serverKeys+"/"+client.name+".pem", cluster, subject)))
	}
}

func (c *credentials) write(name string, content []byte) {
	if c.err == nil {
		c.err = files.Update(c.fsys, name, content, 0o600)
	}
}

// writeIfAny removes a file that is to have no content.
func (c *credentials) writeIfAny(name string, content []byte) {
	if content != nil {
		c.write(name, content)
	} else if c.err == nil {
		c.err = files.Remove(c.fsys, name)
	}
}

// keep returns a file's content, which is generated only if there is no file.
func (c *credentials) keep(name string, generate func() ([]byte, error)) (content []byte) {
	if c.err != nil {
		return nil
	}
	if content, c.err = files.Read(c.fsys, name, smallFile); errors.Is(c.err, fs.ErrNotExist) {
		content, c.err = generate()
		c.write(name, content)
	}
	return content
}

// split undoes the joining of certificates and a key.
func split(joined []byte) (p pki.Pair) {
	for block, rest := pem.Decode(joined); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			p.Certificate = append(p.Certificate, pem.EncodeToMemory(block)...)
		} else {
			p.Key = append(p.Key, pem.EncodeToMemory(block)...)
		}
	}
	return p
}

func (c *credentials) authority(name authorityFile) pki.Authority {
	pair := split(c.keep(string(name), func() ([]byte, error) {
		p, err := pki.NewAuthority(strings.TrimPrefix(string(name), serverKeys+"/"), time.Unix(0, 0), authorityLifetime)
		return slices.Concat(p.Certificate, p.Key), err
	}))
	authority, err := pair.Authority()
	if c.err == nil && err != nil {
		c.err = fmt.Errorf("%s: %w", name, err)
	}
	c.write(name.certificate(), pair.Certificate)
	return authority
}

// issue returns the pair in a file, replacing it unless it is still right and
// far from its end.
func (c *credentials) issue(name string, by pki.Authority, subject pkix.Name, hosts ...string) pki.Pair {
	if c.err != nil {
		return pki.Pair{}
	}
	joined, _ := files.Read(c.fsys, name, smallFile) // an unreadable one is replaced
	pair, due := split(joined), c.now.Add(lifetime-renewBefore)
	old, _ := tls.X509KeyPair(pair.Certificate, pair.Key)
	if by.Issued(pair, c.now.Add(renewBefore)) && c.now.After(old.Leaf.NotBefore) && old.Leaf.Subject.CommonName == subject.CommonName &&
		!slices.ContainsFunc(hosts, func(host string) bool { return old.Leaf.VerifyHostname(host) != nil }) {
		due = old.Leaf.NotAfter.Add(-renewBefore)
	} else {
		pair, c.err = by.Issue(subject, c.now, lifetime, hosts...)
		c.write(name, slices.Concat(pair.Certificate, pair.Key))
	}
	if c.renewAt.IsZero() || due.Before(c.renewAt) {
		c.renewAt = due
	}
	return pair
}

func (c *credentials) tokens() []byte {
	rows := slices.DeleteFunc([][]string{
		{c.Server.AdminToken, "admin", "admin", "system:masters"},
		{c.Proxy.Token, "system:kube-proxy", "kube-proxy"},
	}, func(row []string) bool { return row[0] == "" })
	var table bytes.Buffer
	_ = csv.NewWriter(&table).WriteAll(rows) // a buffer takes all
	return table.Bytes()
}

type user struct {
	Token       string `json:"token,omitempty"`
	Certificate []byte `json:"client-certificate-data,omitempty"`
	Key         []byte `json:"client-key-data,omitempty"`
}

func certificateUser(p pki.Pair) user { return user{Certificate: p.Certificate, Key: p.Key} }

// kubeconfig writes one that stands alone. A server's reaches the API by loopback.
func (c *credentials) kubeconfig(name string, u user) {
	host := c.APIHost
	if c.Server != nil {
		host = "127.0.0.1"
	}
	type object = map[string]any
	cluster := object{"server": fmt.Sprintf("https://%s:%d", host, c.APIPort), "certificate-authority-data": c.Trusted}
	if c.Server != nil {
		cluster["tls-server-name"] = c.APIHost
	}
	content, err := json.MarshalIndent(object{
		"apiVersion": "v1", "kind": "Config", "current-context": "local",
		"clusters": []object{{"name": "local", "cluster": cluster}},
		"users":    []object{{"name": "local", "user": u}},
		"contexts": []object{{"name": "local", "context": object{"cluster": "local", "user": "local"}}},
	}, "", "  ")
	c.err = errors.Join(c.err, err)
	c.write(name, content)
}
