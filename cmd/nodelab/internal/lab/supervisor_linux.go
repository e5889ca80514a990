package lab

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path"
	"sync"
	"syscall"

	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/pillar"
	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/release"
	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/sandbox"
	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/standin"
)

const supervisorCgroup = "supervisor"

// startSupervisor returns once the supervisor takes requests.
func (l Lab) startSupervisor(r record) error {
	group := r.Cgroup.Child(supervisorCgroup)
	if err := errors.Join(r.Cgroup.Create(), r.Cgroup.Delegate(), group.Create()); err != nil {
		return err
	}
	logFile, err := openLog(l.state("supervisor.log"))
	if err != nil {
		return err
	}
	defer logFile.Close()
	cmd := &exec.Cmd{
		Path: r.Tools["nodelab"], Args: []string{supervisorName, l.Dir}, Env: []string{}, Dir: "/", Stderr: logFile,
		SysProcAttr: &syscall.SysProcAttr{Setsid: true, Cloneflags: syscall.CLONE_NEWNET},
	}
	proceed, inErr := cmd.StdinPipe()
	ready, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr, cmd.Start()); err != nil {
		return fmt.Errorf("start the supervisor: %w", err)
	}
	// It waits until it is where Down will find it, and exits if that never happens.
	if err = group.Add(cmd.Process.Pid); err == nil {
		_, err = proceed.Write([]byte{0})
	}
	proceed.Close()
	if _, readErr := ready.Read([]byte{0}); err != nil || readErr != nil {
		exit := cmd.Wait()
		logged, _ := os.ReadFile(logFile.Name())
		return fmt.Errorf("start the supervisor: %w: %s", errors.Join(err, exit), logged)
	}
	go func() { _ = cmd.Wait() }() // reaps it, should this process take the lab down again
	return nil
}

// supervisor powers nodes on and off, and boots again those that reboot.
type supervisor struct {
	lab      Lab
	record   record
	releases *release.Server

	mu sync.Mutex
	on map[string]*sandbox.Machine
	// overlays holds, by node, the last one that a boot has named.
	overlays map[string]string
}

func supervise(args []string) (err error) {
	if _, err := io.ReadFull(os.Stdin, []byte{0}); err != nil || len(args) != 1 {
		return errors.New("only `nodelab up` starts the supervisor")
	}
	s := &supervisor{lab: Lab{Dir: args[0]}, on: map[string]*sandbox.Machine{}, overlays: map[string]string{}}
	if s.record, err = s.lab.load(); err != nil {
		return err
	}
	if err := sandbox.CreateSwitch(gateway()); err != nil {
		return err
	}
	if err := s.serveReleases(); err != nil {
		return fmt.Errorf("release server: %w", err)
	}
	if err := s.serveMetadata(); err != nil {
		return err
	}
	control, err := atSocket(s.lab, net.Listen)
	if err != nil {
		return err
	}
	fmt.Println("ready")
	for {
		conn, err := control.Accept()
		if err != nil {
			return err
		}
		go s.answer(conn)
	}
}

func (s *supervisor) serveReleases() error {
	authority, caErr := release.NewAuthority()
	requests, logErr := openLog(s.lab.state("releases.log"))
	https, tcpErr := net.Listen("tcp", netip.AddrPortFrom(gateway().Addr(), 443).String())
	dns, udpErr := net.ListenPacket("udp", netip.AddrPortFrom(gateway().Addr(), 53).String())
	if err := errors.Join(caErr, logErr, tcpErr, udpErr); err != nil {
		return err
	}
	s.releases = &release.Server{Dir: s.lab.releases(), Authority: authority, Log: requests}
	go func() { log.Print(s.releases.ServeHTTPS(s.record.Link.Shape(https))) }()
	go func() { log.Print(s.releases.ServeDNS(dns, gateway().Addr())) }()
	return nil
}

func (s *supervisor) answer(conn net.Conn) {
	defer conn.Close()
	var req request
	var rep reply
	err := json.NewDecoder(conn).Decode(&req)
	if err == nil {
		rep.PID, err = s.do(req)
	}
	if err != nil {
		rep.Error = err.Error()
	}
	_ = json.NewEncoder(conn).Encode(rep) // nobody is left to tell
}

func (s *supervisor) do(req request) (pid int, err error) {
	if req.Verb == verbReleasesOn || req.Verb == verbReleasesOff {
		s.releases.Switch(req.Verb == verbReleasesOn)
		return 0, nil
	}
	n, err := s.record.node(req.Node)
	if err != nil {
		return 0, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	machine, on := s.on[n.Name]
	switch {
	case req.Verb == verbBoot && on:
		return 0, fmt.Errorf("%s is already on", n.Name)
	case req.Verb == verbBoot:
		s.overlays[n.Name] = cmp.Or(req.Overlay, s.overlays[n.Name])
		return 0, s.boot(n, cmp.Or(req.Entrypoint, s.record.Entrypoint))
	case !on:
		return 0, fmt.Errorf("%s is off; `nodelab boot %[1]s` powers it on", n.Name)
	case req.Verb == verbCut:
		if err := machine.Cut(); err != nil {
			return 0, fmt.Errorf("cut %s: %w", n.Name, err)
		}
		delete(s.on, n.Name)
		log.Printf("%s: power cut", n.Name)
	}
	return machine.PID(), nil
}

// boot must be called with mu held.
func (s *supervisor) boot(n node, entrypoint string) error {
	spec, err := s.spec(n, entrypoint)
	if err != nil {
		return err
	}
	console, err := openLog(s.lab.console(n))
	if err != nil {
		return err
	}
	defer console.Close()
	machine, err := sandbox.Boot(spec, console)
	if err != nil {
		return fmt.Errorf("boot %s: %w", n.Name, err)
	}
	log.Printf("%s: booted", n.Name)
	s.on[n.Name] = machine
	go func() {
		rebooted, err := machine.Wait()
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.on[n.Name] != machine {
			return // it was cut
		}
		delete(s.on, n.Name)
		if err == nil && rebooted {
			err = s.boot(n, entrypoint)
		}
		if err != nil {
			log.Printf("%s: stays off: %v", n.Name, err)
		}
	}()
	return nil
}

func (s *supervisor) spec(n node, entrypoint string) (sandbox.Spec, error) {
	binds := map[string]string{pillar.ControllerDir: string(s.lab.controller())}
	for name, source := range s.record.Tools {
		binds[path.Join(standin.ToolsDir, name)] = source
	}
	if overlay := cmp.Or(s.overlays[n.Name], s.record.Overlay); overlay != "" {
		binds[overlayDir] = overlay
	}
	host, err := os.Readlink(pidNamespace)
	if err != nil {
		return sandbox.Spec{}, err
	}
	config, err := json.Marshal(nodeConfig{
		Node: n, Profile: s.record.Profile, Entrypoint: entrypoint, K3sVersion: s.record.K3sVersion, Confined: s.record.Confined,
		Systemd: s.record.Systemd, Nodes: len(s.record.Nodes),
		Authority: string(s.releases.Authority.PEM()), HostPIDNamespace: host,
	})
	return sandbox.Spec{
		Name: n.Name, Hostname: n.UUID, BootID: pillar.NewUUID(),
		Cgroup: s.record.Cgroup.Child(n.Name), Disk: s.lab.disk(n), Scratch: s.lab.state(n.Name, "mnt"),
		Binds: binds, Ports: n.ports(),
		Init: selfInNode, Args: []string{initName}, Env: append(nodeEnv(), configVariable+"="+string(config)),
	}, err
}

func openLog(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
}
