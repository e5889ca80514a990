package node

import (
	"cmp"
	"slices"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/runner"
	"github.com/nodefsm/nodefsm/states/lifecycle"
	"github.com/nodefsm/nodefsm/states/service"
)

// Status is where a node is, and why. It holds no secret.
type Status struct {
	runner.Status
	// Machine names the main machine.
	Machine string `json:"machine"`
	// Node is the Kubernetes Node's name, once that is known.
	Node string `json:"node,omitempty"`
	// Mode is always a cluster on a cloud node, and empty while the loop is stalled.
	Mode lifecycle.Mode `json:"mode"`
	// ModeInDoubt says that the node has yet to find out whether Mode is right.
	ModeInDoubt bool `json:"modeInDoubt,omitempty"`
	// Ready says that the state's services are as it needs them and answer, and that all
	// works which the profile looks at: on the stock ones, the API, the Node and the add-ons.
	Ready    bool                     `json:"ready"`
	Paused   bool                     `json:"paused"`
	Services map[string]ServiceStatus `json:"services"`
	// WishWaitsFor completes "waiting for" while the cluster wish is unknown.
	WishWaitsFor string `json:"wishWaitsFor,omitempty"`
	// Degraded says what is missing or was lost, in a sentence each.
	Degraded []string `json:"degraded"`
	// Lost repeats those sentences of Degraded that tell of lost writes.
	Lost []string `json:"lost,omitempty"`
	// Quorum is what a member knows of its cluster's.
	Quorum actions.Quorum `json:"quorum,omitzero"`
	// RestoreByHand says that writes are lost, and that "noderunner restore" refuses on this kind of node.
	RestoreByHand bool `json:"restoreByHand,omitempty"`
	// Cures are the latest that have been used, oldest first.
	Cures actions.Cures `json:"cures,omitempty"`
	// DegradedRemedies are those for the sentences of Degraded that have one.
	DegradedRemedies []actions.Remedy `json:"degradedRemedies,omitempty"`
	// Deaths are those of the runners before this one.
	Deaths Deaths `json:"runnerDeaths,omitzero"`
	// Problems lists the inputs that cannot be used.
	Problems []actions.Problem `json:"problems"`
}

// ServiceStatus is how a daemon is doing.
type ServiceStatus struct {
	State fsm.State `json:"state"`
	Since time.Time `json:"since"`
	// PID is left out of JSON while there is no process: to kill(2), 0 is the caller's own group.
	PID int `json:"pid,omitempty"`
	// CrashLoop says that start after start has failed, and the service is still not healthy.
	CrashLoop bool `json:"crashLoop,omitempty"`
	// Restarts counts the failures since the runner started.
	Restarts   int    `json:"restarts"`
	WaitingFor string `json:"waitingFor,omitempty"`
	LastError  string `json:"lastError,omitempty"`
	// Remedy is set if the service is in trouble of a known kind.
	Remedy actions.Remedy `json:"remedy,omitempty"`
	// NextRetry is set during a back-off.
	NextRetry time.Time `json:"nextRetry,omitzero"`
}

// Status describes the node. Of a stalled one it says only what needs no disk.
func (n *Node) Status() Status {
	status := Status{Status: n.main.Status(), Machine: n.table.Name(), Services: map[string]ServiceStatus{}, Degraded: []string{}, Problems: []actions.Problem{}}
	if status.Deaths = n.deaths(); status.Stalled {
		status.LastError = "" // the secrets to remove from it are on the disk
		clear(status.Chores)
		return status
	}
	status.Ready, status.Paused = true, n.Paused()
	state, _ := n.table.Spec(status.State)
	for _, need := range state.Needs {
		if need.Demand != fsm.Wanted {
			status.Ready = status.Ready && n.services.Unmet(need) == nil
		} else if trouble := words(n.services.find(need.Service).trouble()); trouble != "" && status.WaitingFor != "" && trouble != status.WaitingFor {
			status.WaitingFor += ", and for " + trouble
		}
		if fault := n.services.find(need.Service).fault(); fault != nil && need.Demand != fsm.Stopped {
			if status.Ready = false; status.State == Running {
				status.degrade(actions.RemedyOf(fault).Faultf("%v", fault))
			}
		}
	}
	for _, s := range n.services.services {
		status.Services[s.program.Name] = n.serviceStatus(s)
	}
	status.LastError = n.redact(status.LastError)
	for name, chore := range status.Chores {
		chore.WaitingFor, chore.LastError = n.redact(chore.WaitingFor), n.redact(chore.LastError)
		status.Chores[name] = chore
	}
	for _, problem := range n.opts.BadConfig.problems() {
		problem.Message = n.redact(problem.Message)
		status.Problems = append(status.Problems, problem)
	}
	if n.describe != nil {
		n.describe(&status)
	}
	for i, sentence := range status.Degraded {
		status.Degraded[i] = n.redact(sentence)
	}
	status.WaitingFor = n.redact(status.WaitingFor)
	return status
}

// degrade adds the faults that the status does not have yet.
func (s *Status) degrade(faults ...actions.Fault) {
	for _, fault := range faults {
		if !slices.Contains(s.Degraded, fault.Sentence) {
			s.Degraded = append(s.Degraded, fault.Sentence)
		}
		if fault.Remedy != "" {
			s.DegradedRemedies = append(s.DegradedRemedies, fault.Remedy)
		}
	}
}

// describeK3s adds what is seen of any node with k3s.
func (s *Status) describeK3s(seen actions.K3sObservation, cures actions.Cures) {
	s.Cures = cures.Made()
	for _, damage := range seen.Damage {
		s.degrade(actions.Fault{Sentence: damage.Error() + "."})
	}
	switch r := seen.Readiness; {
	case !r.Settling:
		s.degrade(r.Faults...)
	case s.State == Running && s.WaitingFor == "":
		s.WaitingFor = "the node to be ready: " + r.Faults[0].Sentence
	}
	s.Ready = s.Ready && seen.Readiness.Ready
}

// Redact removes the node's tokens, and anything shaped like a key, from text.
func (n *Node) Redact(text string) string { return n.redact(text) }

func (n *Node) serviceStatus(s *supervised) ServiceStatus {
	machine, history := s.runner.Status(), s.daemon.Status()
	status := ServiceStatus{
		State: machine.State, Since: machine.Since, PID: s.daemon.Process().PID, Restarts: history.Restarts,
		CrashLoop:  history.Failures > 1 && machine.State != service.Healthy,
		WaitingFor: n.redact(machine.WaitingFor), LastError: n.redact(cmp.Or(machine.LastError, words(history.Cause))), NextRetry: machine.NextRetry,
	}
	if machine.State != service.Stopped {
		status.Remedy = actions.RemedyOf(s.trouble())
	}
	switch left := history.RetryAt - n.host.Clock.Uptime(); {
	case machine.State == service.Held:
		status.WaitingFor = words(s.hold())
	case machine.State == service.BackOff && left > 0:
		status.NextRetry = n.host.Clock.Now().Add(left)
	}
	return status
}

func words(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}

// tellQuorum is for a profile whose k3s may be a member of a cluster.
func (s *Status) tellQuorum(q actions.Quorum) {
	if s.Quorum = q; q.Lost() {
		s.Degraded = append(s.Degraded, q.Loss())
	}
}
