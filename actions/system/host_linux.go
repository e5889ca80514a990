package system

import (
	"runtime"

	"github.com/nodefsm/nodefsm/actions"
)

// New returns the real host. It touches nothing until an edge is used.
func New(cfg Config) actions.Host {
	host := Local("/", cfg)
	AddNetwork(&host)
	return host
}

// Local is [New] without a network, whose HTTP client is the larger part of a
// small program. Its files are those below root, as in [NewFS].
func Local(root string, cfg Config) actions.Host {
	changes := new(actions.Signal)
	return actions.Host{
		FS:         NewFS(root),
		Clock:      actions.NewSystemClock(),
		Launcher:   newLauncher(cfg, changes),
		Kubernetes: cfg.Kubernetes,
		Etcd:       cfg.Etcd,
		SQLite:     cfg.SQLite,
		Changes:    changes,
		Watcher:    newWatcher(root, changes),
		Arch:       runtime.GOARCH,
	}
}

// AddNetwork gives a host the real network.
func AddNetwork(host *actions.Host) { host.Network = network{stall: stallLimit} }
