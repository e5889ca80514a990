package node

import (
	"fmt"
	"path"
	"sync/atomic"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/etcdclient"
	"github.com/nodefsm/nodefsm/actions/eve"
	"github.com/nodefsm/nodefsm/actions/kubeclient"
	"github.com/nodefsm/nodefsm/actions/sqlite"
	"github.com/nodefsm/nodefsm/actions/system"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/runner"
	"github.com/nodefsm/nodefsm/states/lifecycle"
)

// EVEStoreDir holds an EVE node's record and journal. It is outside /var/lib,
// which is mounted late and gets wiped, and outside the vault, so it holds no secret.
const EVEStoreDir = "/persist/nodefsm"

// EVE returns the profile of a node in EVE's kube container.
func EVE() Profile[actions.EVE, actions.Memory] {
	return Profile[actions.EVE, actions.Memory]{
		About: About{
			Name: "eve", StoreDir: EVEStoreDir, Data: []string{"/var/lib", "/persist/vault", "/persist"},
			LogFile: eve.LogFile, Announces: true, Logs: []string{path.Dir(eve.LogFile) + "/*"},
			Namespaces: []string{"kube-system", "kubevirt", "cdi", "longhorn-system"},
			System:     EVESystem(), Recognize: eve.Check, Admit: admitEVE, Rival: eve.Rival,
		},
		Declare: lifecycle.Declare,
		Check:   lifecycle.Check, Open: openEVE, Inspect: inspectEVE,
	}
}

// EVESystem is what [system.New] needs to make the host of an EVE node.
func EVESystem() system.Config {
	return system.Config{
		RunDir: actions.RunDir, Kubeconfig: actions.KubeconfigFile, Kubernetes: kubeclient.New(actions.KubeconfigFile),
		Etcd:   etcdclient.Client{URL: "https://127.0.0.1:2379", TLSDir: "/var/lib/rancher/k3s/server/tls/etcd"},
		SQLite: sqlite.Files{},
	}
}

func admitEVE(fsys actions.FS, _ Options) error {
	if err := eve.Check(fsys); err != nil {
		return err
	}
	if rival := eve.Rival(fsys); rival != "" {
		return fmt.Errorf(`%s runs this node, and a runner would undo its work; "noderunner plan" and "noderunner doctor" are safe beside it`, rival)
	}
	return nil
}

// eveNode ties the lifecycle to the steps of package eve.
type eveNode struct {
	Env[actions.Memory]
	device   *eve.Node
	included []actions.AddOn
	// last is the situation that the latest facts were made from.
	last atomic.Pointer[lifecycle.Situation]
}

func openEVE(env Env[actions.Memory]) (Parts[actions.EVE, actions.Memory], error) {
	n := &eveNode{Env: env, device: eve.New(env.Host, *env.Settings, env.Store, env.Log), included: lifecycle.Included(env.Machine)}
	n.last.Store(&lifecycle.Situation{})
	return Parts[actions.EVE, actions.Memory]{
		Steps: n.device.Steps, Programs: n.device.Programs, Inputs: n.device.Inputs(), Breakpoint: n.device.Breakpoint,
		Observe: n.observe, Remember: n.remember, Redact: actions.EVE.Redact, Describe: n.describe, Forgive: n.forgiveTrials,
		Unconfigured: eveUnconfigured(),
	}, nil
}

func (n *eveNode) observe(steps actions.EVE, facts fsm.Facts) {
	s := lifecycle.Situation{Observation: steps.Observe(), Memory: n.Store.Memory(), K3s: n.Node.Service(lifecycle.K3s).K3sHealth()}
	s.State, _ = n.Machine.Spec(n.Node.State())
	s.Stored, _ = n.Machine.Spec(n.Store.State())
	s.Interrupted, _ = n.Machine.Spec(n.Store.Interrupted())
	s.Included, s.WantedAddOns = n.included, wantedOn(n.Host, n.included)
	n.last.Store(&s)
	facts.Add(lifecycle.Facts(s))
}

func (n *eveNode) remember(m actions.Memory, step fsm.Step) actions.Memory {
	s := *n.last.Load()
	s.Memory = m // a chore may have amended it since
	return lifecycle.Remember(n.Machine, s, step)
}

func (n *eveNode) describe(status *Status) {
	s := *n.last.Load()
	if s.Stored.Name == "" { // the record is loaded only once the vault is open
		record, _ := runner.ReadRecord[actions.Memory](n.FS, EVEStoreDir)
		s.Memory = record.Payload
	}
	status.Node, status.Mode, status.WishWaitsFor = n.device.Name(), s.Mode(), s.Wish.Why
	status.ModeInDoubt = status.Mode == lifecycle.Single && s.State.Is(lifecycle.EveryStart) // a member that has yet to be adopted looks the same
	status.Overdue = status.Overdue || status.State == lifecycle.JoinStalled                 // only a deadline leads there
	status.Degraded, status.Lost = append(append(status.Degraded, s.Lost...), s.Degraded...), s.Lost
	status.Problems = append(status.Problems, s.Problems...)
	status.describeK3s(s.K3sObservation, s.Memory.Cures)
	status.tellQuorum(s.Quorum)
}

func (n *eveNode) forgiveTrials() error {
	if n.device.Hurry(); n.Node.State() != lifecycle.Running {
		return nil
	}
	return n.device.K3s.Forgive()
}
