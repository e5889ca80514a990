package sim

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/afero"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/runner/sim/model/k3s"
	"github.com/nodefsm/nodefsm/runner/sim/model/machine"
)

const (
	lanLatency   = 10 * time.Millisecond
	fetchLatency = 2 * time.Second
)

var errEnded = errors.New("the runner's process has ended")

// edges is one runner process's view of its node. Every side effect passes
// through it, and none does once the process has ended.
type edges struct {
	node  *Node
	clock *actionstest.Clock
}

func (e edges) host() actions.Host {
	n := e.node
	n.turn.answered = map[netip.Addr]time.Duration{}
	files := n.WithHook(e.beforeFile)
	client := n.world.Fleet.NewClient(n.Machine, e.beforeRequest)
	return actions.Host{
		FS: runnerFS{files, n.world.memo, n}, Watcher: files, Clock: e.clock, Changes: &n.Changes, Arch: n.Arch,
		Launcher: launcher{e}, Network: network{e}, Kubernetes: runnerAPI{client, n.world.memo}, Etcd: overheardEtcd{Etcd: client.Etcd(), node: n},
		SQLite: n.world.Fleet.SQLite(machine.Files{FS: files}, e.clock),
	}
}

// runnerFS is the node's files as a [files.Memo] that tells a damage sweep what is read.
type runnerFS struct {
	*actionstest.FS
	*memo
	node *Node
}

func (f runnerFS) Open(name string) (afero.File, error) {
	f.node.world.injector.noteRead(f.node, name)
	return f.FS.Open(name)
}

// runnerAPI is the node's API as a [files.Memo].
type runnerAPI struct {
	*k3s.Client
	*memo
}

// permit is called before each side effect, and may fail it.
func (e edges) permit(what string) error {
	if err := e.alive(); err != nil {
		return err
	}
	return e.node.world.effect(e.node, what, true)
}

// alive carries out a cut that is due, so that nothing more is done or seen.
func (e edges) alive() error {
	if e.node.world.injector.strike(); e.clock.Stopped() {
		return errEnded
	}
	return nil
}

func (e edges) beforeFile(effect actionstest.Effect) error {
	if err := e.permit(effect.Op + " " + effect.Path); err != nil || effect.Volatile {
		return err
	}
	e.node.Dirtied()
	if !e.node.checkDrop(effect) {
		e.node.checkLeaving(effect)
		e.node.checkFileEffect(effect)
	}
	return nil
}

func (e edges) beforeRequest(ctx context.Context, write string) error {
	if err := e.alive(); err != nil {
		return err
	}
	if write == "" {
		return context.Cause(ctx)
	}
	if err := e.permit(write); err != nil {
		return err
	}
	e.node.checkAPIWrite(write)
	return nil
}

type launcher struct{ edges }

func (l launcher) Run(ctx context.Context, c actions.Command) ([]byte, error) {
	l.node.checkArguments(c)
	if err := l.permit("run " + strings.Join(append([]string{path.Base(c.Path)}, c.Args[:min(1, len(c.Args))]...), " ")); err != nil {
		return nil, err
	}
	p, err := l.node.Spawn(c)
	if err != nil {
		return nil, err
	}
	defer p.Kill() // also when the runner is killed, as the kernel does
	l.node.checkBinary(p)
	l.clock.Wait(ctx, actions.Forever, p.Ended.Next())
	if p.Alive() {
		return nil, fmt.Errorf("%s: %w", path.Base(c.Path), context.Cause(ctx))
	}
	if p.Status != machine.Succeeded {
		code := -1
		_, _ = fmt.Sscanf(p.Status, "exit status %d", &code) // or a signal has ended it
		return []byte(p.Stdout), &actions.ExitError{Path: c.Path, Code: code, Status: p.Status, Stderr: p.Stderr}
	}
	return []byte(p.Stdout), nil
}

func (l launcher) Daemon(name string) actions.Daemon {
	if l.clock.Stopped() {
		return daemon{l.edges, &machine.Daemon{}, name}
	}
	return daemon{l.edges, l.node.Daemon(name), name}
}

func (l launcher) Alive(pid int) bool {
	return !l.clock.Stopped() && slices.ContainsFunc(l.node.Processes(""), func(p *machine.Process) bool { return p.PID == pid })
}

type daemon struct {
	edges
	*machine.Daemon
	name string
}

func (d daemon) Start(c actions.Command) error {
	d.node.checkArguments(c)
	if err := d.permit("start " + d.name); err != nil {
		return err
	}
	return d.Daemon.Start(c)
}

func (d daemon) Terminate() error {
	if err := d.permit("terminate " + d.name); err != nil {
		return err
	}
	if d.name == "k3s" {
		d.node.checkStop("stops k3s")
	}
	return d.Daemon.Terminate()
}

func (d daemon) Kill() error {
	if err := d.permit("kill " + d.name); err != nil {
		return err
	}
	return d.Daemon.Kill()
}

type network struct{ edges }

func (n network) Fetch(ctx context.Context, r actions.Request) (io.ReadCloser, error) {
	if r.Socket != "" {
		return n.askContainerd(ctx, r)
	}
	u, err := url.Parse(r.URL)
	if err != nil {
		return nil, err
	}
	latency := fetchLatency
	peer, notPeer := netip.ParseAddr(u.Hostname())
	if notPeer == nil {
		latency = lanLatency
	}
	if err := actions.Sleep(ctx, n.clock, latency); err != nil {
		return nil, err
	}
	var body string
	switch {
	case notPeer == nil && (u.Port() == "6443" || u.Port() == k3s.BalancerPort):
		return n.askK3s(ctx, r, u.Path)
	case notPeer == nil && u.Port() == k3s.KubeletHealthPort:
		return n.askKubelet(ctx)
	case notPeer == nil && u.Port() == "12346" && u.Path == "/status":
		body, err = n.node.askPeer(peer)
	case notPeer == nil || !n.node.Routed() || r.Proxy != "" && n.node.Listener(":5443") == nil:
		err = errors.New("connect: connection refused")
	default:
		body, err = n.node.world.Releases.Get(r.URL)
	}
	if err != nil {
		return nil, fmt.Errorf("get %s: %w", r.URL, err)
	}
	return io.NopCloser(strings.NewReader(body[min(int(r.From), len(body)):])), nil
}

// askContainerd gives a message, or none for a call that fails. The ID of each container is that of the boot.
func (n network) askContainerd(ctx context.Context, r actions.Request) (io.ReadCloser, error) {
	answer := "\x00\x00\x00\x00\x00"
	switch err := n.Accepts(ctx, r.Socket); {
	case err != nil:
		return nil, err
	case strings.Contains(r.URL, "runtime.v1.") && n.node.Listener(k3s.CRI) == nil, path.Base(r.URL) == "PullImage" && n.node.world.Fleet.PullsFail:
		answer = ""
	case path.Base(r.URL) == "ListContainers":
		answer += n.node.ID
	}
	return io.NopCloser(strings.NewReader(answer)), nil
}

func (n network) Accepts(_ context.Context, socket string) error {
	if n.alive() != nil || n.node.Listener(socket) == nil || !n.node.Exists(socket) {
		return fmt.Errorf("dial unix %s: connect: connection refused", socket)
	}
	return nil
}

func (n network) Listening(port uint16) (bool, error) {
	if err := n.alive(); err != nil {
		return false, err
	}
	return n.node.Listener(":"+strconv.Itoa(int(port))) != nil, nil
}

func (n network) DefaultAddress() (netip.Addr, error) {
	if !n.node.Routed() {
		return netip.Addr{}, errors.New("no default route")
	}
	return n.node.Address, nil
}

func (n network) HasAddress(address netip.Addr) (bool, error) {
	if err := n.alive(); err != nil {
		return false, err
	}
	return n.node.Has(address), nil
}

func (n network) WatchRoutes(ctx context.Context, changed *actions.Signal) error {
	err := n.alive()
	if err == nil {
		n.node.WatchRoutes(ctx, changed)
	}
	return err
}

func (n network) EnsureDeadEnd(link string, address netip.Addr, _ netip.Prefix) error {
	if err := n.alive(); err != nil || len(n.node.Links[link]) > 0 {
		return err
	}
	err := n.permit("add link " + link)
	if err == nil {
		n.node.Links[link] = []netip.Prefix{netip.PrefixFrom(address, address.BitLen())}
	}
	return err
}

func (n network) EnsureAddress(link string, address netip.Prefix) error {
	if err := n.alive(); err != nil {
		return err
	}
	addresses, exists := n.node.Links[link]
	if !exists {
		return fmt.Errorf("link %s not found", link)
	} else if slices.Contains(addresses, address) {
		return nil
	}
	err := n.permit("add an address to " + link)
	if err == nil {
		n.node.Links[link] = append(addresses, address)
	}
	return err
}

func (n network) DeleteLink(link string) error {
	err := n.permit("delete link " + link)
	if err == nil {
		delete(n.node.Links, link)
	}
	return err
}
