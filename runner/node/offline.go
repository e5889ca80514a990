package node

import (
	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/eve"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/runner"
)

// Offline is a node whose runner is not running. The next one finds what is done here.
type Offline struct{ n *Node }

// NewOffline returns the node that has this store and main machine. It touches nothing.
func NewOffline(host actions.Host, storeDir string, machine *fsm.Table) Offline {
	n := newNode(host, storeDir, Options{})
	n.table, n.redact = machine, func(text string) string { return text } // only fixed notes are written
	return Offline{n}
}

// Pause is [Node.Pause].
func (o Offline) Pause() error { return o.n.Pause() }

// Resume is [Node.Resume].
func (o Offline) Resume() error { return o.n.Resume() }

// Paused reports whether the next runner would be held.
func (o Offline) Paused() bool { return o.n.paused() }

// SupportEVE returns an operator's tools for the EVE node that the host is.
func SupportEVE(host actions.Host, opts Options) eve.Support {
	record, _ := runner.ReadRecord[actions.Memory](host.FS, EVEStoreDir) // a runner would also start from nothing
	return eve.NewSupport(host, opts.settings(), readOnly{record.Payload})
}
