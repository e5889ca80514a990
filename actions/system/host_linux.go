package system

import (
	"runtime"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/system/internal/etcd"
	"github.com/nodefsm/nodefsm/actions/system/internal/kube"
)

// Config says where a host keeps what its edges need.
type Config struct {
	// RunDir holds the identities of the daemons. It must outlast the runner,
	// and need not outlast a reboot.
	RunDir string
	// Kubeconfig leads to the API server. Programs get it as KUBECONFIG.
	Kubeconfig string
	// EtcdURL is the HTTPS client address of the local etcd member.
	EtcdURL string
	// EtcdTLSDir holds server-ca.crt, client.crt and client.key.
	EtcdTLSDir string
}

// New returns the real host. It touches nothing until an edge is used.
func New(cfg Config) actions.Host {
	changes := new(actions.Signal)
	return actions.Host{
		FS:         NewFS("/"),
		Clock:      actions.NewSystemClock(),
		Launcher:   newLauncher(cfg, changes),
		Network:    network{stall: stallLimit},
		Kubernetes: kube.New(cfg.Kubeconfig),
		Etcd:       etcd.Client{URL: cfg.EtcdURL, TLSDir: cfg.EtcdTLSDir},
		Changes:    changes,
		Watcher:    watcher{recheck: changes},
		Arch:       runtime.GOARCH,
	}
}
