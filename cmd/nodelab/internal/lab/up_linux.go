package lab

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/release"
	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/sandbox"
	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/toolchain"
)

// diskSize is each node's /persist. The image is sparse.
const diskSize = 32 << 30

// Options describe a lab.
type Options struct {
	// Nodes is from 1 to MaxNodes.
	Nodes   int
	Profile Profile
	// Overlay is a directory to copy over each node's root at every boot.
	Overlay string
	// Entrypoint is a shell command to run in place of `noderunner run`.
	Entrypoint string
	// K3s is a k3s binary to release in place of the stand-in.
	K3s string
	// Sealed starts every node with its vault sealed.
	Sealed bool
	// ProxyOff starts every node with its management proxy unbound.
	ProxyOff bool
	// Confined runs the entrypoint in the cpuset of EVE's kube container.
	Confined bool
	// Systemd makes systemd each node's init, with nothing installed.
	Systemd bool
	// Link slows every download and pull.
	Link release.Link
}

// Up creates the lab and powers its nodes on. If it fails or ctx ends, it
// leaves nothing behind.
func (l Lab) Up(ctx context.Context, opts Options, progress io.Writer) (err error) {
	r, err := l.plan(ctx, opts, progress)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(l.Dir, 0o755); err != nil {
		return err
	}
	if l.Dir, err = filepath.EvalSymlinks(l.Dir); err != nil {
		return err
	}
	if err := os.Mkdir(l.state(), 0o700); errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("there is already a lab in %s; `nodelab down` removes it", l.Dir)
	} else if err != nil {
		return err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, l.Down(context.WithoutCancel(ctx)))
		}
	}()
	if err := l.create(ctx, &r, opts); err != nil {
		return err
	}
	if err := l.startSupervisor(r); err != nil {
		return err
	}
	for _, n := range r.Nodes {
		if err := errors.Join(context.Cause(ctx), l.Boot(n.Name, BootOptions{})); err != nil {
			return err
		}
	}
	return context.Cause(ctx)
}

// plan checks the options and finds the tools, leaving the lab's directory alone.
func (l Lab) plan(ctx context.Context, opts Options, progress io.Writer) (r record, err error) {
	r.Profile, r.Entrypoint, r.Confined, r.Systemd, r.Link = opts.Profile, opts.Entrypoint, opts.Confined, opts.Systemd, opts.Link
	for i := range opts.Nodes {
		r.Nodes = append(r.Nodes, newNode(byte(i+1)))
	}
	if r.Overlay, err = findOverlay(opts.Overlay); err != nil {
		return r, err
	}
	if err := sandbox.CheckHost(); err != nil {
		return r, err
	}
	if r.Tools, err = toolchain.Find(ctx, l.Cache, progress); err != nil {
		return r, err
	}
	if opts.Profile.HasK3s() && opts.K3s == "" {
		if r.Tools["kine"], err = toolchain.FindKine(l.Cache); err != nil {
			return r, err
		}
	}
	if r.Tools["nodelab"], err = os.Executable(); err != nil {
		return r, err
	}
	if runner, ok := findRunner(r.Tools["nodelab"]); ok {
		r.Tools["noderunner"] = runner
	} else if opts.Entrypoint == "" {
		return r, errors.New("noderunner is neither beside nodelab nor on PATH; install both into one directory")
	}
	own, err := sandbox.OwnCgroup()
	if err != nil {
		return r, err
	}
	nest, err := own.Nest()
	r.Cgroup = nest.Child("nodelab-" + rand.Text()[:8])
	return r, err
}

// findOverlay returns the absolute path of a directory, or "" for none.
func findOverlay(dir string) (string, error) {
	if dir == "" {
		return "", nil
	}
	if _, err := os.ReadDir(dir); err != nil {
		return "", fmt.Errorf("overlay: %w", err)
	}
	return filepath.Abs(dir)
}

func findRunner(nodelab string) (string, bool) {
	for _, name := range []string{filepath.Join(filepath.Dir(nodelab), "noderunner"), "noderunner"} {
		if path, err := exec.LookPath(name); err == nil {
			return path, true
		}
	}
	return "", false
}

// create makes the lab's files. The record is saved before anything that only
// the record lets Down find.
func (l Lab) create(ctx context.Context, r *record, opts Options) error {
	// Copies, so that a rebuild does not change a lab that is up.
	for _, name := range []string{"nodelab", "noderunner"} {
		if source, ok := r.Tools[name]; ok {
			r.Tools[name] = l.state("bin", name)
			if err := copyProgram(source, r.Tools[name]); err != nil {
				return err
			}
		}
	}
	if err := os.Mkdir(string(l.controller()), 0o755); err != nil {
		return err
	}
	for _, n := range r.Nodes {
		if err := os.MkdirAll(l.state(n.Name, "mnt"), 0o755); err != nil {
			return err
		}
		controller := l.controller()
		if err := errors.Join(l.disk(n).Format(ctx, diskSize), controller.Seal(n.Name, opts.Sealed), controller.SwitchProxy(n.Name, !opts.ProxyOff)); err != nil {
			return err
		}
	}
	staged := l.state("staged-releases")
	defer os.RemoveAll(staged)
	if err := r.Profile.kind().stage(l, ctx, r, staged, opts.K3s); err != nil {
		return err
	}
	if err := l.save(*r); err != nil {
		return err
	}
	return r.Releases.Move(staged, l.releases())
}

func copyProgram(source, target string) error {
	program, err := os.Open(source)
	if err != nil {
		return err
	}
	defer program.Close()
	return writeFile(target, program, 0o755)
}
