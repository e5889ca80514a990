// Package conformance states how k3s behaves, as cases that any k3s must pass:
// the simulator's model, the lab's stand-in, or a real one.
//
// This package's test runs the cases on the model, and package e2e runs them
// in a lab. A case allows whatever is not known of real k3s to go either way.
package conformance

import (
	"time"

	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
)

// T is the part of [testing.T] that a case uses.
type T interface {
	require.TestingT
	Helper()
}

// Node is a machine with nothing to look after its k3s. At first it has the
// files of EVE's kube image, k3s and host-local in /usr/bin, and an empty /var/lib.
type Node interface {
	Files
	Processes
	API
	// Address is the one at which the other nodes reach it.
	Address() string
	// AddAddress gives it a second one, from which it then calls the others, and returns that.
	AddAddress() string
	// Sleep lets time pass on all nodes.
	Sleep(d time.Duration)
	// DropRoute takes the default route from eth0, which keeps its address.
	DropRoute()
	// AgeCertificates leaves the server's leaf certificates only so much time.
	AgeCertificates(left time.Duration)
}

// Files are a node's files. A change that cannot be made fails the test.
type Files interface {
	Exists(name string) bool
	// Read returns "" for a file that does not exist.
	Read(name string) string
	// Write writes in place, making missing directories.
	Write(name, text string)
	Rename(from, to string)
	RemoveAll(name string)
	// Age sets a file's modification time to d ago.
	Age(name string, d time.Duration)
}

// Processes are a node's programs.
type Processes interface {
	// Run runs k3s to its end and returns its output.
	Run(args ...string) (string, error)
	// StartContainerd starts the unpacked containerd.
	StartContainerd()
	// Start deletes the link flannel.1 and starts "k3s server".
	Start()
	// Terminate sends some SIGTERMs, a moment apart, to the process that does the work.
	Terminate(times int)
	// TerminateParent sends SIGTERM to the process that was started.
	TerminateParent()
	// Exit returns the status of the process that was started, as a shell gives
	// it, once no process of the server is left.
	Exit() (status int, ended bool)
}

// API is a node's datastore, reached with the credentials that k3s has written.
type API interface {
	Ready() bool
	// Get returns an object as JSON, or "" if it does not exist.
	Get(ref actions.Ref) (string, error)
	// Create makes an object with no content.
	Create(ref actions.Ref) error
	Delete(ref actions.Ref) error
	EtcdKeys(prefix string) ([]string, error)
	// OverfillEtcd rewrites one key until etcd refuses, and then compacts the history.
	OverfillEtcd()
	// EtcdMove tells etcd another address for the node's own member.
	EtcdMove(address string) error
	// EtcdSnapshot saves what etcd's call of that name gives.
	EtcdSnapshot(file string) error
	// Ask makes a request from the node. Status 401 is [actions.ErrUnauthorized].
	Ask(r actions.Request) (string, error)
}

// Case is one story about k3s.
type Case struct {
	Name string
	// Nodes is how many new nodes it needs.
	Nodes int
	// Sources are the files of github.com/k3s-io/k3s that it was read from. A case
	// without any does not run.
	Sources []string
	play    func(servers ...server)
}

// RunsPods reports whether the case needs real pods, which the model has not.
func (c Case) RunsPods() bool { return c.Name == "leases" }

// Cases returns the whole suite.
func Cases() []Case {
	alone := func(name string, play func(server), sources ...string) Case {
		return Case{name, 1, sources, func(s ...server) { play(s[0]) }}
	}
	return []Case{
		alone("launcher", launcher, "cmd/k3s/main.go", "pkg/cli/cmds/root.go"),
		alone("images", images, "cmd/k3s/main.go", "pkg/ctr/main.go"),
		alone("configuration", configuration, "pkg/configfilearg/parser.go", "pkg/cli/server/server.go"),
		alone("standalone", standalone, "pkg/server/server.go", "pkg/passwd/passwd.go", "pkg/signals/signals.go", "pkg/cli/cmds/log_linux.go"),
		alone("tokens", tokens, "pkg/cli/cmds/token.go", "pkg/server/handlers/token.go", "pkg/cluster/storage.go", "pkg/util/token.go"),
		alone("bootstrap files", bootstrapFiles, "pkg/cluster/bootstrap.go", "pkg/cluster/https.go", "pkg/daemons/control/deps/deps.go"),
		alone("components", components, "pkg/daemons/control/deps/deps.go", "pkg/cluster/bootstrap.go", "pkg/signals/signals.go", "pkg/cli/server/server.go"),
		alone("agent", agent, "pkg/agent/config/config.go", "pkg/nodepassword/nodepassword.go"),
		alone("manifests", manifests, "pkg/deploy/controller.go"),
		alone("founding", founding, "pkg/etcd/etcd.go", "pkg/cluster/managed.go"),
		alone("endpoint", endpoint, "pkg/cluster/managed.go", "pkg/cluster/storage.go", "pkg/cli/server/server.go"),
		alone("route", route, "pkg/cli/server/server.go", "pkg/util/net.go", "pkg/agent/flannel/flannel.go"),
		alone("renewal", renewal, "pkg/daemons/control/deps/deps.go", "pkg/cluster/https.go"),
		alone("leases", leases, "pkg/agent/flannel/flannel.go"),
		alone("supervisor", supervisor, "pkg/server/handlers/router.go", "pkg/server/handlers/handlers.go", "pkg/server/handlers/token.go",
			"pkg/server/auth/auth.go", "pkg/daemons/config/types.go", "pkg/bootstrap/bootstrap.go", "pkg/etcd/etcd.go", "pkg/etcd/metadata_controller.go"),
		alone("alarms", alarms, "pkg/etcd/etcd.go"),
		{"a cluster's token", 3, []string{"pkg/server/handlers/token.go", "pkg/cluster/bootstrap.go", "pkg/cluster/storage.go", "pkg/cluster/encrypt.go"},
			func(s ...server) { rotation(s[0], s[1], s[2]) }},
		alone("snapshots", snapshots, "pkg/etcd/etcd.go", "pkg/etcd/snapshot.go", "pkg/cli/etcdsnapshot/etcd_snapshot.go", "pkg/cluster/managed.go"),
		{"resetting", 2, []string{"pkg/cli/server/server.go", "pkg/cluster/managed.go", "pkg/etcd/etcd.go"},
			func(s ...server) { resetting(s[0], s[1]) }},
		{"joining", 2, []string{"pkg/cluster/bootstrap.go", "pkg/clientaccess/token.go", "pkg/daemons/config/types.go"},
			func(s ...server) { joining(s[0], s[1]) }},
		{"members", 3, []string{"pkg/etcd/etcd.go", "pkg/etcd/member_controller.go", "pkg/executor/embed/etcd/etcd.go"},
			func(s ...server) { members(s[0], s[1], s[2]) }},
	}
}

// Run plays the case on its nodes.
func (c Case) Run(t T, nodes []Node) {
	t.Helper()
	require.NotEmpty(t, c.Sources, "the case does not say where in k3s it comes from")
	require.Len(t, nodes, c.Nodes)
	var servers []server
	for i, node := range nodes {
		servers = append(servers, newServer(t, node, "node-"+string(rune('a'+i))))
	}
	c.play(servers...)
}
