package sandbox

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// need is something that a host can lack.
type need struct {
	what, remedy string
	probe        func() error
}

// CheckHost names all that this host lacks for a node, each with its remedy. It leaves nothing behind.
func CheckHost() error {
	const privileged = "run it on the host itself, or in a privileged container"
	needs := []need{
		{"Linux 5.8 or later", "boot a newer kernel", recentKernel},
		{"the right to make namespaces", privileged, isolated(func() error { return nil })},
		{"loop devices", `run "modprobe loop"; a container also needs the host's /dev`, func() error { return unix.Access("/dev/loop-control", unix.W_OK) }},
		{"cgroups that it may write, with the controllers cpu, cpuset, memory and pids", `boot with "cgroup_enable=memory cgroup_enable=cpuset", and ` + privileged, usableCgroups},
	}
	for _, name := range []string{"overlay", "ext4"} {
		needs = append(needs, need{"the file system " + name, `run "modprobe ` + name + `"`, func() error { return knowsFileSystem(name) }})
	}
	probe := netlink.LinkAttrs{Name: "probe"}
	for _, link := range []netlink.Link{&netlink.Bridge{LinkAttrs: probe}, &netlink.Veth{LinkAttrs: probe, PeerName: "peer"}, &netlink.Vxlan{LinkAttrs: probe, VxlanId: 1}} {
		needs = append(needs, need{"links of the kind " + link.Type(), `run "modprobe ` + link.Type() + `"`, isolated(func() error { return netlink.LinkAdd(link) })})
	}
	return check(needs)
}

func check(needs []need) (lacks error) {
	for _, n := range needs {
		if err := n.probe(); err != nil {
			lacks = errors.Join(lacks, fmt.Errorf("the lab needs %s (%w): %s", n.what, err, n.remedy))
			if errors.Is(err, unix.EPERM) {
				break // every later probe would say the same
			}
		}
	}
	return lacks
}

func recentKernel() error {
	var name unix.Utsname
	if err := unix.Uname(&name); err != nil {
		return err
	}
	var major, minor int
	release := unix.ByteSliceToString(name.Release[:])
	if _, err := fmt.Sscanf(release, "%d.%d", &major, &minor); err != nil || slices.Compare([]int{major, minor}, []int{5, 8}) < 0 {
		return fmt.Errorf("this is %s", release)
	}
	return nil
}

// isolated runs a probe in a network namespace that ends with it.
func isolated(probe func() error) func() error {
	return func() error {
		result := make(chan error)
		go func() {
			runtime.LockOSThread() // for good, so that the thread ends too
			err := unix.Unshare(unix.CLONE_NEWNET)
			if err == nil {
				err = probe()
			}
			result <- err
		}()
		return <-result
	}
}

func knowsFileSystem(name string) error {
	fd, err := unix.Fsopen(name, unix.FSOPEN_CLOEXEC)
	if err != nil {
		return err
	}
	return unix.Close(fd)
}

func usableCgroups() error {
	own, err := OwnCgroup()
	if err != nil {
		return err
	}
	return own.usable()
}

func (c Cgroup) usable() error {
	var have []string
	for _, h := range c {
		if err := unix.Access(h.Dir, unix.W_OK); err != nil {
			return fmt.Errorf("%s: %w", h.Dir, err)
		}
		unified, _ := os.ReadFile(filepath.Join(h.Mount, "cgroup.controllers")) // version 1 has none
		have = slices.Concat(have, strings.Split(h.Controllers, ","), strings.Fields(string(unified)))
	}
	for _, name := range kubeletsControllers() {
		if !slices.Contains(have, name) {
			return fmt.Errorf("there is no %s", name)
		}
	}
	return nil
}
