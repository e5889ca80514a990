package system

import "github.com/nodefsm/nodefsm/actions"

// Config says where a host keeps what its edges need.
type Config struct {
	// RunDir holds the identities of the daemons. It must outlast the runner,
	// and need not outlast a reboot.
	RunDir string
	// Kubeconfig is what programs get as KUBECONFIG.
	Kubeconfig string
	// Kubernetes, Etcd and SQLite are the host's, if it has any. Packages kubeclient,
	// etcdclient and sqlite make them, so a program with no Kubernetes in it links none.
	Kubernetes actions.Kubernetes
	Etcd       actions.Etcd
	SQLite     actions.SQLite
}
