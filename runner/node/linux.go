package node

import (
	"slices"
	"sync/atomic"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/kubeclient"
	"github.com/nodefsm/nodefsm/actions/linux"
	"github.com/nodefsm/nodefsm/actions/linux/systemd"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/states/k3sflow"
	linuxstates "github.com/nodefsm/nodefsm/states/linux"
)

// LinuxOptions describe a Linux host.
type LinuxOptions struct {
	// Proxy is the URL of an HTTP proxy for downloads.
	Proxy string
}

// Linux returns the profile of k3s on an ordinary Linux host, whose configuration file says what it is to be.
func Linux(o LinuxOptions) Profile[actions.Linux, actions.Memory] {
	system := EVESystem()
	system.Kubeconfig, system.Kubernetes = "", kubeclient.New(linux.Kubeconfig)
	return Profile[actions.Linux, actions.Memory]{
		About: About{
			Name: "linux", StoreDir: linux.StoreDir, LogFile: linux.LogFile, System: system,
			Defaults: new(actions.LinuxSettings()), FileIsWish: true,
			Lacks: []string{"addOns.descheduler", "maintenance.reboot", "versions.components"},
			Data:  []string{linux.Layout().Volume, "/usr/local/bin"}, Logs: []string{linux.LogFile + "*", linux.Layout().Log + "*"},
			Namespaces: []string{"kube-system", "kubevirt", "cdi", "longhorn-system"},
		},
		Declare: linuxstates.Declare, Open: o.open, Inspect: o.inspect,
	}
}

func (o LinuxOptions) node(env Env[actions.Memory]) *linux.Node {
	return linux.New(linux.Config{Host: env.Host, Recall: env.Store, Settings: *env.Settings, Log: env.Log, Proxy: o.Proxy, Copy: env.Copy})
}

func (o LinuxOptions) open(env Env[actions.Memory]) (Parts[actions.Linux, actions.Memory], error) {
	n := o.node(env)
	var last atomic.Pointer[actions.LinuxObservation]
	last.Store(&actions.LinuxObservation{})
	parts := k3sParts[actions.Linux](env, n, n.Steps, func(shared k3sflow.Situation) (fsm.Facts, []actions.Problem) {
		seen, problems := n.Look()
		last.Store(&seen)
		return linuxstates.Facts(linuxstates.Situation{Situation: shared, LinuxObservation: seen}), problems
	}, func(shared k3sflow.Situation, step fsm.Step) actions.Memory {
		return linuxstates.Remember(env.Machine, linuxstates.Situation{Situation: shared, LinuxObservation: *last.Load()}, step)
	})
	parts.Programs, parts.Inputs = []actions.Program{n.Server()}, slices.Concat(parts.Inputs, n.Inputs())
	forgive := parts.Forgive
	parts.Forgive = func() error { n.Hurry(); return forgive() }
	// With no configuration nothing is wished, so a node goes on healing. Only where k3s comes from is not known.
	parts.Unconfigured.Holds = func(_ actions.Linux, state fsm.Spec) bool { return state.Is(k3sflow.K3sInstall) && n.Blank() }
	return parts, nil
}

func (o LinuxOptions) inspect(env Env[actions.Memory]) Tools {
	n := o.node(env)
	return Tools{
		Examine: n.Examine, Evidence: n.Evidence, Service: systemd.Service{Node: n, Resting: env.Store.State() == Running},
		Describe: func(s *Status) { s.Mode = modeOf(env.Store.Memory()) },
		K3s:      func() (K3sControl, error) { return n, nil },
		Forecast: func(p *Plan) (fsm.Position, fsm.World, error) {
			var s linuxstates.Situation
			var problems, more []actions.Problem
			s.K3sObservation, problems = n.Foresee()
			s.LinuxObservation, more = n.Look()
			if s.State, _ = env.Machine.Spec(env.Store.State()); s.State.Name == "" {
				s.Memory, s.Installed = n.Found(), !n.Blank()
			} else {
				s.Memory = env.Store.Memory()
			}
			p.K3s, p.Problems = s.WantedK3s, slices.Concat(problems, more, p.Problems)
			at, world := linuxstates.Forecast(env.Machine, s)
			at.Interrupted = env.Store.Interrupted()
			return at, world, nil
		},
	}
}
