package sandbox

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

// Bootstrap builds the node around the calling process, which Boot started,
// and replaces it with the node's init. It returns only on failure.
func Bootstrap() error {
	if os.Getpid() != 1 {
		return errors.New("not the first process of a new node")
	}
	var spec Spec
	if err := json.NewDecoder(os.Stdin).Decode(&spec); err != nil {
		return fmt.Errorf("read the node's description: %w", err)
	}
	// The cgroup namespace belongs to one thread, until exec makes it the only one.
	runtime.LockOSThread()
	unix.Umask(0o022)
	if err := enterCgroup(spec.Cgroup); err != nil {
		return err
	}
	if err := raisePorts(spec.Ports); err != nil {
		return err
	}
	if err := unix.Sethostname([]byte(spec.Hostname)); err != nil {
		return fmt.Errorf("set the host name: %w", err)
	}
	if err := buildRoot(spec); err != nil {
		return err
	}
	return fmt.Errorf("run %s: %w", spec.Init, unix.Exec(spec.Init, spec.Args, spec.Env))
}

func enterCgroup(top Cgroup) error {
	if err := unix.Unshare(unix.CLONE_NEWCGROUP); err != nil {
		return fmt.Errorf("create a cgroup namespace: %w", err)
	}
	if err := top.Child(mainCgroup).Add(os.Getpid()); err != nil {
		return err
	}
	return top.Delegate()
}
