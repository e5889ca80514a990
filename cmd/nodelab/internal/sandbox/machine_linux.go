package sandbox

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"

	"golang.org/x/sys/unix"
)

// BootstrapName is the argv[0] under which Boot runs this executable again.
// The program must then call Bootstrap.
const BootstrapName = "nodelab-bootstrap"

const (
	// mainCgroup holds a node's own processes, leaving the top of its cgroup
	// namespace free to hand controllers to kubelet.
	mainCgroup = "init"

	// reportFD is where a booting node writes readyReport, or why it failed.
	reportFD    = 3
	readyReport = "ready"
)

// Spec describes one boot of a node.
type Spec struct {
	Name     string
	Hostname string
	BootID   string
	// Cgroup must not exist; its parent must.
	Cgroup Cgroup
	// Disk is mounted on /persist.
	Disk Disk
	// Scratch is an empty directory for the node to assemble its root on.
	Scratch string
	// Binds maps paths in the node to the host's files and directories that
	// appear there, read-only.
	Binds map[string]string
	Ports []Port
	// Init is the program that becomes PID 1, with its arguments from argv[0]
	// on and its whole environment. It must use Reporter, and exit when its
	// standard input ends.
	Init      string
	Args, Env []string
}

// Machine is a node that has been powered on.
type Machine struct {
	spec Spec
	cmd  *exec.Cmd

	off      chan struct{}
	rebooted bool
	err      error
}

// Boot powers a node on and returns once its init has reported. The caller
// must be the switch. The node ends when the caller does.
func Boot(spec Spec, console *os.File) (*Machine, error) {
	report, reportWriter, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer report.Close()
	m := &Machine{spec: spec, off: make(chan struct{}), cmd: &exec.Cmd{
		Path: "/proc/self/exe", Args: []string{BootstrapName}, Env: []string{},
		Stdout: console, Stderr: console, ExtraFiles: []*os.File{reportWriter},
		SysProcAttr: &syscall.SysProcAttr{
			Setsid:     true,
			Cloneflags: unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWNET | unix.CLONE_NEWUTS | unix.CLONE_NEWIPC,
		},
	}}
	lifeline, err := m.cmd.StdinPipe()
	if err == nil {
		err = m.cmd.Start()
	}
	reportWriter.Close()
	if err != nil {
		return nil, fmt.Errorf("create namespaces: %w", err)
	}
	err = m.bringUp(lifeline, report)
	go m.reap()
	if err != nil {
		_ = m.cmd.Process.Kill() // it has usually exited already
		_, cleanup := m.Wait()
		return nil, errors.Join(err, cleanup)
	}
	return m, nil
}

func (m *Machine) bringUp(lifeline io.Writer, report io.Reader) error {
	if err := errors.Join(m.spec.Cgroup.Create(), m.spec.Cgroup.Child(mainCgroup).Create()); err != nil {
		return err
	}
	if err := m.spec.Cgroup.Add(m.PID()); err != nil {
		return err
	}
	for _, port := range m.spec.Ports {
		if err := port.plug(m.spec.Name, m.PID()); err != nil {
			return err
		}
	}
	if err := json.NewEncoder(lifeline).Encode(m.spec); err != nil {
		return err
	}
	switch text, err := io.ReadAll(report); {
	case err != nil:
		return err
	case len(text) == 0:
		return errors.New("init exited while booting")
	case string(text) != readyReport:
		return errors.New(string(text))
	}
	return nil
}

func (m *Machine) reap() {
	defer close(m.off)
	_ = m.cmd.Wait() // init only ever ends abnormally
	// reboot(2) in a PID namespace ends its init with SIGHUP.
	status, ok := m.cmd.ProcessState.Sys().(syscall.WaitStatus)
	m.rebooted = ok && status.Signaled() && status.Signal() == syscall.SIGHUP
	ctx := context.Background()
	m.err = errors.Join(m.spec.Cgroup.Destroy(ctx), m.spec.Disk.AwaitRelease(ctx))
}

// PID returns the host's number for the node's init.
func (m *Machine) PID() int { return m.cmd.Process.Pid }

// Wait blocks until the node is off and its cgroup and disk are released, and
// reports whether it asked to be booted again.
func (m *Machine) Wait() (rebooted bool, err error) {
	<-m.off
	return m.rebooted, m.err
}

// Cut pulls the plug: what the node has not synced is lost. It returns once
// the node can be booted again.
func (m *Machine) Cut() error {
	if err := m.spec.Disk.dropUnsynced(fmt.Sprintf("/proc/%d/root/persist", m.PID())); err != nil {
		return err
	}
	_ = m.cmd.Process.Kill() // fails only if it has just ended by itself
	_, err := m.Wait()
	return err
}

// Reporter returns the function that tells Boot, from inside the node, how the
// boot ended. Call it before starting any child.
func Reporter() func(error) {
	unix.CloseOnExec(reportFD)
	return func(err error) {
		report := os.NewFile(reportFD, "report")
		defer report.Close()
		if err != nil {
			fmt.Fprint(report, err)
			return
		}
		fmt.Fprint(report, readyReport)
	}
}
