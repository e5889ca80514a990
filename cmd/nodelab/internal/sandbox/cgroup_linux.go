package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

const cgroupRoot = "/sys/fs/cgroup"

// Hierarchy is one cgroup's directory in one mounted hierarchy.
type Hierarchy struct {
	// Controllers is as in /proc/self/cgroup: "cpu,cpuacct", "name=systemd",
	// or empty for version 2.
	Controllers string
	Mount       string
	Dir         string
}

// Cgroup is one group of processes, in every hierarchy the host has mounted.
type Cgroup []Hierarchy

// OwnCgroup returns the calling process's cgroup.
func OwnCgroup() (Cgroup, error) {
	membership, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return nil, err
	}
	mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(cgroupRoot))
	if err != nil {
		return nil, fmt.Errorf("list cgroup mounts: %w", err)
	}
	own := locate(string(membership), mounts)
	if len(own) == 0 {
		return nil, fmt.Errorf("no cgroup hierarchy is mounted at %s", cgroupRoot)
	}
	return own, nil
}

// locate finds each line of /proc/self/cgroup among the mounts, leaving out
// hierarchies that are not mounted.
func locate(membership string, mounts []*mountinfo.Info) Cgroup {
	var group Cgroup
	for line := range strings.Lines(membership) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if len(fields) != 3 {
			continue
		}
		for _, m := range mounts {
			rel, err := filepath.Rel(m.Root, fields[2])
			if err == nil && filepath.IsLocal(rel) && serves(m, fields[1]) {
				group = append(group, Hierarchy{fields[1], m.Mountpoint, filepath.Join(m.Mountpoint, rel)})
				break
			}
		}
	}
	return group
}

func serves(m *mountinfo.Info, controllers string) bool {
	if controllers == "" {
		return m.FSType == "cgroup2"
	}
	first, _, _ := strings.Cut(controllers, ",")
	return m.FSType == "cgroup" && slices.Contains(strings.Split(m.VFSOptions, ","), first)
}

// unified reports whether the host uses version 2 alone.
func (c Cgroup) unified() bool { return len(c) == 1 && c[0].Controllers == "" }

// Nest returns the cgroup to create a lab in, given the caller's own.
//
// Under version 1 that is c itself, so that its limits bind the lab. Version 2
// lets no cgroup both hold processes and hand controllers down, so there it is
// the nearest ancestor that hands down all that kubelet needs, or else the
// root, which is then told to.
func (c Cgroup) Nest() (Cgroup, error) {
	if !c.unified() {
		return c, nil
	}
	needed := kubeletsControllers()
	for h := c[0]; ; h.Dir = filepath.Dir(h.Dir) {
		enabled, err := readFields(filepath.Join(h.Dir, "cgroup.subtree_control"))
		if err != nil {
			return nil, err
		}
		if !slices.ContainsFunc(needed, func(name string) bool { return !slices.Contains(enabled, name) }) {
			return Cgroup{h}, nil
		}
		if h.Dir == h.Mount {
			return Cgroup{h}, enable(h.Dir, needed)
		}
	}
}

func kubeletsControllers() []string { return []string{"cpu", "cpuset", "memory", "pids"} }

// Child names a cgroup below c without creating it.
func (c Cgroup) Child(name string) Cgroup {
	child := slices.Clone(c)
	for i := range child {
		child[i].Dir = filepath.Join(child[i].Dir, name)
	}
	return child
}

// Create makes the cgroup, whose parent must exist.
func (c Cgroup) Create() error {
	for _, h := range c {
		if err := os.Mkdir(h.Dir, 0o755); err != nil {
			return err
		}
		if !slices.Contains(strings.Split(h.Controllers, ","), "cpuset") {
			continue
		}
		// A version 1 cpuset starts empty, and an empty one admits no process.
		for _, name := range []string{"cpuset.cpus", "cpuset.mems"} {
			value, err := os.ReadFile(filepath.Join(filepath.Dir(h.Dir), name))
			if err != nil {
				return err
			}
			if err := os.WriteFile(filepath.Join(h.Dir, name), value, 0); err != nil {
				return err
			}
		}
	}
	return nil
}

// Delegate hands all of c's controllers to its children. From then on c itself
// can hold no process.
func (c Cgroup) Delegate() error {
	if !c.unified() {
		return nil
	}
	available, err := readFields(filepath.Join(c[0].Dir, "cgroup.controllers"))
	if err != nil {
		return err
	}
	return enable(c[0].Dir, available)
}

func enable(dir string, controllers []string) error {
	return os.WriteFile(filepath.Join(dir, "cgroup.subtree_control"), []byte("+"+strings.Join(controllers, " +")), 0)
}

// Add moves a process, with all its threads, into the cgroup.
func (c Cgroup) Add(pid int) error {
	for _, h := range c {
		if err := os.WriteFile(filepath.Join(h.Dir, "cgroup.procs"), []byte(strconv.Itoa(pid)), 0); err != nil {
			return err
		}
	}
	return nil
}

// Destroy kills every process in and below the cgroup and removes it. A cgroup
// that does not exist is not an error.
func (c Cgroup) Destroy(ctx context.Context) error {
	return retry(ctx, func() error {
		var errs []error
		for _, h := range c {
			errs = append(errs, destroy(h.Dir))
		}
		return errors.Join(errs...)
	})
}

func destroy(dir string) error {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	errs := []error{err}
	// A frozen version 1 process cannot die. Other hierarchies lack the file.
	_ = os.WriteFile(filepath.Join(dir, "freezer.state"), []byte("THAWED"), 0)
	pids, _ := readFields(filepath.Join(dir, "cgroup.procs"))
	for _, field := range pids {
		if pid, err := strconv.Atoi(field); err == nil && pid > 1 {
			_ = unix.Kill(pid, unix.SIGKILL) // the removal below fails if it survives
		}
	}
	for _, entry := range entries {
		if entry.IsDir() {
			errs = append(errs, destroy(filepath.Join(dir, entry.Name())))
		}
	}
	return errors.Join(append(errs, os.Remove(dir))...)
}

func readFields(path string) ([]string, error) {
	data, err := os.ReadFile(path)
	return strings.Fields(string(data)), err
}
