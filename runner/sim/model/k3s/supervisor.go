package k3s

import (
	"cmp"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/runner/sim/model/kube"
	"github.com/nodefsm/nodefsm/runner/sim/model/machine"
)

const nodesPath = "/api/v1/nodes"

var errUnavailable = errors.New("503 Service Unavailable")

// Request makes a request of some machine's port 6443. It calls answer once, at
// once or when the server is done.
func (f *Fleet) Request(from *machine.Machine, r actions.Request, answer func(body string, err error)) {
	u, err := url.Parse(r.URL)
	machine.Must(err)
	address, _ := netip.ParseAddr(u.Hostname())
	s := f.servers[from.Dial(address)]
	if agent := f.agents[from]; u.Port() == BalancerPort && agent != nil {
		s = agent.upstream()
	}
	switch {
	case s == nil || s.Datastore == nil || s.Password == "" || s.stopping:
		answer("", errors.New("connect: connection refused"))
	case !r.TLS.Unverified && string(r.TLS.Authority) != s.serving.issuer.certPEM:
		answer("", errors.New("tls: failed to verify certificate: x509: certificate signed by unknown authority"))
	case !r.TLS.Unverified && s.serving.validAt(from.Now()) != nil:
		answer("", s.serving.validAt(from.Now()))
	case u.Path == "/cacerts":
		answer(s.serving.issuer.certPEM, nil)
	case strings.HasPrefix(u.Path, "/static/") && !s.Exists(ServerDir+u.Path):
		answer("", actions.ErrNotFound)
	case strings.HasPrefix(u.Path, "/static/"):
		answer(s.Read(ServerDir + u.Path))
	case u.Path == servingSecretPath && r.Method == http.MethodDelete:
		answer("", s.deleteServingSecret(r))
	case strings.HasPrefix(u.Path, nodesPath):
		answer(s.serveNodes(r, strings.TrimPrefix(u.Path, nodesPath+"/")))
	default:
		s.serveOwn(r, u.Path, answer)
	}
}

// serveOwn answers on k3s's own paths. Each is for one of its two users alone.
func (s *Server) serveOwn(r actions.Request, path string, answer func(string, error)) {
	user, password, _ := (&http.Request{Header: http.Header{"Authorization": {r.Header["Authorization"]}}}).BasicAuth()
	var rotation struct{ NewToken string }
	switch route := user + " " + cmp.Or(r.Method, http.MethodGet) + " " + path; {
	case user != "" && password != s.Password:
		answer("", actions.ErrUnauthorized)
	case route == "node GET /v1-k3s/config":
		answer(encode(s.Config.control()))
	case route == "server GET /v1-k3s/server-bootstrap":
		answer(s.serveBootstrap())
	case route == "server GET /db/info" && s.Cluster != nil:
		answer(s.Cluster.info())
	case route == "server PUT /v1-k3s/token" && json.Unmarshal(r.Body, &rotation) == nil:
		s.rotate(rotation.NewToken, func(err error) { answer("", err) })
	default:
		answer("", errors.New("403 Forbidden"))
	}
}

func encode[T any](value T) (string, error) {
	body, err := json.Marshal(value)
	return string(body), err
}

// control is the part of k3s's own configuration that it shows.
func (c Config) control() kube.Doc {
	ranges := func(key string) (all []*net.IPNet) {
		for text := range strings.SplitSeq(c.critical(key), ",") {
			_, network, _ := net.ParseCIDR(text)
			all = append(all, network)
		}
		return all
	}
	doc := kube.Doc{
		"ClusterIPRanges": ranges("cluster-cidr"), "ServiceIPRanges": ranges("service-cidr"),
		"ClusterDNSs": strings.Split(c.critical("cluster-dns"), ","), "DisableServiceLB": c.Disables("servicelb"),
	}
	for key, s := range criticalSettings() {
		if on, err := strconv.ParseBool(c.critical(key)); err == nil {
			doc[s.field] = on
		} else if doc[s.field] == nil {
			doc[s.field] = c.critical(key)
		}
	}
	return doc
}

func (s *Server) serveBootstrap() (string, error) {
	if s.Cluster == nil {
		return "", errors.New("400 Bad Request")
	}
	data, err := s.readBootstrap(s.Password)
	if err != nil {
		return "", err
	}
	type file struct{ Content []byte }
	files, fields := map[string]file{}, map[string]string{TLSDir + "/client-ca.crt": "ClientCA", TLSDir + "/client-ca.key": "ClientCAKey"}
	for _, each := range data.files {
		if field := fields[each.name]; field != "" {
			files[field] = file{[]byte(each.content)}
		}
	}
	return encode(files)
}

// info lists the members. One has no name until it has started.
func (c *Cluster) info() (string, error) {
	var members []kube.Doc
	for _, m := range c.Members {
		entry := kube.Doc{"peerURLs": []string{"https://" + netip.AddrPortFrom(m.Address, 2380).String()}}
		if m.Started {
			entry["name"] = m.Name
		}
		members = append(members, entry)
	}
	return encode(kube.Doc{"members": members})
}

// isAdmin reports whether the client CA has signed a certificate for system:masters.
func (s *Server) isAdmin(certificate []byte) bool {
	block, _ := pem.Decode(certificate)
	ca := s.fleet.cache.parse(s.Text(TLSDir + "/client-ca.crt"))
	if block == nil || ca == nil {
		return false
	}
	cert, err := x509.ParseCertificate(block.Bytes)
	return err == nil && cert.CheckSignatureFrom(ca.cert) == nil && slices.Contains(cert.Subject.Organization, "system:masters") &&
		!s.Now().Before(cert.NotBefore) && s.Now().Before(cert.NotAfter)
}

// serveNodes is as much of Kubernetes's API as is used from another machine.
func (s *Server) serveNodes(r actions.Request, name string) (string, error) {
	if s.readable() != nil || r.Method != http.MethodGet && s.Ready() != nil {
		return "", errUnavailable
	} else if !s.isAdmin(r.TLS.Certificate) && (r.Method != http.MethodGet || !s.isController(r.TLS.Certificate)) {
		return "", actions.ErrUnauthorized
	}
	sent := new(kube.Object)
	if len(r.Body) > 0 {
		machine.Must(json.Unmarshal(r.Body, &sent.Doc))
	}
	switch r.Method {
	case http.MethodPost:
		ref := kube.Ref(kube.Node, kube.Field[string](sent, "metadata", "name"))
		if s.Datastore.Get(ref) != nil {
			return "", errors.New("409 Conflict")
		}
		s.Datastore.Create(ref, noOwner(), sent.Doc)
		return "", nil
	case http.MethodPatch:
		return "", s.Datastore.Patch(kube.Ref(kube.Node, name), sent.Doc)
	case http.MethodDelete:
		node, err := s.Datastore.Lookup(kube.Ref(kube.Node, name))
		if err != nil {
			return "", err
		} else if uid := kube.Field[string](sent, "preconditions", "uid"); uid != "" && uid != kube.Field[string](node, "metadata", "uid") {
			return "", fmt.Errorf("409 Conflict: Node %s is another by now", name)
		}
		return "", s.Datastore.Delete(node.Ref)
	}
	var items []json.RawMessage
	for _, node := range s.Datastore.Of(kube.Node) {
		items = append(items, node.JSON())
	}
	return encode(kube.Doc{"items": items})
}
