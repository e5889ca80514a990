package system

import (
	"fmt"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/nodefsm/nodefsm/actions"
)

// gateScript holds a new process until a line arrives on descriptor 3, then
// turns it into the program. In between, the runner records its identity. If
// the runner dies first the pipe closes, so no unrecorded daemon ever runs.
const gateScript = `read -r nodefsm_gate <&3 && exec "$@" 3<&-`

type daemon struct {
	launcher   *launcher
	name, file string

	mu         sync.Mutex
	looked     bool // for a daemon that an earlier runner left
	id         identity
	process    actions.Process
	terminated bool
}

func (d *daemon) Process() actions.Process {
	d.mu.Lock()
	defer d.mu.Unlock()
	_ = d.adopt() // Start reports this, and starts nothing
	return d.process
}

// adopt takes charge of what an earlier runner left, if it has not looked yet.
func (d *daemon) adopt() error {
	if d.looked {
		return nil
	}
	id, err := loadIdentity(d.file)
	if err != nil {
		return err
	}
	members, err := id.members()
	if err != nil {
		return err
	}
	d.looked = true
	if len(members) == 0 {
		_ = os.Remove(d.file) // stale
		return nil
	}
	d.id, d.process = id, actions.Process{Remains: true}
	if !id.leader().ended() {
		d.process.PID = id.PID
	}
	go func() {
		for !id.leader().ended() {
			id.leader().await(time.Time{})
		}
		d.awaitGroup(id, "")
	}()
	return nil
}

func (d *daemon) Start(c actions.Command) error {
	return d.do("start", func() error {
		if d.process.Remains {
			return fmt.Errorf("process group %d of its last start remains", d.id.PID)
		}
		cmd, gate, err := d.startGated(c)
		if err != nil {
			return err
		}
		id, err := d.release(cmd.Process.Pid, gate, c.UrgentIO)
		if err != nil {
			_ = cmd.Wait() // it exits at the closed gate
			return err
		}
		d.id, d.process, d.terminated = id, actions.Process{PID: id.PID, Remains: true}, false
		d.launcher.changes.Notify()
		go func() {
			_ = cmd.Wait() // ProcessState says how it ended
			d.awaitGroup(id, cmd.ProcessState.String())
		}()
		return nil
	})
}

// startGated starts the process that will become the program, and returns the
// pipe that it waits on.
func (d *daemon) startGated(c actions.Command) (*exec.Cmd, *os.File, error) {
	program, err := exec.LookPath(c.Path)
	if err != nil {
		return nil, nil, err
	}
	held, gate, err := os.Pipe()
	if err != nil {
		return nil, nil, err
	}
	defer held.Close()
	cmd := exec.Command("/bin/sh", append([]string{"-c", gateScript, d.name, program}, c.Args...)...)
	cmd.Env = d.launcher.environ(c)
	cmd.ExtraFiles = []*os.File{held}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if log, err := openLog(c); err == nil {
		defer log.Close()
		cmd.Stdout, cmd.Stderr = log, log
	}
	if err := cmd.Start(); err != nil {
		gate.Close()
		return nil, nil, err
	}
	return cmd, gate, nil
}

// release records a gated process and only then lets it run.
func (d *daemon) release(pid int, gate *os.File, urgentIO bool) (identity, error) {
	defer gate.Close()
	id, err := identify(pid)
	if err != nil {
		return id, err
	}
	if err := id.save(d.file); err != nil {
		return id, err
	}
	if urgentIO {
		_ = raiseIOPriority(pid) // a slower daemon is better than none
	}
	_, err = gate.WriteString("\n")
	return id, err
}

// awaitGroup follows a process group from its leader's end to its own.
func (d *daemon) awaitGroup(id identity, exit string) {
	for {
		members, err := id.members()
		remains := err != nil || len(members) > 0
		d.publish(actions.Process{Remains: remains, Exit: exit})
		switch {
		case !remains:
			return
		case err != nil:
			<-time.After(recheckInterval)
		default:
			// No event tells of a member that leaves the group alive.
			members[0].await(time.Now().Add(recheckInterval))
		}
	}
}

func (d *daemon) publish(p actions.Process) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !p.Remains {
		_ = os.Remove(d.file) // one left behind is recognised as stale
	}
	if p != d.process {
		d.process = p
		d.launcher.changes.Notify()
	}
}

// Terminate never gives a process a second SIGTERM, which k3s takes for an order
// to exit uncleanly. So it signals once for each start, and not at all when the
// leader has died: the kernel has then signalled the child.
func (d *daemon) Terminate() error {
	return d.do("terminate", func() error {
		if d.process.PID == 0 || d.terminated {
			return nil
		}
		members, err := d.id.members()
		leader := d.id.leader()
		if err != nil || leader.ended() {
			return err
		}
		err = kill(worker(leader, members).pid, unix.SIGTERM)
		d.terminated = err == nil
		return err
	})
}

// worker returns the child that leader has executed itself as, or else leader.
func worker(leader proc, members []proc) proc {
	for _, p := range members {
		if p.parent == leader.pid && p.executed && sameProgram(p, leader) {
			return p
		}
	}
	return leader
}

func (d *daemon) Kill() error {
	return d.do("kill", func() error {
		if !d.process.Remains {
			return nil
		}
		return kill(-d.id.PID, unix.SIGKILL)
	})
}

// do runs op with the lock held and any earlier daemon adopted.
func (d *daemon) do(verb string, op func() error) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	err := d.adopt()
	if err == nil {
		err = op()
	}
	if err != nil {
		return fmt.Errorf("%s %s: %w", verb, d.name, err)
	}
	return nil
}
