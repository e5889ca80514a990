package k3s

import (
	"encoding/json"
	"errors"
	"path"
	"slices"
	"strings"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/internal/containerd"
)

const (
	// cniDir outlasts a reboot, which nothing that the plugins note in it does. None of them
	// syncs, and while its note is torn a pod can be neither stopped nor started again.
	cniDir = "/var/lib/cni"
	// cniCleared says that this boot is past the time for clearing it.
	cniCleared = actions.RunDir + "/cni-cleared"
)

// clearCNIOnce calls clearCNI before the first pod of a boot. Another supervisor may have
// started that, on another runtime.
func (s *Steps) clearCNIOnce() error {
	if done, err := files.Exists(s.FS, cniCleared); done || err != nil {
		return err
	}
	containers, err := s.runtime().HasContainers()
	mounts, mountsErr := s.FS.MountPoints()
	if err = errors.Join(err, mountsErr); err == nil && !containers && !slices.ContainsFunc(mounts, containerd.IsPodNetwork) {
		err = s.clearCNI()
	}
	return errors.Join(err, files.Write(s.FS, cniCleared, nil, 0o644))
}

// clearCNI removes the notes and the leases of all pods. None may be alive. It spares the
// networks of containers that are no pods, and the address that each network gave out last.
func (s *Steps) clearCNI() error {
	results, err := files.List(s.FS, cniDir+"/results")
	networks, networksErr := files.List(s.FS, cniDir+"/networks")
	if err := errors.Join(err, networksErr); err != nil {
		return err
	}
	doomed := slices.DeleteFunc(results, func(name string) bool {
		var result struct{ NetworkName string }
		content, _ := files.Read(s.FS, name, 1<<20) // one that cannot be read is of use to nobody
		if json.Unmarshal(content, &result) != nil || result.NetworkName == "" || strings.Contains(string(content), `"K8S_POD_NAME"`) {
			return false
		}
		networks = slices.DeleteFunc(networks, func(dir string) bool { return path.Base(dir) == result.NetworkName })
		return true
	})
	for _, dir := range append(networks, cniDir+"/flannel", cniDir+"/multus") {
		names, listErr := files.List(s.FS, dir)
		err = errors.Join(err, listErr)
		doomed = append(doomed, slices.DeleteFunc(names, func(name string) bool {
			return path.Base(name) == "lock" || strings.HasPrefix(path.Base(name), "last_reserved_ip")
		})...)
	}
	for _, name := range doomed { // with no sync, since the next boot clears them too
		err = errors.Join(err, files.Drop(s.FS, name))
	}
	return err
}
