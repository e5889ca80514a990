package conformance_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/conformance"
	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/standin/images"
	"github.com/nodefsm/nodefsm/runner/sim/model/k3s"
	"github.com/nodefsm/nodefsm/runner/sim/model/machine"
	"github.com/nodefsm/nodefsm/runner/sim/model/manifests"
	"github.com/nodefsm/nodefsm/runner/sim/model/pki"
)

func TestModel(t *testing.T) {
	for _, c := range conformance.Cases() {
		if !c.RunsPods() {
			t.Run(c.Name, func(t *testing.T) { c.Run(t, newSite(t, c.Nodes)) })
		}
	}
}

// lenient is a k3s that clears away a file that should have been its undoing.
type lenient struct {
	conformance.Node
	file string
}

func (l lenient) Start() {
	l.RemoveAll(l.file)
	l.Node.Start()
}

type verdict struct{ failed bool }

func (v *verdict) Errorf(string, ...any) { v.failed = true }
func (v *verdict) FailNow()              { runtime.Goexit() }
func (v *verdict) Helper()               {}

func fails(c conformance.Case, nodes []conformance.Node) bool {
	v, done := new(verdict), make(chan struct{})
	go func() {
		defer close(done)
		c.Run(v, nodes)
	}()
	<-done
	return v.failed
}

func TestCases_NeedASource(t *testing.T) {
	c := conformance.Cases()[0]
	c.Sources = nil
	assert.True(t, fails(c, newSite(t, c.Nodes)))
}

func TestCases_FailAK3sThatForgives(t *testing.T) {
	cases := conformance.Cases()
	for name, file := range map[string]string{
		"bootstrap files": k3s.TLSDir + "/dynamic-cert.json",
		"components":      k3s.CPUManagerState,
		"agent":           k3s.NodePassword,
		"founding":        k3s.EtcdDir,
		"joining":         k3s.TLSDir,
	} {
		c := cases[slices.IndexFunc(cases, func(c conformance.Case) bool { return c.Name == name })]
		nodes := newSite(t, c.Nodes)
		nodes[c.Nodes-1] = lenient{nodes[c.Nodes-1], file}
		assert.True(t, fails(c, nodes), name)
	}
}

// model is a [conformance.Node] in the simulator.
type model struct {
	t     *testing.T
	m     *machine.Machine
	api   *k3s.Client
	fleet *k3s.Fleet
}

func newSite(t *testing.T, size int) (nodes []conformance.Node) {
	site := machine.NewSite(time.Date(2026, time.March, 1, 0, 0, 0, 0, time.UTC))
	fleet := k3s.NewFleet(site, new(k3s.Cache))
	site.Programs["host-local"] = func(p *machine.Process) { p.Exit(nil) }
	for i := range byte(size) {
		m := site.Add(machine.Spec{
			Name: fmt.Sprint("node", i), UUID: fmt.Sprint("de71ce00-0000-4000-8000-00000000000", i),
			Address: netip.AddrFrom4([4]byte{192, 0, 2, 1 + i}), Image: newImage(t),
		})
		m.PowerOn()
		nodes = append(nodes, model{t, m, fleet.NewClient(m, func(context.Context, string) error { return nil }), fleet})
	}
	return nodes
}

func newImage(t *testing.T) *actionstest.Volume {
	var bootImage bytes.Buffer
	require.NoError(t, images.WriteBootImage(&bootImage))
	content := map[string]string{
		"/usr/bin/k3s":                 k3s.Binary("v1.34.2+k3s1"),
		"/usr/bin/host-local":          machine.Executable("host-local", ""),
		"/etc/external-boot-image.tar": bootImage.String(),
	}
	for _, name := range []string{"etc/rancher/k3s/config.yaml", "etc/containerd/config-k3s.toml"} {
		text, err := fs.ReadFile(manifests.Rootfs(), name)
		require.NoError(t, err)
		content["/"+name] = string(text)
	}
	image := actionstest.NewTmpfs()
	for name, text := range content {
		require.NoError(t, machine.NewFiles(image).Write(name, text, 0o755))
	}
	return image
}

func (n model) Address() string         { return n.m.Address.String() }
func (n model) Sleep(d time.Duration)   { _ = n.m.Site.Run(d, func() bool { return false }) }
func (n model) Exists(name string) bool { return n.m.Exists(name) }
func (n model) Read(name string) string { return n.m.Text(name) }
func (n model) Write(name, text string) { require.NoError(n.t, n.m.Write(name, text, 0o600)) }
func (n model) Rename(from, to string)  { require.NoError(n.t, n.m.Rename(from, to)) }
func (n model) RemoveAll(name string)   { require.NoError(n.t, n.m.RemoveAll(name)) }

func (n model) DropRoute() { n.m.Unplug(true) }

func (n model) AgeCertificates(left time.Duration) {
	leaf, err := pki.Pair{Cert: []byte(n.Read(k3s.TLSDir + "/client-admin.crt"))}.Leaf()
	require.NoError(n.t, err)
	n.m.SetNow(leaf.NotAfter.Add(-left))
}

func (n model) Age(name string, d time.Duration) {
	then := n.m.Now().Add(-d)
	require.NoError(n.t, n.m.Chtimes(name, then, then))
}

func (n model) Run(args ...string) (string, error) {
	p, err := n.m.Spawn(actions.Command{Path: "k3s", Args: args})
	require.NoError(n.t, err)
	require.NoError(n.t, n.m.Site.Run(time.Minute, func() bool { return !p.Alive() }))
	if p.Status != machine.Succeeded {
		return p.Stdout, errors.New(p.Stderr)
	}
	return p.Stdout + p.Stderr, nil
}

func (n model) StartContainerd() {
	_, err := n.m.Spawn(actions.Command{Path: k3s.BinDir + "/containerd", Args: []string{"--config", "/etc/containerd/config-k3s.toml"}})
	require.NoError(n.t, err)
}

func (n model) Start() {
	delete(n.m.Links, "flannel.1")
	require.NoError(n.t, n.m.Daemon("k3s").Start(actions.Command{Path: "k3s", Args: []string{"server"}, Log: conformance.LogFile}))
}

func (n model) Terminate(times int) {
	for range times {
		require.NoError(n.t, n.m.Daemon("k3s").Terminate())
		n.Sleep(100 * time.Millisecond)
	}
}

func (n model) TerminateParent() { n.m.Processes("k3s")[0].Terminate() }

func (n model) Exit() (status int, ended bool) {
	p := n.m.Daemon("k3s").Process()
	if _, err := fmt.Sscanf(p.Exit, "exit status %d", &status); err != nil && p.Exit == "signal: terminated" {
		status = 128 + 15
	}
	return status, !p.Remains
}

func (n model) Ready() bool { return n.api.Ready(n.t.Context()) == nil }

func (n model) Get(ref actions.Ref) (string, error) {
	object, err := n.api.Get(n.t.Context(), ref)
	if errors.Is(err, actions.ErrNotFound) {
		return "", nil
	}
	return string(object), err
}

func (n model) Create(ref actions.Ref) error { return n.api.Apply(n.t.Context(), ref, []byte("{}")) }
func (n model) Delete(ref actions.Ref) error { return n.api.Delete(n.t.Context(), ref) }

func (n model) Ask(r actions.Request) (body string, err error) {
	answered := false
	n.fleet.Request(n.m, r, func(text string, failure error) { body, err, answered = text, failure, true })
	require.NoError(n.t, n.m.Site.Run(time.Minute, func() bool { return answered }))
	return body, err
}

func (n model) EtcdKeys(prefix string) ([]string, error) {
	return n.api.Etcd().Keys(n.t.Context(), prefix)
}

func (n model) OverfillEtcd() {
	n.fleet.Server(n.m).Cluster.Grow(k3s.Space{History: 64 << 20})
	require.NoError(n.t, n.api.Etcd().Compact(n.t.Context(), 1))
}

func (n model) AddAddress() string {
	address := n.m.Address.As4()
	address[3] += 100
	n.m.Addresses = []netip.Addr{netip.AddrFrom4(address)}
	return n.m.Addresses[0].String()
}

func (n model) EtcdMove(address string) error {
	status, err := n.api.Etcd().Status(n.t.Context())
	return errors.Join(err, n.api.Etcd().Move(n.t.Context(), status.Self, netip.MustParseAddr(address)))
}

func (n model) EtcdSnapshot(file string) error {
	var content bytes.Buffer
	return errors.Join(n.api.Etcd().Snapshot(n.t.Context(), &content), n.m.Write(file, content.String(), 0o600))
}
