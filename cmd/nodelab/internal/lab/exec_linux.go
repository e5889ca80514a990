package lab

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"syscall"

	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/sandbox"
)

// notFound is the status a shell gives a command that does not exist.
const notFound = 127

// Exec runs a command in a node with this process's input, output and signals,
// and returns its status as a shell would. It takes the process over: nothing
// else should run meanwhile.
func (l Lab) Exec(name string, argv []string) (status int, err error) {
	r, err := l.load()
	if err != nil {
		return 1, err
	}
	found, err := l.call(request{Verb: verbFind, Node: name})
	if err != nil {
		return 1, err
	}
	const path = nodePath + ":" + execPathDir + ":/usr/local/bin"
	if err := os.Setenv("PATH", path); err != nil {
		return 1, err
	}
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	defer signal.Stop(signals)

	cmd, err := sandbox.Start(found.PID, r.Cgroup.Child(name), func() *exec.Cmd {
		cmd := exec.Command(argv[0], argv[1:]...)
		cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
		cmd.Env = append(nodeEnv(), "PATH="+path, "KUBECONFIG="+r.Profile.kind().kubeconfig, "TERM="+os.Getenv("TERM"))
		return cmd
	})
	if cmd != nil && (errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist)) {
		return notFound, fmt.Errorf("%s: %w", name, err)
	} else if err != nil {
		return 1, fmt.Errorf("%s: %w", name, err)
	}
	go func() {
		for sig := range signals {
			_ = cmd.Process.Signal(sig) // it may have ended
		}
	}()
	if err := cmd.Wait(); cmd.ProcessState == nil {
		return 1, err
	}
	return exitCode(cmd.ProcessState.Sys().(syscall.WaitStatus)), nil
}
