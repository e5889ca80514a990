package lab

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"syscall"

	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/sandbox"
	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/standin"
)

// Paths in a node.
const (
	selfInNode = standin.ToolsDir + "/nodelab"
	overlayDir = "/opt/lab/overlay"
	// execPathDir is at the end of PATH for `nodelab exec` only.
	execPathDir = "/opt/lab/path"
	configFile  = "/opt/lab/node.json"
	// failureFile says how the entrypoint ended, if it failed.
	failureFile = "/run/lab/entrypoint-failed"
)

const (
	configVariable = "NODELAB_NODE"
	nodePath       = "/usr/sbin:/usr/bin:/sbin:/bin"
)

// nodeConfig is what the supervisor tells a node about itself.
type nodeConfig struct {
	Node             node
	Profile          Profile
	Entrypoint       string
	K3sVersion       string
	Confined         bool
	Systemd          bool
	Nodes            int
	Authority        string
	HostPIDNamespace string
}

func nodeEnv() []string {
	return []string{"PATH=" + nodePath, "HOME=/root", "GCE_METADATA_HOST=" + gateway().Addr().String()}
}

// runInit is PID 1 of a node. As on EVE, it does not restart the entrypoint.
func runInit() error {
	if os.Getpid() != 1 || os.Getenv(configVariable) == "" {
		return errors.New("only the supervisor starts init")
	}
	log.SetPrefix("init: ")
	signals := make(chan os.Signal, 1)
	// No signal from inside the node may end it.
	signal.Notify(signals, syscall.SIGCHLD, syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP)
	report := sandbox.Reporter()
	entrypoint, err := startNode(report)
	report(err)
	if err != nil {
		return err
	}
	go func() {
		for range signals {
			reapAll(entrypoint)
		}
	}()
	_, err = io.Copy(io.Discard, os.Stdin)
	return errors.Join(errors.New("the supervisor is gone"), err)
}

// startNode does not return if systemd takes over, and calls report first.
func startNode(report func(error)) (entrypoint int, err error) {
	var config nodeConfig
	if err := json.Unmarshal([]byte(os.Getenv(configVariable)), &config); err != nil {
		return 0, err
	}
	if err := furnish(config); err != nil {
		return 0, err
	}
	if config.Systemd {
		return 0, becomeSystemd(config, report)
	}
	kind := config.Profile.kind()
	if kind.start != nil {
		if err := kind.start(config); err != nil {
			return 0, err
		}
	}
	log.Printf("%s is up", config.Node.Name)
	if config.Entrypoint != "" {
		return spawn("/bin/sh", "sh", "-c", config.Entrypoint)
	}
	return spawn("/usr/bin/noderunner", append([]string{"noderunner", "run"}, kind.runFlags...)...)
}

// startEVE starts what surrounds the kube container.
func startEVE(config nodeConfig) error {
	kube, err := makeCPUSets()
	if err != nil {
		return fmt.Errorf("make EVE's cpusets: %w", err)
	}
	if _, err := spawn(selfInNode, agentName); err != nil || !config.Confined {
		return err
	}
	if kube == nil {
		return errors.New("a confined node needs the cpuset controller of cgroup version 1")
	}
	return kube.Add(os.Getpid()) // for the entrypoint to inherit
}

func spawn(path string, argv ...string) (pid int, err error) { return spawnWith(nil, path, argv...) }

func spawnWith(input io.Reader, path string, argv ...string) (pid int, err error) {
	cmd := &exec.Cmd{Path: path, Args: argv, Env: nodeEnv(), Stdin: input, Stdout: os.Stdout, Stderr: os.Stderr, SysProcAttr: &syscall.SysProcAttr{Setsid: true}}
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	return cmd.Process.Pid, nil
}

func reapAll(entrypoint int) {
	for {
		var status syscall.WaitStatus
		pid, _ := syscall.Wait4(-1, &status, syscall.WNOHANG, nil)
		if pid <= 0 {
			return
		}
		if pid != entrypoint {
			continue
		}
		outcome := fmt.Sprintf("the entrypoint exited with status %d", exitCode(status))
		log.Print(outcome)
		if exitCode(status) != 0 {
			_ = os.WriteFile(failureFile, []byte(outcome), 0o644) // the console has it too
		}
	}
}

// exitCode is the status a shell would report.
func exitCode(status syscall.WaitStatus) int {
	if status.Signaled() {
		return 128 + int(status.Signal())
	}
	return status.ExitStatus()
}
