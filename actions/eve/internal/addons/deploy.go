package addons

import (
	"context"
	"errors"
	"path"

	"github.com/spf13/afero"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/k3s"
	"github.com/nodefsm/nodefsm/actions/kube"
)

// The manifests that k3s applies by itself, once they are in its directory.
const (
	storageClassesFile   = "/etc/k3s-manifests/storage-classes.yaml"
	longhornSettingsFile = "/etc/longhorn-cfg.yaml"
	nvidiaFile           = "/etc/k3s-manifests/nvidia-device-plugin-18.0.yml"
	sriovFile            = "/etc/k3s-manifests/sriov-device-plugin.yaml"
)

const (
	nvidiaDir    = "/opt/vendor/nvidia"
	sriovProgram = "/usr/bin/sriov"
)

func (s *Steps) nvidia() addOn {
	return addOn{AddOn: actions.AddOn{
		Name: "nvidia", Loss: "The NVIDIA plugin is not installed yet, so applications have no GPU.",
		Wanted: func(host actions.Host) bool {
			return files.Present(host.FS, nvidiaDir) && files.Present(host.FS, nvidiaFile)
		},
		Apply:   func(context.Context, actions.Host) error { return s.deploy(nvidiaFile) },
		Missing: unless(func() bool { return files.Present(s.d.FS, deployed(nvidiaFile)) }, "the NVIDIA plugin"),
	}, footprint: footprint{manifests: shippedAs(nil, nvidiaFile)}}
}

func deployed(source string) string { return path.Join(k3s.ManifestsDir, path.Base(source)) }

// deploy hands k3s a manifest, if the image holds it.
func (s *Steps) deploy(source string) error {
	if !files.Present(s.d.FS, source) {
		return nil
	}
	return files.Mirror(s.d.FS, source, deployed(source), kube.ManifestLimit, 0o644)
}

// deployStorageClasses leaves another release's copy to [Steps.keepStorageClasses].
func (s *Steps) deployStorageClasses() error {
	if files.Present(s.d.FS, deployed(storageClassesFile)) {
		return nil
	}
	return s.deploy(storageClassesFile)
}

// KeepStorageManifests keeps EVE's storage classes and Longhorn settings where
// the cluster's type wants them, and takes them away where it does not.
func (s *Steps) KeepStorageManifests(ctx context.Context) error {
	clusterType, err := s.clusterType()
	if err != nil || !s.d.Settings.AddOns.Longhorn {
		return err
	}
	switch clusterType {
	case actions.ReplicatedCluster:
		return errors.Join(s.keepStorageClasses(ctx), s.deploy(longhornSettingsFile))
	case actions.BaseCluster:
		return s.dropStorageManifests(ctx)
	case actions.UnspecifiedCluster:
		// A controller that sends no type registers only the clusters that it manages from outside.
		registered, err := s.d.Registered(ctx)
		if err != nil {
			return err
		} else if registered {
			return s.dropStorageManifests(ctx)
		}
		return s.keepStorageClasses(ctx)
	}
	return nil
}

func (s *Steps) dropStorageManifests(ctx context.Context) error {
	if err := files.Remove(s.d.FS, deployed(storageClassesFile), deployed(longhornSettingsFile)); err != nil {
		return err
	}
	classes, err := s.read(storageClassesFile)
	if files.IgnoreMissing(err) != nil {
		return err
	}
	for _, ref := range append([]actions.Ref{device.AddonRef("storage-classes")}, classes.Refs()...) {
		exists, err := kube.Exists(ctx, s.d.Kubernetes, ref)
		if exists {
			err = kube.Delete(ctx, s.d.Kubernetes, ref)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// KeepSRIOV installs the SR-IOV plugins on a node that has such a device.
func (s *Steps) KeepSRIOV(context.Context) error {
	if s.sriovDone.Load() || !files.Present(s.d.FS, sriovProgram) {
		return nil
	}
	if devices, err := afero.Glob(s.d.FS, "/sys/bus/pci/devices/*/sriov_numvfs"); len(devices) == 0 {
		return err
	}
	err := errors.Join(
		s.d.MirrorProgram(sriovProgram, device.CNIDir+"/sriov"),
		s.d.MirrorProgram(sriovProgram, device.OptCNIDir+"/sriov"),
		s.deploy(sriovFile),
	)
	s.sriovDone.Store(err == nil)
	return err
}

// KeepRegistration hands k3s the manifest that registers a cluster with its
// manager. In a base cluster that waits until the add-ons are gone.
func (s *Steps) KeepRegistration(context.Context) error {
	if !s.d.Memory().Stage.Clustered() || !files.Present(s.d.FS, actions.RegistrationFile) {
		return nil
	}
	clusterType, err := s.clusterType()
	if err != nil || clusterType == actions.BaseCluster && !s.d.InBaseMode() {
		return err
	}
	return files.Mirror(s.d.FS, actions.RegistrationFile, device.RegistrationCopy, kube.ManifestLimit, 0o600)
}
