package sandbox

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// rootDir is where the node's root is assembled, inside Spec.Scratch. The
// steps below run there, and name the node's files by relative paths.
const rootDir = "root"

func buildRoot(spec Spec) error {
	for _, step := range []func(Spec) error{mountOverlay, mountStorage, mountDev, mountProc, mountSys, mountBinds, pivot} {
		if err := step(spec); err != nil {
			return err
		}
	}
	return nil
}

// mountOverlay shows the host's root under a layer of RAM, which takes every
// write and is forgotten at power-off.
func mountOverlay(spec Spec) error {
	if err := mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return err
	}
	if err := mount("tmpfs", spec.Scratch, "tmpfs", 0, "mode=755"); err != nil {
		return err
	}
	if err := os.Chdir(spec.Scratch); err != nil {
		return err
	}
	if err := mkdirs(rootDir, "work", "upper"); err != nil {
		return err
	}
	// These start empty. Being real directories of the upper layer, they also
	// hide any link of the host's that would lead a later step out of the node.
	for _, dir := range []string{"dev", "opt", "persist", "proc", "run", "sys", "tmp", "var/lib", "var/log"} {
		dir = filepath.Join("upper", dir)
		if err := mkdirs(dir); err != nil {
			return err
		}
		if err := unix.Setxattr(dir, "trusted.overlay.opaque", []byte("y"), 0); err != nil {
			return fmt.Errorf("make %s opaque: %w", dir, err)
		}
	}
	if err := mount("overlay", rootDir, "overlay", 0, "lowerdir=/,upperdir=upper,workdir=work"); err != nil {
		return err
	}
	return os.Chdir(rootDir)
}

func mountStorage(spec Spec) error {
	return errors.Join(
		spec.Disk.mount("persist"),
		mount("tmpfs", "run", "tmpfs", 0, "mode=755"),
		mount("tmpfs", "tmp", "tmpfs", 0, "mode=1777"),
	)
}

// mountDev gives the node no block device, and a kernel log that goes nowhere.
func mountDev(Spec) error {
	if err := mount("tmpfs", "dev", "tmpfs", 0, "mode=755"); err != nil {
		return err
	}
	errs := []error{mkdirs("dev/net", "dev/pts", "dev/shm")}
	for name, number := range map[string][2]uint32{
		"null": {1, 3}, "kmsg": {1, 3}, "zero": {1, 5}, "full": {1, 7},
		"random": {1, 8}, "urandom": {1, 9}, "tty": {5, 0}, "net/tun": {10, 200},
	} {
		device := int(unix.Mkdev(number[0], number[1]))
		errs = append(errs, os.NewSyscallError("mknod "+name, unix.Mknod("dev/"+name, unix.S_IFCHR, device)), os.Chmod("dev/"+name, 0o666))
	}
	for name, target := range map[string]string{
		"ptmx": "pts/ptmx", "fd": "/proc/self/fd", "stdin": "fd/0", "stdout": "fd/1", "stderr": "fd/2",
	} {
		errs = append(errs, os.Symlink(target, "dev/"+name))
	}
	return errors.Join(append(errs,
		mount("devpts", "dev/pts", "devpts", 0, "newinstance,ptmxmode=0666,mode=0620,gid=5"),
		mount("tmpfs", "dev/shm", "tmpfs", 0, "mode=1777"),
	)...)
}

// mountProc leaves only the network's sysctls writable: the rest are the
// host's. Those that kubelet insists on show the values it wants.
func mountProc(spec Spec) error {
	if err := mount("proc", "proc", "proc", 0, ""); err != nil {
		return err
	}
	errs := []error{
		mount("proc/sys/net", "proc/sys/net", "", unix.MS_BIND, ""),
		mount("proc/sys", "proc/sys", "", unix.MS_BIND|unix.MS_REC, ""),
		remountReadOnly("proc/sys"),
	}
	for name, value := range map[string]string{
		"sysrq-trigger":                 "",
		"sys/vm/overcommit_memory":      "1",
		"sys/vm/panic_on_oom":           "0",
		"sys/kernel/panic":              "10",
		"sys/kernel/panic_on_oops":      "1",
		"sys/kernel/keys/root_maxkeys":  "1000000",
		"sys/kernel/keys/root_maxbytes": "25000000",
		"sys/kernel/random/boot_id":     spec.BootID,
	} {
		if _, err := os.Stat("proc/" + name); err != nil {
			continue // this kernel was built without it
		}
		mask := filepath.Join("..", filepath.Base(name))
		errs = append(errs, os.WriteFile(mask, []byte(value+"\n"), 0o644), mount(mask, "proc/"+name, "", unix.MS_BIND, ""))
	}
	return errors.Join(errs...)
}

// mountSys mounts the cgroup hierarchies afresh, so that each has the node's
// own cgroup as its root.
func mountSys(spec Spec) error {
	const cgroups = "." + cgroupRoot
	if err := errors.Join(mount("sysfs", "sys", "sysfs", 0, ""), remountReadOnly("sys")); err != nil {
		return err
	}
	if spec.Cgroup.unified() {
		return mount("cgroup2", cgroups, "cgroup2", 0, "")
	}
	if err := mount("tmpfs", cgroups, "tmpfs", 0, "mode=755"); err != nil {
		return err
	}
	var errs []error
	for _, h := range spec.Cgroup {
		name := filepath.Base(h.Mount)
		kind, options := "cgroup", h.Controllers
		if options == "" {
			kind = "cgroup2"
		} else if strings.HasPrefix(options, "name=") {
			options = "none," + options
		}
		errs = append(errs, mkdirs(filepath.Join(cgroups, name)), mount(kind, filepath.Join(cgroups, name), kind, 0, options))
		for alias := range strings.SplitSeq(name, ",") {
			if alias != name {
				errs = append(errs, os.Symlink(name, filepath.Join(cgroups, alias)))
			}
		}
	}
	return errors.Join(errs...)
}

func mountBinds(spec Spec) error {
	for _, path := range slices.Sorted(maps.Keys(spec.Binds)) {
		source, target := spec.Binds[path], "."+path
		info, err := os.Stat(source)
		switch {
		case err != nil:
		case info.IsDir():
			err = mkdirs(target)
		default:
			err = errors.Join(mkdirs(filepath.Dir(target)), os.WriteFile(target, nil, 0o644))
		}
		if err != nil {
			return err
		}
		if err := errors.Join(mount(source, target, "", unix.MS_BIND, ""), remountReadOnly(target)); err != nil {
			return err
		}
	}
	return nil
}

func pivot(Spec) error {
	if err := unix.PivotRoot(".", "."); err != nil {
		return fmt.Errorf("pivot_root: %w", err)
	}
	if err := unix.Unmount(".", unix.MNT_DETACH); err != nil {
		return fmt.Errorf("detach the host's root: %w", err)
	}
	return errors.Join(os.Chdir("/"), mount("", "/", "", unix.MS_REC|unix.MS_SHARED, ""))
}

func mount(source, target, kind string, flags uintptr, options string) error {
	if err := unix.Mount(source, target, kind, flags, options); err != nil {
		return fmt.Errorf("mount %s on %s: %w", source, target, err)
	}
	return nil
}

func remountReadOnly(target string) error {
	return mount("read-only", target, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY, "")
}

func mkdirs(dirs ...string) error {
	for _, dir := range dirs {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
	}
	return nil
}
