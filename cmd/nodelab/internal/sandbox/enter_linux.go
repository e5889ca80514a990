package sandbox

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"

	"golang.org/x/sys/unix"
)

// Start starts a command in the node whose init is pid and whose cgroup is
// top. It calls command from inside the node, so that it can look up programs
// there. For a moment the whole calling process is in the node's cgroup, so
// calls must not overlap.
func Start(pid int, top Cgroup, command func() *exec.Cmd) (*exec.Cmd, error) {
	own, err := OwnCgroup()
	if err != nil {
		return nil, err
	}
	node, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return nil, fmt.Errorf("open the node's init: %w", err)
	}
	defer unix.Close(node)
	if err := top.Child(mainCgroup).Add(os.Getpid()); err != nil {
		return nil, err
	}

	var cmd *exec.Cmd
	started := make(chan error)
	go func() {
		// The thread is never unlocked, and so ends with this goroutine.
		runtime.LockOSThread()
		err := join(node)
		if err == nil {
			cmd = command()
			err = cmd.Start()
		}
		started <- err
	}()
	err = <-started
	return cmd, errors.Join(err, own.Add(os.Getpid()))
}

func join(node int) error {
	// Threads share one root directory, and the kernel changes no shared one.
	if err := unix.Unshare(unix.CLONE_FS); err != nil {
		return os.NewSyscallError("unshare", err)
	}
	unix.Umask(0o022)
	const all = unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWNET | unix.CLONE_NEWUTS | unix.CLONE_NEWIPC | unix.CLONE_NEWCGROUP
	return os.NewSyscallError("setns", unix.Setns(node, all))
}
