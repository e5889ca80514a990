package server

import (
	"context"
	"errors"
	"path"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/k3s"
)

// linkPrograms puts k3s and its runtime on the PATH, unless the image has its own.
func (s *Steps) linkPrograms() error {
	s.cni.Lock()
	defer s.cni.Unlock()
	errs := []error{files.Link(s.FS, actions.EVEK3sBinary, "/usr/bin/k3s")}
	targets := []string{actions.K3sBundleBin + "/runc", actions.K3sBundleBin + "/containerd-shim-runc-v2"}
	for _, alias := range k3s.Aliases() {
		targets = append(targets, path.Join(path.Dir(actions.EVEK3sBinary), alias))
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
	copied := errors.Join(s.copyCNI(device.OptCNIDir), s.copyCNI(device.CNIDir))
	s.cni.Lock()
	defer s.cni.Unlock()
	if _, err := s.FS.Stat(actions.K3sBundleBin); err != nil {
		return errors.Join(copied, err)
	}
	if err := errors.Join(copied, s.K3s.PinBundle(),
		files.Link(s.FS, device.OptCNIDir+"/host-local", "/usr/bin/host-local"),
		files.Link(s.FS, device.CNIDir+"/multus", actions.K3sBundleBin+"/multus"),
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
		errs = append(errs, s.MirrorProgram(source, path.Join(dir, path.Base(source))))
	}
	return errors.Join(errs...)
}
