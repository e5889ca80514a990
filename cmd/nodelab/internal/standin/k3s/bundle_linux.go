package k3s

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
)

func cniPlugins() []string { return []string{"bridge", "host-local", "loopback", "portmap"} }

func (r Release) binDir() string { return filepath.Join(bundlesDir, r.hash(), "bin") }

// unpack makes the release's bundle, of links into ToolsDir, and returns its
// bin directory. If the bundle is there it verifies nothing and leaves
// "current" alone.
func unpack(release Release) (string, error) {
	bin := release.binDir()
	dir := filepath.Dir(bin)
	if exists(dir) {
		return bin, nil
	}
	if err := os.MkdirAll(bundlesDir, 0o755); err != nil {
		return "", err
	}
	lock, err := os.OpenFile(bundlesDir+"/.lock", os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return "", err
	}
	defer lock.Close()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil || exists(dir) {
		return bin, err
	}
	logf("info", "Preparing data dir %s", dir)
	if err := extract(release, dir+"-tmp"); err != nil {
		return "", err
	}
	if err := ignoreMissing(os.Rename(bundlesDir+"/current", bundlesDir+"/previous")); err != nil {
		return "", err
	}
	if err := os.Symlink(dir, bundlesDir+"/current"); err != nil {
		return "", err
	}
	errs := []error{os.Rename(dir+"-tmp", dir)}
	for _, plugin := range cniPlugins() {
		errs = append(errs, symlink(filepath.Join(bin, plugin), filepath.Join(bundlesDir, "cni", plugin)))
	}
	return bin, errors.Join(errs...)
}

func extract(release Release, dir string) error {
	if err := os.RemoveAll(dir); err != nil {
		return err
	}
	links := map[string]string{"k3s-server": "nodelab", "containerd": "nodelab", "flannel": "nodelab"}
	for _, name := range []string{"containerd-shim-runc-v2", "runc", "ctr", "kubectl", "busybox"} {
		links[name] = name
	}
	for _, plugin := range cniPlugins() {
		links[plugin] = "cni/" + plugin
	}
	var errs []error
	for name, tool := range links {
		errs = append(errs, symlink(filepath.Join(ToolsDir, tool), filepath.Join(dir, "bin", name)))
	}
	// The one file with content, for which a full disk has no room.
	return errors.Join(append(errs, os.WriteFile(dir+"/bin/k3s", release.Binary(), 0o755))...)
}
