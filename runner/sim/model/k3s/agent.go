package k3s

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/runner/sim/model/kube"
	"github.com/nodefsm/nodefsm/runner/sim/model/machine"
)

// An agent's files, as in k3s's pkg/agent/config and pkg/agent/loadbalancer.
const (
	agentDir = DataDir + "/agent"
	// KubeletKubeconfig leads through the agent's balancer.
	KubeletKubeconfig = agentDir + "/kubelet.kubeconfig"
	balancerFile      = agentDir + "/etc/k3s-agent-load-balancer.json"
	// BalancerPort is where an agent passes connections on to a server.
	BalancerPort = "6444"
)

// Agent returns the live agent on a machine, or nil. It has no Cluster, and its Datastore is
// that of the server which it has last reached.
func (f *Fleet) Agent(m *machine.Machine) *Server { return f.agents[m] }

// runAgent is "k3s agent". It goes no further than its first steps until a server answers.
func (f *Fleet) runAgent(p *machine.Process, config Config) {
	if config.Get("server") == "" || config.Get("token") == "" {
		p.Exit(errors.New(`level=fatal msg="--server and --token are required"`))
		return
	}
	s := &Server{Process: p, Config: config, fleet: f, agent: true, NodeName: cmp.Or(config.Get("node-name"), p.UUID), NodeIP: p.Address}
	if f.Observer != nil {
		f.Observer.Starting(s)
	}
	s.OnTerm = func() { s.stopping = true; s.After(shutdown, func() { s.Exit(nil) }) }
	s.Cleanup(func() {
		if delete(f.agents, s.Machine); s.Datastore != nil {
			s.Datastore.kick()
		}
		f.notifyAll()
	})
	f.agents[s.Machine] = s
	s.log("info", fmt.Sprintf("Starting k3s agent %s (%s)", s.Build, digest(s.Build)[:8]))
	s.run(
		step{"the agent writes its certificates", s.fetchAgentConfig},
		step{do: func() error {
			if f.Defects[s.Build] != Sound {
				return errors.New("kubelet panic: runtime error: invalid memory address or nil pointer dereference")
			}
			return cmp.Or(s.startOwnRuntime(), s.checkKubelet())
		}},
		step{"kubelet registers the node", func() error {
			if s.upstream() == nil {
				return errPending
			}
			return s.startKubelet()
		}})
}

// balanced lists the servers that the balancer would try: those it has been told of, and then the configured one.
func (s *Server) balanced() (addresses []netip.Addr) {
	var known struct{ ServerAddresses []netip.Addr }
	_ = json.Unmarshal([]byte(s.Text(balancerFile)), &known) // k3s does without one that it cannot read
	if u, err := url.Parse(s.Config.Get("server")); err == nil {
		address, _ := netip.ParseAddr(u.Hostname())
		return append(known.ServerAddresses, address)
	}
	return known.ServerAddresses
}

// upstream returns a server with the agent's CA that it reaches, or nil.
func (s *Server) upstream() *Server {
	if s.serving == nil || s.stopping {
		return nil
	}
	for _, address := range s.balanced() {
		if up := s.fleet.servers[s.Dial(address)]; up != nil && up.Ready() == nil && up.serving.issuer == s.serving.issuer {
			s.Datastore = up.Datastore
			return up
		}
	}
	return nil
}

// fetchAgentConfig writes every certificate anew, in place.
func (s *Server) fetchAgentConfig() error {
	wait := func(err error) error {
		s.log("info", "Waiting to retrieve agent configuration; server is not ready: "+err.Error())
		return errPending
	}
	i := slices.IndexFunc(s.balanced(), func(a netip.Addr) bool { up := s.fleet.servers[s.Dial(a)]; return up != nil && up.Ready() == nil })
	if i < 0 {
		return wait(errors.New("failed to get CA certs: connection refused"))
	}
	up, token := s.fleet.servers[s.Dial(s.balanced()[i])], s.Config.Get("token")
	if err := cmp.Or(up.checkAuthority(token), up.authenticate(token)); err != nil {
		return wait(err)
	}
	s.Datastore = up.Datastore
	if err := s.presentPassword(); err != nil {
		return err
	} else if !s.PasswordAccepted() {
		return wait(errors.New("Node password rejected, duplicate hostname or contents of '/etc/rancher/node/password' may not match server node-passwd entry")) //nolint:staticcheck // k3s's words
	}
	clientCA := s.fleet.cache.parse(up.Text(TLSDir + "/client-ca.crt")) // a server reads it for each request (signAndSend)
	if clientCA == nil {
		return wait(errors.New("client-k3s-controller.crt: 500 Internal Server Error"))
	}
	s.serving = s.fleet.cache.issue("serving-kubelet", s.Name, up.Now(), up.serving.issuer)
	client := s.fleet.cache.issue("client-k3s-controller", s.Name, up.Now(), clientCA)
	var known []netip.Addr
	for _, peer := range up.Datastore.servers {
		known = append(known, peer.NodeIP)
	}
	balancer, _ := encode(kube.Doc{"ServerAddresses": known}) // addresses always encode
	s.kubeconfig = "server: https://127.0.0.1:" + BalancerPort + "\n"
	return cmp.Or(
		s.Write(agentDir+"/server-ca.crt", up.serving.issuer.certPEM, 0o600), s.Write(agentDir+"/serving-kubelet.crt", s.serving.certPEM, 0o600),
		s.Write(agentDir+"/client-k3s-controller.crt", client.certPEM, 0o600), s.Write(agentDir+"/client-k3s-controller.key", client.keyPEM, 0o600),
		s.Write(KubeletKubeconfig, s.kubeconfig, 0o600), s.Write(balancerFile, balancer, 0o644))
}

// connectAsKubelet returns the server that an agent's kubeconfig leads to now.
func (s *Server) connectAsKubelet() (*Server, error) {
	up := s.upstream()
	if up == nil || s.Text(KubeletKubeconfig) != s.kubeconfig {
		return nil, errors.New("read tcp 127.0.0.1:" + BalancerPort + ": connection reset by peer")
	}
	return up, s.serving.validAt(up.Now())
}

// authorize is Kubernetes's Node authorizer, as far as a runner meets it: a kubelet reads its own
// Node, Lease and pods. Its writes are not modelled, so none is allowed.
func (s *Server) authorize(verb string, q actions.Query) error {
	own := slices.Contains([]actions.Kind{kube.Node, "coordination.k8s.io/v1/Lease"}, q.Kind) && q.Fields == "metadata.name="+s.NodeName ||
		q.Kind == kube.Pod && strings.Contains(q.Fields, "spec.nodeName="+s.NodeName)
	if verb != "" || !own {
		return fmt.Errorf("%s is forbidden to User %q", q.Kind.Name(), "system:node:"+s.NodeName)
	}
	return nil
}

// isController reports whether a certificate is that of an agent's own controller, which may list the Nodes.
func (s *Server) isController(certificate []byte) bool {
	p := s.fleet.cache.parse(string(certificate))
	return p != nil && p.issuer == s.fleet.cache.parse(s.Text(TLSDir+"/client-ca.crt")) && p.validAt(s.Now()) == nil
}
