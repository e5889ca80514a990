//go:build linux

package cli

import (
	"context"
	"errors"
	"io"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/kube"
	"github.com/nodefsm/nodefsm/actions/system"
	"github.com/nodefsm/nodefsm/runner/cli/cmdline"
	"github.com/nodefsm/nodefsm/runner/control"
	"github.com/nodefsm/nodefsm/runner/node"
)

const (
	nodeInfo  = "/persist/status/zedagent/EdgeNodeInfo/global.json"
	override  = "/persist/vault/k3s-user-override.yaml"
	serverDir = "/var/lib/rancher/k3s/server"
	savedDir  = "/persist/vault/kube-save-var-lib"
	clusterID = "7c1e5a42-93b6-4d0f-8a27-5e6f1b2c3d40"
	bootID    = "b0070001-0000-4000-8000-000000000000"
	pillarBin = "/hostfs/containers/services/pillar/rootfs/opt/zededa/bin/"
)

// rig is a standalone EVE node in memory and virtual time, with a real runner.
type rig struct {
	profiles []profile
	t        testing.TB
	ctx      context.Context
	clock    *actionstest.Clock
	host     actions.Host
	api      *actionstest.Kubernetes
	// log is the runner's, and told what it has written for the controller.
	log, told strings.Builder
	// replace changes the steps of the next runner.
	replace func(*actions.EVE)
	// failure is what the vault and every download fail with, if it is set.
	failure error
	daemons map[string]*fakeDaemon

	daemon *daemon
	stop   func()
}

var stockProfiles = sync.OnceValue(func() []profile { //nolint:gochecknoglobals // a cache that changes no result
	return []profile{{bareEVE().Kind()}, {node.Cloud(node.CloudOptions{}).Kind()}}
})

// bareEVE does not look for its add-ons, since no controller runs them in the rig's API.
func bareEVE() node.Profile[actions.EVE, actions.Memory] {
	return node.EVE().With(node.Extension[actions.EVE]{Replace: func(steps *actions.EVE) { steps.Monitor = steps.Healer.(actions.Monitor) }})
}

func withRig(t testing.TB, test func(r *rig)) {
	actionstest.Run(t, func(ctx context.Context, clock *actionstest.Clock) {
		fsys := actionstest.NewFS(clock, actionstest.NewDisk())
		r := &rig{profiles: stockProfiles(), t: t, ctx: ctx, clock: clock, api: &actionstest.Kubernetes{}, daemons: map[string]*fakeDaemon{}}
		r.host = actions.Host{
			FS: fsys, Clock: clock, Launcher: r, Network: fakeNetwork{r: r}, Kubernetes: r.api, Changes: &actions.Signal{}, Watcher: fsys, Arch: "amd64",
		}
		r.write(nodeInfo, `{"DeviceName":"Edge_1"}`, "/run/eve.persist_type", "ext4\n", "/run/eve-release", "16.0.0-k\n",
			"/proc/sys/kernel/hostname", "3f8a2b10-6c4d-4e59-9a71-0b2c4d6e8f01\n", "/proc/sys/kernel/random/boot_id", bootID+"\n")
		r.touch("/dev/null", pillarBin+"vaultmgr", actions.EVEK3sBinary, actions.K3sBundleBin+"/containerd", "/usr/libexec/cni/dhcp", "/usr/bin/eve-bridge",
			serverDir+"/db/state.db", savedDir+"/rancher/k3s/server/db/state.db")
		for _, marker := range []string{
			"k3s_installed_unpacked", "multus_initialized", "debuguser-initialized", "kubevirt_initialized", "longhorn_initialized",
			"node-labels-initialized", "all_components_initialized",
		} {
			r.write("/var/lib/"+marker, "")
		}
		require.NoError(t, r.api.Put(kube.NodeRef("edge-1"),
			`{"status": {"conditions": [{"type": "Ready", "status": "True"}], "nodeInfo": {"bootID": "`+bootID+`"}}}`))
		require.NoError(t, r.api.Put(kube.NodeLease("edge-1"), `{"spec": {"renewTime": "2026-03-01T12:00:00Z", "leaseDurationSeconds": 1000000000}}`))
		test(r)
	})
}

func (r *rig) write(namesAndTexts ...string) {
	for pair := range slices.Chunk(namesAndTexts, 2) {
		require.NoError(r.t, files.Write(r.host.FS, pair[0], []byte(pair[1]), 0o755))
	}
}

func (r *rig) touch(names ...string) {
	for _, name := range names {
		r.write(name, "some content\n")
	}
}

func (r *rig) remove(names ...string) { require.NoError(r.t, files.Remove(r.host.FS, names...)) }

func (r *rig) pass(d time.Duration) { r.clock.Wait(r.ctx, d, nil) }

// after does something later, while a command runs.
func (r *rig) after(d time.Duration, do func()) { r.clock.Go(func() { r.pass(d); do() }) }

// wantCluster publishes the wish that the node join a cluster.
func (r *rig) wantCluster(quotedToken string) {
	shared := `"ClusterID":{"UUID":"` + clusterID + `"},"ClusterInterface":"eth1","JoinServerIP":"192.0.2.11","BootstrapNode":false`
	r.write(actions.ClusterConfigTopic, `{`+shared+`,"ClusterType":2,"CipherToken":{"CipherData":`+quotedToken+`}}`,
		actions.ClusterStatusTopic, `{`+shared+`,"ClusterIPPrefix":{"IP":"192.0.2.12","Mask":"////8A=="},"ClusterIPIsReady":true,"EncryptedClusterToken":`+quotedToken+`}`)
}

// start starts a runner, and gives it time to get as far as it can.
func (r *rig) start() {
	r.launch()
	r.pass(10 * time.Second)
}

func (r *rig) launch() {
	p := r.profiles[0]
	if r.replace != nil {
		p = profile{bareEVE().With(node.Extension[actions.EVE]{Replace: r.replace}).Kind()}
	}
	d, err := newDaemon(r.site(), p, configFlags{}, node.Options{}, outputs{controller: &r.told, logs: []io.Writer{&r.log}})
	require.NoError(r.t, err)
	ctx, cancel := context.WithCancel(r.ctx)
	r.daemon, r.stop = d, func() { cancel(); r.daemon = nil; r.pass(time.Millisecond) }
	r.clock.Go(func() {
		if d.run(ctx) { // as the watchdog does
			r.launch()
		}
	})
}

func (r *rig) site() site {
	return site{
		profiles: r.profiles,
		host:     func(system.Config) actions.Host { return r.host },
		ask: func(_ context.Context, c control.Command) (node.Status, error) {
			if r.daemon == nil {
				return node.Status{}, control.ErrNotRunning
			}
			return r.daemon.node.Answer(c)
		},
	}
}

type result struct {
	status      int
	out, errors string
}

// run runs a command line, whose first word is the program's name.
func (r *rig) run(line string, more ...string) result {
	ctx, cancel := actions.WithTimeout(r.ctx, r.clock, time.Hour)
	defer cancel()
	if strings.HasPrefix(line, "noderunner run") {
		cancel() // if it fails to refuse, it must start no runner on this machine
	}
	return runAt(ctx, r.site(), append(strings.Fields(line), more...))
}

func runAt(ctx context.Context, s site, argv []string) result {
	var out, errs strings.Builder
	program := newProgram(s, argv)
	program.SetContext(ctx)
	program.SetOut(&out)
	program.SetErr(&errs)
	return result{cmdline.Run(program), out.String(), errs.String()}
}

// ok returns the output of a command that must succeed.
func (r *rig) ok(line string, more ...string) string {
	r.t.Helper()
	got := r.run(line, more...)
	require.Zero(r.t, got.status, "%s: %+v", line, got)
	return got.out
}

func (r *rig) Run(_ context.Context, c actions.Command) ([]byte, error) {
	if c.Path == pillarBin+"vaultmgr" {
		return nil, r.failure
	}
	return []byte("k3s version v1.34.2+k3s1 (0123abcd)\n"), nil
}

func (r *rig) Alive(int) bool { return false }

func (r *rig) Daemon(name string) actions.Daemon {
	if r.daemons[name] == nil {
		r.daemons[name] = &fakeDaemon{r: r}
	}
	return r.daemons[name]
}

// fakeDaemon takes two seconds to end after SIGTERM.
type fakeDaemon struct {
	r            *rig
	process      actions.Process
	terminations int
	immortal     bool
}

func (d *fakeDaemon) set(p actions.Process) {
	d.process = p
	d.r.host.Changes.Notify()
}

func (d *fakeDaemon) Start(actions.Command) error {
	d.set(actions.Process{PID: 412, Remains: true})
	return nil
}

func (d *fakeDaemon) Process() actions.Process { return d.process }

func (d *fakeDaemon) Terminate() error {
	d.terminations++
	d.r.after(2*time.Second, func() { _ = d.Kill() })
	return nil
}

func (d *fakeDaemon) Kill() error {
	if !d.immortal {
		d.set(actions.Process{})
	}
	return nil
}

type fakeNetwork struct {
	actions.Network
	r *rig
}

func (n fakeNetwork) Fetch(_ context.Context, request actions.Request) (io.ReadCloser, error) {
	if request.Socket != "" {
		return io.NopCloser(strings.NewReader("\x00\x00\x00\x00\x00")), nil
	}
	return nil, errors.Join(errors.New("no route"), n.r.failure)
}
func (fakeNetwork) Accepts(context.Context, string) error              { return nil }
func (fakeNetwork) Listening(uint16) (bool, error)                     { return false, nil }
func (fakeNetwork) HasAddress(a netip.Addr) (bool, error)              { return a.String() != "203.0.113.254", nil }
func (fakeNetwork) WatchRoutes(context.Context, *actions.Signal) error { return nil }
func (fakeNetwork) DeleteLink(string) error                            { return nil }
func (fakeNetwork) DefaultAddress() (netip.Addr, error) {
	return netip.MustParseAddr("192.0.2.2"), nil
}
