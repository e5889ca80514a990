package machine

import (
	"errors"
	"slices"
	"time"

	"github.com/nodefsm/nodefsm/actions"
)

// dying is how long a killed process keeps its ports and files.
const dying = 200 * time.Millisecond

// Daemon is an [actions.Daemon]: a process group that outlives the runner.
type Daemon struct {
	machine *Machine
	group   []*Process // the first is the one that was started
	failure string     // of a start that ran no program
}

// Daemon returns this boot's one daemon of a name.
func (m *Machine) Daemon(name string) *Daemon {
	if m.daemons[name] == nil {
		m.daemons[name] = &Daemon{machine: m}
	}
	return m.daemons[name]
}

// Start implements [actions.Daemon]. A shell starts the program, so one that
// cannot be run shows as an exit and not as an error.
func (d *Daemon) Start(c actions.Command) error {
	if d.Process().Remains {
		return errors.New("an earlier process remains")
	}
	d.group, d.failure = nil, "exit status 127"
	if p, err := d.machine.Spawn(c); err == nil {
		p.daemon, d.group, d.failure = d, []*Process{p}, ""
	} else if c.Log != "" {
		_ = d.machine.Append(c.Log, err.Error()+"\n")
	}
	d.machine.Changes.Notify()
	return nil
}

// Process implements [actions.Daemon].
func (d *Daemon) Process() actions.Process {
	if len(d.group) == 0 {
		return actions.Process{Exit: d.failure}
	}
	p := actions.Process{Remains: slices.ContainsFunc(d.group, (*Process).Alive), Exit: d.group[0].Status}
	if d.group[0].Alive() {
		p.PID = d.group[0].PID
	}
	return p
}

// Terminate implements [actions.Daemon].
func (d *Daemon) Terminate() error {
	for _, p := range slices.Backward(d.group) {
		if p.Alive() {
			p.After(time.Millisecond, p.Terminate)
			break
		}
	}
	return nil
}

// Kill implements [actions.Daemon].
func (d *Daemon) Kill() error {
	for i, p := range d.group {
		p.OnTerm = func() {} // a dying process handles no signal
		p.After(time.Duration(i+1)*dying, p.Kill)
	}
	return nil
}

// Work implements [actions.Meter].
func (d *Daemon) Work() (sum actions.Work) {
	for _, p := range d.group {
		if p.Alive() {
			sum.CPU, sum.Bytes = sum.CPU+p.work.CPU, sum.Bytes+p.work.Bytes
		}
	}
	return sum
}
