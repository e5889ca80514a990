package node

import (
	"errors"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/cloud"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/runner"
	cloudstates "github.com/nodefsm/nodefsm/states/cloud"
	"github.com/nodefsm/nodefsm/states/lifecycle"
)

// CloudStoreDir holds a cloud node's journal, and no secret.
const CloudStoreDir = "/var/lib/nodefsm"

// CloudOptions describe a cloud node. One of KubeEnv and MetadataHost is needed.
type CloudOptions struct {
	// KubeEnv is the path of a file. If it is empty, kube-env comes from the
	// metadata server at MetadataHost, a host[:port].
	KubeEnv, MetadataHost string
	// Proxy is the URL of an HTTP proxy for downloads.
	Proxy string
	// Extend adds states and chores to the machine.
	Extend func(*fsm.Builder[actions.Cloud])
	// Replace swaps some of the steps for others.
	Replace func(*actions.Cloud)
}

// NewCloud returns a node that is described by a kube-env. It touches nothing.
// Of the settings in opts only the sources of downloads apply.
func NewCloud(host actions.Host, c CloudOptions, opts Options) (*Node, error) {
	if c.KubeEnv == "" && c.MetadataHost == "" {
		return nil, errors.New("a cloud node needs a kube-env file or a metadata server")
	}
	if opts.Extend != nil || opts.Replace != nil {
		return nil, errors.New("a cloud node takes Extend and Replace from its CloudOptions")
	}
	b := cloudstates.Declare()
	if c.Extend != nil {
		c.Extend(b)
	}
	machine, err := build(b, opts.Deadlines)
	if err != nil {
		return nil, err
	}
	instance := cloud.New(host, cloud.Config{KubeEnv: c.KubeEnv, MetadataHost: c.MetadataHost, Sources: opts.settings().Sources, Proxy: c.Proxy})
	steps := instance.Steps
	if c.Replace != nil {
		c.Replace(&steps)
	}
	n := newNode(host, CloudStoreDir, opts)
	observe := func(steps actions.Cloud) fsm.Facts {
		o := steps.Observe()
		o.Staged = o.Staged && !n.paused() && opts.BadConfig == nil // a pause holds pushes back, and nothing else
		return cloudstates.Facts(o)
	}
	n.services = newSupervisor(n, instance.Programs)
	n.profile = profile{
		table: machine.Table, redact: steps.Redact, forgive: instance.Forgive, needsConfig: holdsCloud(steps),
		breakpoint: func(string) string { return "" },
		describe:   func(s *Status) { s.Mode, s.Node = lifecycle.Cluster, instance.Name() },
		main: runner.New(runner.Config[actions.Cloud]{
			Machine: machine, Env: steps, Observe: observe, Clock: host.Clock, Changes: host.Changes, FS: host.FS,
			Log: n.log, Services: n.services, Operator: operator{n}, Observer: n.record, Skip: opts.BadConfig.skipsCloud,
		}),
	}
	if err := n.services.check(machine.Table); err != nil {
		return nil, err
	}
	return n, nil
}
