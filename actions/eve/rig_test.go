package eve_test

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"net/netip"
	"path"
	"strings"
	"testing"
	"time"

	"github.com/spf13/afero"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/actions/eve"
	"github.com/nodefsm/nodefsm/actions/files"
)

const k3sDir = "/var/lib/rancher/k3s"

// rig is a node's steps over an in-memory disk. It is also their launcher,
// network and memory. A k3s binary here is a file that holds its version.
type rig struct {
	actions.Network
	actions.EVE
	t     *testing.T
	ctx   context.Context
	clock *actionstest.Clock
	disk  *actionstest.Volume
	fs    *actionstest.FS
	api   actionstest.Kubernetes
	node  *eve.Node

	memory    actions.Memory
	published map[string]string
	failing   string // programs whose command line holds this fail
	listening uint16
	livePID   int

	ran, requested []string
	waiting        string
}

func withRig(t *testing.T, test func(*rig), configure ...func(*actions.Settings)) {
	t.Helper()
	actionstest.Run(t, func(ctx context.Context, clock *actionstest.Clock) {
		r := &rig{t: t, clock: clock, disk: actionstest.NewDisk(), published: map[string]string{}}
		r.ctx, r.fs = actions.WithReporter(ctx, r), actionstest.NewFS(clock, r.disk)
		settings := actions.DefaultSettings()
		for _, change := range configure {
			change(&settings)
		}
		r.node = eve.New(actions.Host{
			FS: r.fs, Clock: clock, Launcher: r, Network: r, Kubernetes: &r.api, Changes: new(actions.Signal), Arch: "arm64",
		}, settings, r, zap.NewNop())
		r.EVE = r.node.Steps
		r.write("/dev/null", "", "/var/lib/.keep", "", "/run/eve.persist_type", "ext4\n", "/usr/bin/eve-bridge", "", "/usr/libexec/cni/dhcp", "")
		test(r)
	})
}

func (r *rig) Run(_ context.Context, c actions.Command) ([]byte, error) {
	line := strings.Join(append([]string{path.Base(c.Path)}, c.Args...), " ")
	r.ran = append(r.ran, line)
	switch version := r.text(c.Path); {
	case r.failing != "" && strings.Contains(line, r.failing):
		return nil, &actions.ExitError{Path: c.Path, Status: "exit status 1", Stderr: "refused: " + line}
	case line == "k3s --version":
		return []byte("k3s version " + version + " (0123abcd)\n"), nil
	case line == "k3s check-config" && !files.Present(r.fs, k3sDir+"/data/"+version):
		r.write(k3sDir+"/data/"+version+"/bin/containerd", version)
		return nil, files.Link(r.fs, k3sDir+"/data/"+version, k3sDir+"/data/current")
	case strings.HasPrefix(line, "mount --bind"):
		return nil, r.fs.Bind(c.Args[1], c.Args[2])
	}
	return nil, nil
}

func (r *rig) Fetch(_ context.Context, request actions.Request) (io.ReadCloser, error) {
	if request.Socket != "" {
		return io.NopCloser(strings.NewReader("\x00\x00\x00\x00\x00")), nil
	}
	r.requested = append(r.requested, strings.TrimSpace(request.URL+" "+request.Proxy))
	if content, ok := r.published[request.URL]; ok {
		return io.NopCloser(strings.NewReader(content)), nil
	}
	return nil, errors.New(request.URL + ": no route")
}

type noDaemon struct{ actions.Daemon }

func (noDaemon) Process() actions.Process { return actions.Process{} }

func (*rig) Daemon(string) actions.Daemon          { return noDaemon{} }
func (r *rig) Alive(pid int) bool                  { return pid == r.livePID }
func (r *rig) Listening(port uint16) (bool, error) { return port == r.listening, nil }
func (*rig) Accepts(context.Context, string) error { return nil }
func (*rig) HasAddress(netip.Addr) (bool, error)   { return true, nil }
func (*rig) DefaultAddress() (netip.Addr, error)   { return netip.MustParseAddr("192.0.2.2"), nil }
func (*rig) DeleteLink(string) error               { return nil }
func (r *rig) Waiting(what string)                 { r.waiting = what }
func (*rig) Progressed()                           {}
func (*rig) Load() error                           { return nil }
func (r *rig) Memory() actions.Memory              { return r.memory }

func (r *rig) Amend(change func(actions.Memory) actions.Memory) error {
	r.memory = change(r.memory)
	return nil
}

// twice runs each step two times, as a restart may.
func (r *rig) twice(steps ...func(context.Context) error) {
	r.t.Helper()
	for _, step := range steps {
		require.NoError(r.t, step(r.ctx))
		require.NoError(r.t, step(r.ctx))
	}
}

// stuck returns what a step still waits for after a minute.
func (r *rig) stuck(step func(context.Context) error) string {
	r.t.Helper()
	ctx, cancel := actions.WithTimeout(r.ctx, r.clock, time.Minute)
	defer cancel()
	require.ErrorIs(r.t, step(ctx), context.DeadlineExceeded)
	return r.waiting
}

func (r *rig) program(name string) actions.Program {
	for _, p := range r.node.Programs {
		if p.Name == name {
			return p
		}
	}
	r.t.Fatal("no program " + name)
	return actions.Program{}
}

func (r *rig) prepareK3s(ctx context.Context) error {
	_, err := r.program("k3s").Prepare(ctx)
	return err
}

// write takes pairs of name and content.
func (r *rig) write(pairs ...string) {
	for i := 0; i < len(pairs); i += 2 {
		require.NoError(r.t, files.Write(r.fs, pairs[i], []byte(pairs[i+1]), 0o755))
	}
}

func (r *rig) text(name string) string {
	content, _ := afero.ReadFile(r.fs, name)
	return string(content)
}

// tree returns the content of each file below dir, by its relative name.
func (r *rig) tree(dir string) map[string]string {
	all := map[string]string{}
	require.NoError(r.t, afero.Walk(r.fs, dir, func(name string, info fs.FileInfo, err error) error {
		if err == nil && info.Mode().IsRegular() {
			all[strings.TrimPrefix(name, dir+"/")] = r.text(name)
		}
		return err
	}))
	return all
}
