package conformance

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
)

const (
	dropIns      = "/etc/rancher/k3s/config.yaml.d/"
	kubeconfig   = "/etc/rancher/k3s/k3s.yaml"
	nodePassword = "/etc/rancher/node/password"
	current      = "/var/lib/rancher/k3s/data/current"
	serverDir    = "/var/lib/rancher/k3s/server"
	tokenFile    = serverDir + "/token"
	passwdFile   = serverDir + "/cred/passwd"
	tlsDir       = serverDir + "/tls"
	serverCA     = tlsDir + "/server-ca.crt"
	manifestsDir = serverDir + "/manifests/"
	stateDB      = serverDir + "/db/state.db"
	etcdDir      = serverDir + "/db/etcd"
	etcdLog      = etcdDir + "/member/wal"
	memberName   = etcdDir + "/name"

	// LogFile is where the cases have k3s log, as EVE does.
	LogFile = "/persist/kubelog/k3s.log"

	// patience bounds any one wait.
	patience = 4 * time.Minute
	glance   = 250 * time.Millisecond
)

// server is a node's k3s, with the steps that the cases are told in.
type server struct {
	Node
	t    T
	name string
}

func newServer(t T, node Node, name string) server {
	node.Write(dropIns+"00-name.yaml", "node-name: "+name+"\n")
	return server{node, t, name}
}

// configure replaces the settings that the case has made.
func (s server) configure(lines ...string) {
	s.Write(dropIns+"50-case.yaml", strings.Join(lines, "\n")+"\n")
}

// prepare does what comes before the first start.
func (s server) prepare() {
	_, _ = s.Run("check-config") // its verdict is on the kernel
	s.StartContainerd()
}

func (s server) await(what string, holds func() bool) {
	s.t.Helper()
	for waited := time.Duration(0); !holds(); waited += glance {
		if waited > patience {
			s.fail("waited in vain for " + what)
		}
		s.Sleep(glance)
	}
}

func (s server) fail(what string) {
	s.t.Helper()
	log := s.Read(LogFile)
	require.Fail(s.t, s.name+": "+what, "the log ends:\n%s", log[max(0, len(log)-2000):])
}

func (s server) launch() {
	s.Write(LogFile, "")
	s.Start()
}

// outcome starts the server and waits until it serves or has ended.
func (s server) outcome() (status int, ended bool) {
	s.t.Helper()
	s.launch()
	s.await("k3s to serve or end", func() bool {
		status, ended = s.Exit()
		return ended || s.Ready()
	})
	return status, ended
}

func (s server) serve() {
	s.t.Helper()
	if status, ended := s.outcome(); ended {
		s.fail(fmt.Sprintf("k3s should serve, but exited with %d", status))
	}
}

// refuse requires that a start ends with the status, for a reason that is logged.
func (s server) refuse(status int, reason string) {
	s.t.Helper()
	if got, ended := s.outcome(); !ended || got != status || !s.logged(reason) {
		s.fail(fmt.Sprintf("k3s should exit with %d and log %q; ended: %t, status: %d", status, reason, ended, got))
	}
}

// stall requires that a start logs a reason, and stays alive.
func (s server) stall(reason string) {
	s.t.Helper()
	s.launch()
	s.await("the log to say "+reason, func() bool { return s.logged(reason) })
	s.Sleep(2 * time.Second)
	if _, ended := s.Exit(); ended {
		s.fail("k3s should stay alive")
	}
}

func (s server) logged(text string) bool { return strings.Contains(s.Read(LogFile), text) }

func (s server) awaitExit() (status int) {
	s.t.Helper()
	s.await("k3s to end", func() (ended bool) {
		status, ended = s.Exit()
		return ended
	})
	return status
}

func (s server) stop() (status int) {
	s.t.Helper()
	if _, ended := s.Exit(); !ended {
		s.Terminate(1)
	}
	return s.awaitExit()
}

func (s server) restart() {
	s.t.Helper()
	s.stop()
	s.serve()
}

// fullToken is what the token file holds for a password.
func (s server) fullToken(password string) string {
	return fmt.Sprintf("K10%x::server:%s\n", sha256.Sum256([]byte(s.Read(serverCA))), password)
}

func configMap(name string) actions.Ref {
	return actions.Ref{Kind: "v1/ConfigMap", Namespace: "kube-system", Name: name}
}

func nodeRef(name string) actions.Ref { return actions.Ref{Kind: "v1/Node", Name: name} }

func (s server) has(ref actions.Ref) (found bool) {
	s.t.Helper()
	s.await("an answer about "+ref.String(), func() bool {
		object, err := s.Get(ref)
		found = object != ""
		return err == nil
	})
	return found
}

func (s server) awaitObject(ref actions.Ref, present bool) {
	s.t.Helper()
	s.await(fmt.Sprintf("the presence of %v to be %t", ref, present), func() bool { return s.has(ref) == present })
}

type condition struct{ Type, Status string }

// awaitNode waits until a Node has the roles, and the conditions are true.
func (s server) awaitNode(name string, roles []string, conditions ...string) {
	s.t.Helper()
	s.await(fmt.Sprintf("Node %s to be %v and %v", name, roles, conditions), func() bool {
		var node struct {
			Metadata struct{ Labels map[string]string }
			Status   struct{ Conditions []condition }
		}
		object, _ := s.Get(nodeRef(name))
		lacksRole := func(role string) bool { return node.Metadata.Labels["node-role.kubernetes.io/"+role] != "true" }
		isFalse := func(kind string) bool { return !slices.Contains(node.Status.Conditions, condition{kind, "True"}) }
		return json.Unmarshal([]byte(object), &node) == nil && !slices.ContainsFunc(roles, lacksRole) && !slices.ContainsFunc(conditions, isFalse)
	})
}

func (s server) awaitReadyNode(name string) {
	s.t.Helper()
	s.awaitNode(name, []string{"control-plane"}, "Ready")
}

func (s server) awaitVoter(name string) {
	s.t.Helper()
	s.awaitNode(name, []string{"control-plane", "etcd"}, "Ready", "EtcdIsVoter")
}
