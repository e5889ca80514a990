package machine

import (
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/nodefsm/nodefsm/actions"
)

// Program starts a process's behaviour. The process lives until it exits or is killed.
type Program func(p *Process)

const executableHead, executableTail = "\x7fSIM ", "\nend of program\n"

// Executable returns the content of a file that runs the [Program] with this
// name. The build, such as a version, reaches it as [Process.Build].
func Executable(program, build string) string {
	return executableHead + program + " " + build + executableTail
}

// ParseExecutable is the inverse of [Executable]. A torn file is not ok.
func ParseExecutable(content string) (program, build string, ok bool) {
	content, head := strings.CutPrefix(content, executableHead)
	content, tail := strings.CutSuffix(content, executableTail)
	program, build, _ = strings.Cut(content, " ")
	return program, build, head && tail
}

// Process is a running program.
type Process struct {
	*Machine
	actions.Command
	PID            int
	Program, Build string
	// OnTerm handles SIGTERM. If it is nil, the signal ends the process.
	OnTerm func()
	// Stdout, Stderr and Status, which is empty while it runs, are its results.
	Stdout, Stderr, Status string
	// Ended is notified when it ends.
	Ended actions.Signal

	daemon   *Daemon
	sockets  []string
	cleanups []func()
	work     actions.Work
}

// Succeeded is the [Process.Status] of a process that exited with 0.
const Succeeded = "exit status 0"

// LookPath returns the file that a command's path names.
func (m *Machine) LookPath(name string) (string, error) {
	if path.IsAbs(name) {
		return name, nil
	}
	for _, dir := range []string{"/usr/sbin/", "/usr/bin/", "/sbin/", "/bin/"} {
		if m.Exists(dir + name) {
			return dir + name, nil
		}
	}
	return "", fmt.Errorf("exec: %q: executable file not found in $PATH", name)
}

// Load checks that a command can be run and returns its program and build.
func (m *Machine) Load(name string) (program, build string, err error) {
	if name, err = m.LookPath(name); err != nil {
		return "", "", err
	}
	content, err := m.Read(name)
	if err != nil {
		return "", "", err
	}
	if info, err := m.Stat(name); err != nil || info.Mode()&0o111 == 0 {
		return "", "", &fs.PathError{Op: "fork/exec", Path: name, Err: syscall.EACCES}
	}
	program, build, ok := ParseExecutable(content)
	if !ok || m.Site.Programs[program] == nil {
		return "", "", &fs.PathError{Op: "fork/exec", Path: name, Err: syscall.ENOEXEC}
	}
	return program, build, nil
}

// Spawn starts a program. It begins a moment later.
func (m *Machine) Spawn(c actions.Command) (*Process, error) {
	program, build, err := m.Load(c.Path)
	if err != nil {
		return nil, err
	}
	p := m.adopt(&Process{Command: c, Program: program, Build: build})
	p.After(10*time.Millisecond, func() { m.Site.Programs[program](p) })
	return p, nil
}

func (m *Machine) adopt(p *Process) *Process {
	m.lastPID++
	p.Machine, p.PID = m, m.lastPID
	m.processes = append(m.processes, p)
	return p
}

// Processes lists the running processes of a program, oldest first. An empty
// name lists all.
func (m *Machine) Processes(program string) []*Process {
	return slices.DeleteFunc(slices.Clone(m.processes), func(p *Process) bool {
		return program != "" && p.Program != program
	})
}

// Fork returns a new child of the same program, in the same process group.
func (p *Process) Fork() *Process {
	child := p.adopt(&Process{Command: p.Command, Program: p.Program, Build: p.Build, daemon: p.daemon})
	if p.daemon != nil {
		p.daemon.group = append(p.daemon.group, child)
	}
	return child
}

// Alive reports whether the process has not ended.
func (p *Process) Alive() bool { return p.Status == "" }

// After calls f when d has passed, unless the process has ended by then.
func (p *Process) After(d time.Duration, f func()) {
	p.Site.After(d, func() {
		if p.Alive() {
			f()
		}
	})
}

// Labour lets the process do so much work in each second, for a while.
func (p *Process) Labour(d time.Duration, rate actions.Work) {
	const seconds = 10
	if d > 0 {
		p.work.CPU, p.work.Bytes = p.work.CPU+seconds*rate.CPU, p.work.Bytes+seconds*rate.Bytes
		p.After(seconds*time.Second, func() { p.Labour(d-seconds*time.Second, rate) })
	}
}

// Cleanup calls f when the process ends. After a power cut the machine is
// already off by then.
func (p *Process) Cleanup(f func()) { p.cleanups = append(p.cleanups, f) }

// Exit ends the process: with status 0, or with 1 and err on its standard error.
func (p *Process) Exit(err error) {
	if err != nil {
		p.Stderr = err.Error()
		p.End("exit status 1")
		return
	}
	p.End(Succeeded)
}

// Terminate delivers SIGTERM.
func (p *Process) Terminate() {
	if p.Alive() && p.OnTerm != nil {
		p.OnTerm()
		return
	}
	p.End("signal: terminated")
}

// Kill delivers SIGKILL.
func (p *Process) Kill() { p.End("signal: killed") }

// End ends the process with a status, unless it has ended.
func (p *Process) End(status string) {
	if !p.Alive() {
		return
	}
	p.Status = status
	p.processes = slices.DeleteFunc(p.processes, func(other *Process) bool { return other == p })
	if p.Stderr != "" && p.Log != "" {
		_ = p.Append(p.Log, p.Stderr+"\n")
	}
	if p.daemon != nil {
		p.Changes.Notify()
	}
	p.finish()
}

func (p *Process) vanish() {
	if p.Alive() {
		p.Status = "power cut"
		p.finish()
	}
}

func (p *Process) finish() {
	p.Ended.Notify()
	for _, f := range p.cleanups {
		f()
	}
}

// Listen binds a socket, such as ":6443" or a path, until the process ends.
func (p *Process) Listen(socket string) error {
	if p.Listener(socket) != nil {
		return fmt.Errorf("listen %s: bind: address already in use", socket)
	}
	if path.IsAbs(socket) {
		if err := p.Mknod(socket, fs.ModeSocket|0o660, 0); err != nil {
			return err
		}
	}
	p.sockets = append(p.sockets, socket)
	return nil
}

// Listener returns the process that has bound a socket, or nil.
func (m *Machine) Listener(socket string) *Process {
	for _, p := range m.processes {
		if slices.Contains(p.sockets, socket) {
			return p
		}
	}
	return nil
}
