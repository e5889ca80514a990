package containerd

import (
	"context"
	"encoding/json"
	"errors"
	"path"
	"slices"
	"strings"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
)

const (
	// tasksDir, in the state, has a directory for each namespace, and in that one for each container.
	tasksDir = "io.containerd.runtime.v2.task"
	// runcRoot is where a shim has runc keep the containers of each namespace.
	runcRoot = "/run/containerd/runc"
)

// tasks returns the directory of each container that has been started and not yet cleared away.
func (r Runtime) tasks() (tasks []string, err error) {
	namespaces, err := files.List(r.Host.FS, path.Join(r.State, tasksDir))
	for _, dir := range namespaces {
		more, listErr := files.List(r.Host.FS, dir)
		tasks, err = append(tasks, more...), errors.Join(err, listErr)
	}
	return tasks, err
}

// HasContainers reports whether any may be alive. They outlive containerd.
func (r Runtime) HasContainers() (bool, error) {
	tasks, err := r.tasks()
	return len(tasks) > 0, err
}

// EndContainers kills those of a containerd that is stopped, with their shims, and takes
// away their mounts, their network namespaces and the state. It reads nothing of the store.
func (r Runtime) EndContainers(ctx context.Context, runc string) error {
	tasks, err := r.tasks()
	if err != nil {
		return err
	}
	var networks []string
	for _, task := range tasks {
		// runc kills the whole control group, and takes a container that is gone for deleted.
		if err := r.run(ctx, runc, "--root", path.Join(runcRoot, path.Base(path.Dir(task))), "delete", "--force", path.Base(task)); err != nil {
			return err
		}
		networks = append(networks, r.networkOf(task))
	}
	for _, pid := range r.shims() {
		if err := r.run(ctx, "/bin/sh", "-c", `kill -KILL "$0"`, pid); err != nil && slices.Contains(r.shims(), pid) {
			return err
		}
	}
	if err := r.unmount(ctx, networks); err != nil {
		return err
	}
	return files.Empty(r.Host.FS, r.State)
}

// networkOf returns the name of the network namespace that containerd has made for a sandbox, or "".
func (r Runtime) networkOf(task string) string {
	var spec struct {
		Linux struct{ Namespaces []struct{ Type, Path string } }
	}
	content, _ := files.Read(r.Host.FS, path.Join(task, "config.json"), 4<<20)
	_ = json.Unmarshal(content, &spec) // without it, the namespace stays until the next boot
	for _, ns := range spec.Linux.Namespaces {
		if ns.Type == "network" && IsPodNetwork(ns.Path) {
			return path.Base(ns.Path)
		}
	}
	return ""
}

// IsPodNetwork reports whether a mount point holds the network namespace of a pod.
func IsPodNetwork(mount string) bool {
	return path.Base(path.Dir(mount)) == "netns" && strings.HasPrefix(path.Base(mount), "cni-")
}

// shims returns the process IDs of those that were started for this containerd's socket.
func (r Runtime) shims() (pids []string) {
	processes, _ := files.List(r.Host.FS, "/proc") // a shim that is missed has nothing left to do
	for _, dir := range processes {
		line, _ := files.Read(r.Host.FS, dir+"/cmdline", 4096)
		program, args, _ := strings.Cut(string(line), "\x00")
		if strings.HasPrefix(path.Base(program), "containerd-shim") && strings.Contains(args, "-address\x00"+r.Socket+"\x00") {
			pids = append(pids, path.Base(dir))
		}
	}
	return pids
}

// unmount detaches the named networks, and what containerd has mounted in its own directories.
func (r Runtime) unmount(ctx context.Context, networks []string) error {
	mounts, err := r.Host.FS.MountPoints()
	if err != nil {
		return err
	}
	slices.Sort(mounts)
	for _, mount := range slices.Backward(mounts) {
		own := strings.HasPrefix(mount, r.State+"/") || strings.HasPrefix(mount, r.Root+"/tmpmounts/")
		if own || IsPodNetwork(mount) && slices.Contains(networks, path.Base(mount)) {
			if err := r.run(ctx, "umount", "-l", mount); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r Runtime) run(ctx context.Context, program string, args ...string) error {
	_, err := r.Host.Launcher.Run(ctx, actions.Command{Path: program, Args: args})
	return err
}
