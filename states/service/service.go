// Package service declares the life of one supervised daemon. An instance of
// its machine is the only thing that starts and stops that daemon's process.
package service

import (
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/fsm"
)

// The states.
const (
	Stopped   fsm.State = "stopped"
	Held      fsm.State = "held"
	Active    fsm.State = "active"
	Preparing fsm.State = "preparing"
	Starting  fsm.State = "starting"
	Healthy   fsm.State = "healthy"
	BackOff   fsm.State = "back-off"
	Stopping  fsm.State = "stopping"
)

// Demand is what is asked of the daemon.
type Demand string

// The demands.
const (
	// DemandNone is that of a runner that has not found its place yet. It keeps
	// a daemon that runs, and starts none.
	DemandNone Demand = "none"
	DemandRun  Demand = "run"
	DemandStop Demand = "stop"
	// DemandHold is an operator's.
	DemandHold Demand = "hold"
)

// Fact implements [fsm.Value].
func (Demand) Fact() fsm.Fact {
	return fsm.NewFact("demand", DemandNone, DemandRun, DemandStop, DemandHold)
}

// Process is what there is of the daemon's last start.
type Process string

// What there can be.
const (
	Gone  Process = "gone"
	Alive Process = "alive"
	// Remains is a child that has outlived the started process.
	Remains Process = "remains"
)

// Fact implements [fsm.Value].
func (Process) Fact() fsm.Fact { return fsm.NewFact("process", Gone, Alive, Remains) }

// Outdated says that the daemon is to be started afresh: it has been asked for,
// or the configuration or the clock has changed under one that is not healthy yet.
const Outdated fsm.Flag = "outdated"

// Facts returns the value of every fact.
func Facts(demand Demand, p actions.Process, outdated bool) fsm.Facts {
	facts := fsm.Facts{}
	fsm.Set(facts, demand)
	switch {
	case p.PID != 0:
		fsm.Set(facts, Alive)
	case p.Remains:
		fsm.Set(facts, Remains)
	default:
		fsm.Set(facts, Gone)
	}
	fsm.SetFlag(facts, Outdated, outdated)
	return facts
}

// Machine returns the machine of a service.
func Machine() *fsm.Machine[actions.Service] {
	type do = actions.Service
	b := fsm.New[do]("service", Stopped)
	allowed, unwanted := fsm.Is(DemandNone, DemandRun), fsm.Is(DemandStop, DemandHold)

	b.State(Stopped).Resting().
		Doc("No process runs, unless an earlier runner has left one to adopt.").
		On(fsm.Changed).If(fsm.Is(Gone), fsm.Is(DemandRun)).To(Preparing).
		On(fsm.Changed).If(fsm.Is(Gone), fsm.Is(DemandHold)).To(Held).
		On(fsm.Changed).If(fsm.Not(Gone), allowed).To(Starting).
		On(fsm.Changed).If(fsm.Not(Gone), unwanted).To(Stopping)

	b.State(Held).Resting().
		Doc("An operator keeps the daemon down.").
		On(fsm.Changed).If(fsm.Not(DemandHold)).To(Stopped)

	b.State(Active).Retry(time.Second, 15*time.Second).
		Doc("The daemon is kept running.").
		On(fsm.Changed).If(unwanted).To(Stopping)

	b.State(Preparing).In(Active).Do(do.Launch).
		Doc("Write the configuration whole, and start the process.").
		On(fsm.Done).To(Starting)

	b.State(Starting).In(Active).Deadline(10*time.Minute).Do(do.AwaitHealth).
		Doc("Wait until the daemon answers. Alive is not healthy, but a start that is at work makes progress.").
		On(fsm.Done).To(Healthy).
		On(fsm.Timeout).To(BackOff).
		On(fsm.Changed).If(allowed, fsm.Not(Alive)).To(BackOff).
		On(fsm.Changed).If(allowed, fsm.Is(Alive), Outdated.Yes()).To(Stopping)

	b.State(Healthy).In(Active).Resting().Do(do.WatchHealth).
		Doc("The daemon works.").
		On(fsm.Done).To(Starting).
		On(fsm.Failed).To(Starting).
		On(fsm.Changed).If(allowed, fsm.Not(Alive)).To(BackOff).
		On(fsm.Changed).If(allowed, fsm.Is(Alive), Outdated.Yes()).To(Stopping)

	b.State(BackOff).In(Active).Do(do.Recover).
		Doc("End what is left, then pause: not at all the first time, then 5 s doubling to 10 min.").
		On(fsm.Done).To(Stopped)

	b.State(Stopping).Uninterruptible().Retry(time.Second, 15*time.Second).Do(do.Stop).
		Doc("Send one SIGTERM, wait, then kill, until the whole process group is gone.").
		On(fsm.Done).To(Stopped)

	return b.MustBuild()
}
