package node

import (
	"sync/atomic"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/k3s"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/states/k3sflow"
	"github.com/nodefsm/nodefsm/states/lifecycle"
)

// failingAfter is how many failed starts in a row show that a change does not work.
const failingAfter = 3

// K3sParts returns the parts of a profile whose machine is made of the flows of package
// k3sflow. The steps are the server itself, or a value of the profile's own that embeds it.
// A profile with more to observe, store or show wraps the functions of the result.
func K3sParts[E actions.K3s](env Env[actions.Memory], steps E, server *k3s.Steps) Parts[E, actions.Memory] {
	return k3sParts(env, steps, server,
		func(s k3sflow.Situation) (fsm.Facts, []actions.Problem) { return k3sflow.Facts(s), nil },
		func(s k3sflow.Situation, step fsm.Step) actions.Memory { return k3sflow.Remember(env.Machine, s, step) })
}

// k3sParts is [K3sParts] for a profile that has more facts, and more to store.
func k3sParts[E actions.K3s](env Env[actions.Memory], steps E, server *k3s.Steps,
	factsOf func(k3sflow.Situation) (fsm.Facts, []actions.Problem), remember func(k3sflow.Situation, fsm.Step) actions.Memory,
) Parts[E, actions.Memory] {
	type view struct {
		k3sflow.Situation
		problems []actions.Problem
		lost     []string
	}
	var last atomic.Pointer[view] // what the latest facts were made from
	last.Store(&view{})
	return Parts[E, actions.Memory]{
		Steps: steps, Programs: []actions.Program{server.Server()}, Inputs: server.Inputs(),
		Aside: k3sAside{server, func(state fsm.State, wish actions.RestoreWish) string {
			seen := actions.K3sObservation{Restore: wish}
			return k3sflow.Situation{K3sObservation: seen, Memory: env.Store.Memory(), State: fsm.Spec{Name: state}}.BackupRefusal()
		}},
		Observe: func(_ E, facts fsm.Facts) {
			v := view{Situation: k3sflow.Situation{Memory: env.Store.Memory(), K3s: env.Node.Service(k3sflow.K3s).K3sHealth()}}
			v.K3sObservation, v.problems = server.Observe()
			v.State, _ = env.Machine.Spec(env.Node.State())
			v.lost = server.Aside.Losses()
			own, problems := factsOf(v.Situation)
			v.problems = append(v.problems, problems...)
			last.Store(&v)
			facts.Add(own)
		},
		Remember: func(m actions.Memory, step fsm.Step) actions.Memory {
			s := last.Load().Situation
			s.Memory = m // a chore may have amended it since
			return remember(s, step)
		},
		Redact: func(_ E, text string) string { return server.Redact(text) },
		Describe: func(status *Status) {
			v := last.Load()
			status.Node, status.Mode = server.Owner.NodeName(), modeOf(v.Memory)
			status.Degraded, status.Lost = append(status.Degraded, v.lost...), v.lost
			status.RestoreByHand = len(v.lost) > 0
			status.Problems = append(status.Problems, v.problems...)
			status.describeK3s(v.K3sObservation, v.Memory.Cures)
			status.tellQuorum(v.Quorum)
		},
		Forgive: func() error {
			if env.Node.State() != Running {
				return nil
			}
			return server.Forgive()
		},
	}
}

func modeOf(m actions.Memory) lifecycle.Mode {
	if m.Stage == actions.StageAgent {
		return lifecycle.Cluster
	}
	return lifecycle.Situation{Memory: m}.Mode()
}

// K3sHealth sums up the service as the flows of k3s read it.
func (v ServiceView) K3sHealth() k3sflow.K3sHealth {
	switch {
	case v.Healthy:
		return k3sflow.K3sHealthy
	case v.Failures >= failingAfter:
		return k3sflow.K3sFailing
	case v.Alive:
		return k3sflow.K3sStarting
	}
	return k3sflow.K3sStopped
}
