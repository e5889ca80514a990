package k3s

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/nodefsm/nodefsm/runner/sim/model/machine"
)

// BundleSize is about how many bytes a release takes once unpacked. Its binary
// takes far fewer.
const BundleSize = 2048

// Binary returns the k3s binary of a version.
func Binary(version string) string { return machine.Executable("k3s", version) }

// BundleDir returns where a version unpacks itself.
func BundleDir(version string) string { return DataDir + "/data/" + digest(version) }

// Unpacked returns an error unless the bundle of a version is whole.
func Unpacked(files machine.Files, version string) error {
	for _, file := range bundle(version) {
		if name := BundleDir(version) + "/bin/" + file.name; files.Text(name) != file.content {
			return fmt.Errorf("exec %s failed: exec format error", name)
		}
	}
	return nil
}

type bundled struct{ name, content string }

func bundle(version string) []bundled {
	return []bundled{
		{"containerd", machine.Executable("containerd", version)},
		{"containerd-shim-runc-v2", machine.Executable("shim", version)},
		{"runc", machine.Executable("runc", version)},
		{"k3s", machine.Executable("k3s-multicall", strings.Repeat(".", BundleSize))},
	}
}

// launch is the k3s binary.
func (f *Fleet) launch(p *machine.Process) {
	args := p.Args
	if name := path.Base(p.Path); name == "ctr" || name == "crictl" || name == "kubectl" {
		args = slices.Concat([]string{name}, args)
	}
	if len(args) == 0 || args[0] == "--version" {
		p.Stdout = fmt.Sprintf("k3s version %s (%s)\ngo version go1.24.9\n", p.Build, digest(p.Build)[:8])
		p.Exit(nil)
		return
	}
	config, err := f.readConfig(p.Machine, flag(args, "--config"))
	if err != nil && args[0] != "check-config" {
		p.Exit(fmt.Errorf("level=fatal msg=%q", err.Error()))
		return
	}
	command := func() {
		switch args[0] {
		case "server":
			for _, arg := range args[1:] {
				key, value, hasValue := strings.Cut(strings.TrimPrefix(arg, "--"), "=")
				if !hasValue {
					value = "true"
				}
				config[key] = []string{value}
			}
			f.serve(p, config)
		case "agent":
			f.runAgent(p, config)
		case "token":
			f.rotateToken(p, args[1:])
		case "etcd-snapshot":
			p.Exit(f.saveSnapshot(p, args[1:]))
		case "ctr":
			p.Exit(ctr(p, args[1:]))
		case "kubectl":
			p.Exit(f.kubectl(p, args[1:]))
		case "check-config":
			p.Exit(errors.New("STATUS: 1 (fail)")) // as on most hosts, though the bundle is unpacked
		default:
			p.Exit(fmt.Errorf("no help topic for %q", args[0]))
		}
	}
	f.slowly(p, func() { unpack(p, command) })
}

// slowly writes a part of the bundle after each UnpackTime, if it has yet to be unpacked.
func (f *Fleet) slowly(p *machine.Process, then func()) {
	if f.UnpackTime == 0 || p.Exists(BundleDir(p.Build)) {
		then()
		return
	}
	var parts []step
	for _, file := range bundle(p.Build) {
		parts = append(parts, step{do: func() error { return p.Write(BundleDir(p.Build)+"-tmp/bin/"+file.name, file.content, 0o755) }})
	}
	parts = append(parts, step{do: func() error { then(); return nil }})
	steps(p, f.UnpackTime, func(err error) { p.Exit(fmt.Errorf(`level=fatal msg="extracting data: %w"`, err)) }, parts...)
}

// unpack extracts the bundle, syncing nothing. If its directory exists, nothing
// is verified and "current" is left as it is.
func unpack(p *machine.Process, then func()) {
	dir := BundleDir(p.Build)
	run := func() {
		if err := Unpacked(p.Files, p.Build); err != nil {
			p.Exit(fmt.Errorf("level=fatal msg=%q", err.Error()))
			return
		}
		then()
	}
	if p.Exists(dir) {
		run()
		return
	}
	steps(p, time.Second, func(err error) { p.Exit(fmt.Errorf(`level=fatal msg="extracting data: %w"`, err)) },
		step{"k3s extracts its bundle", func() error {
			errs := []error{p.RemoveAll(dir + "-tmp"), p.Write(DataDir+"/data/.lock", "", 0o600)}
			for _, file := range bundle(p.Build) {
				errs = append(errs, p.Write(dir+"-tmp/bin/"+file.name, file.content, 0o755))
			}
			return errors.Join(errs...)
		}},
		step{"k3s links data/current", func() error {
			current := path.Dir(BinDir)
			if err := p.Rename(current, DataDir+"/data/previous"); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
			return p.Symlink(dir, current)
		}},
		step{"k3s renames its bundle into place", func() error {
			if p.Exists(dir) {
				return nil // another process held the lock first
			}
			return p.Rename(dir+"-tmp", dir)
		}},
		step{do: func() error { run(); return nil }},
	)
}

// step is one stage of a program. If it has a name, the power may be cut after it.
type step struct {
	name string
	do   func() error
}

// errPending makes a step run again later.
var errPending = errors.New("pending")

// steps runs stages one after another, with a pause before each.
func steps(p *machine.Process, pause time.Duration, fail func(error), list ...step) {
	var next func()
	next = func() {
		switch err := list[0].do(); {
		case errors.Is(err, errPending):
			p.After(retry, next)
		case err != nil:
			fail(err)
		default:
			if list[0].name != "" {
				p.Step(list[0].name)
			}
			if list = list[1:]; len(list) > 0 {
				p.After(pause, next)
			}
		}
	}
	p.After(pause, next)
}

// flag returns the value of --name VALUE or --name=VALUE.
func flag(args []string, name string) string {
	for i, arg := range args {
		if value, ok := strings.CutPrefix(arg, name+"="); ok {
			return value
		} else if arg == name && i+1 < len(args) {
			return args[i+1]
		}
	}
	return ""
}

// kubectl knows only exec, of "test -f FILE", "touch FILE" and "tee FILE".
func (f *Fleet) kubectl(p *machine.Process, args []string) error {
	s, err := f.connect(p.Machine)
	if err != nil {
		return err
	}
	split := slices.Index(args, "--")
	if !slices.Contains(args, "exec") || split < 0 || split == len(args)-1 {
		return errors.New("the model of kubectl only has exec")
	}
	if p.Stdin != nil {
		_, _ = io.Copy(io.Discard, p.Stdin)
	}
	return s.Datastore.exec(args[:split], args[split+1:])
}
