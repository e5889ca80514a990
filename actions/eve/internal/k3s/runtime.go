package k3s

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strings"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
	"github.com/nodefsm/nodefsm/actions/files"
)

const (
	cniDir, optCNIDir = device.VarLib + "/cni/bin", "/opt/cni/bin"
	proxyNote         = "/run/mgmtproxy-containerd-env"
	// suspectAfter is how many starts of containerd must fail for it to be unpacked afresh.
	suspectAfter = 3
)

// Containerd declares the runtime that k3s and pillar share.
func (s *Steps) Containerd() actions.Program {
	// Prepare and Health never overlap.
	var env []string // of the last start
	var vain int     // starts since it last answered
	return actions.Program{
		Name: "containerd",
		Hold: func() string { return s.Breakpoint("containerd") },
		Prepare: func(ctx context.Context) (actions.Command, error) {
			env = s.ProxyEnv()
			command := actions.Command{
				Path: containerdBinary, Args: []string{"--config", "/etc/containerd/config-k3s.toml"},
				Env: env, Log: device.LogDir + "/containerd-user.log",
			}
			vain++
			if err := s.ensureBundle(ctx, vain == suspectAfter+1); err != nil {
				return command, err
			}
			return command, errors.Join(s.linkPrograms(), s.noteBundle(""), files.MakeDir(s.FS, path.Dir(device.ContainerdSocket)))
		},
		Health: func(ctx context.Context) error {
			err := s.Network.Accepts(ctx, device.ContainerdSocket)
			if err == nil {
				vain = 0
			}
			if err == nil && env != nil {
				note := fmt.Sprintf("pid=%d\nstarted=%s\n%s\n", s.Launcher.Daemon("containerd").Process().PID,
					s.Clock.Now().UTC().Format(time.RFC3339), strings.Join(env, "\n"))
				s.tolerate("a note of containerd's proxy", files.Write(s.FS, proxyNote, []byte(note), 0o644))
				env = nil
			}
			return err
		},
	}
}

// DHCP declares the daemon of the CNI plugin.
func (s *Steps) DHCP() actions.Program {
	return actions.Program{
		Name: "dhcp", Grace: time.Second,
		Prepare: func(context.Context) (actions.Command, error) {
			command := actions.Command{Path: optCNIDir + "/dhcp", Args: []string{"daemon"}}
			return command, errors.Join(s.copyCNI(optCNIDir), files.Remove(s.FS, "/run/cni/dhcp.sock"))
		},
	}
}

// linkPrograms puts k3s and its runtime on the PATH, unless the image has its own.
func (s *Steps) linkPrograms() error {
	s.cni.Lock()
	defer s.cni.Unlock()
	errs := []error{files.Link(s.FS, actions.K3sBinary, "/usr/bin/k3s")}
	targets := []string{actions.K3sBundleBin + "/runc", actions.K3sBundleBin + "/containerd-shim-runc-v2"}
	for _, alias := range aliases() {
		targets = append(targets, path.Join(path.Dir(actions.K3sBinary), alias))
	}
	for _, target := range targets {
		if name := path.Join("/usr/bin", path.Base(target)); !files.Present(s.FS, name) {
			errs = append(errs, files.Link(s.FS, target, name))
		}
	}
	return errors.Join(errs...)
}

// KeepCNI implements [actions.NodeChores]. Containerd looks for plugins in the
// bundle, which changes with every release, and k3s wants host-local on its PATH.
func (s *Steps) KeepCNI(context.Context) error {
	copied := errors.Join(s.copyCNI(optCNIDir), s.copyCNI(cniDir))
	s.cni.Lock()
	defer s.cni.Unlock()
	if _, err := s.FS.Stat(actions.K3sBundleBin); err != nil {
		return errors.Join(copied, err)
	}
	if err := errors.Join(copied, s.noteBundle(""),
		files.Link(s.FS, optCNIDir+"/host-local", "/usr/bin/host-local"),
		files.Link(s.FS, cniDir+"/multus", actions.K3sBundleBin+"/multus"),
	); err != nil {
		return err
	}
	return files.Remove(s.FS, actions.MultusRequestFile)
}

// copyCNI copies the programs whose size or time differs from the image's.
func (s *Steps) copyCNI(dir string) error {
	s.cni.Lock()
	defer s.cni.Unlock()
	sources, err := files.List(s.FS, "/usr/libexec/cni")
	errs := []error{err}
	for _, source := range append(sources, "/usr/bin/eve-bridge") {
		errs = append(errs, copyProgram(s.FS, source, path.Join(dir, path.Base(source))))
	}
	return errors.Join(errs...)
}

// copyProgram replaces target in one step, unless it has the size and time of source.
func copyProgram(fsys actions.FS, source, target string) error {
	want, err := fsys.Stat(source)
	if err != nil || !want.Mode().IsRegular() {
		return err
	}
	if have, err := fsys.Stat(target); err == nil && have.Size() == want.Size() && have.ModTime().Equal(want.ModTime()) {
		return nil
	}
	f, err := fsys.Open(source)
	if err != nil {
		return err
	}
	defer f.Close()
	if err := files.WriteFunc(fsys, target, want.Mode()&fs.ModePerm, func(w io.Writer) error {
		_, err := io.Copy(w, f)
		return err
	}); err != nil {
		return err
	}
	return fsys.Chtimes(target, want.ModTime(), want.ModTime())
}
