package lab

import (
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/pillar"
	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/sandbox"
	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/standin"
)

// The names, as argv[0], of the lab's own processes.
const (
	supervisorName = "nodelab-supervisor"
	initName       = "nodelab-init"
	agentName      = "nodelab-pillar"
	lifelineName   = "nodelab-lifeline"
)

const (
	pidNamespace = "/proc/self/ns/pid"
	// callLog lists, in a node, the calls of the programs below in this boot.
	callLog = "/run/lab/calls.log"
)

// program is a stand-in for one of EVE's own programs.
type program func(config nodeConfig, args []string) error

// programs returns the stand-ins by their paths in a node.
func programs() map[string]program {
	// A node shares the host's kernel, and has no block device to attach.
	onlyLogged := func(nodeConfig, []string) error { return nil }
	return map[string]program{
		"/usr/sbin/modprobe":            onlyLogged,
		"/usr/sbin/iscsid":              onlyLogged,
		"/usr/sbin/reboot":              reboot,
		pillar.ProgramDir + "/vaultmgr": func(c nodeConfig, args []string) error { return pillar.Vaultmgr(c.Node.Device, args) },
		pillar.ProgramDir + "/zedkube":  func(_ nodeConfig, args []string) error { return pillar.Zedkube(args) },
	}
}

// Main returns at once unless this process was invoked as a part of the lab.
// Then it plays that part and exits.
func Main() {
	name, args := filepath.Base(os.Args[0]), os.Args[1:]
	finish := func(err error) {
		if err != nil {
			fmt.Fprintf(os.Stderr, "%s: %v\n", name, err)
			os.Exit(1)
		}
		os.Exit(0)
	}
	switch name {
	case supervisorName:
		finish(supervise(args))
	case sandbox.BootstrapName:
		err := sandbox.Bootstrap()
		sandbox.Reporter()(err)
		finish(err)
	case initName:
		finish(runInit())
	case agentName:
		finish(inNode(runAgent, args))
	case lifelineName:
		finish(inNode(holdLifeline, args))
	}
	for path, run := range programs() {
		if filepath.Base(path) == name {
			finish(inNode(logged(name, run), args))
		}
	}
}

// inNode runs a program only where there is proof of being in a node.
func inNode(run program, args []string) error {
	var config nodeConfig
	data, err := os.ReadFile(configFile)
	if err == nil {
		err = json.Unmarshal(data, &config)
	}
	if err != nil {
		return fmt.Errorf("this runs only in a lab node: %w", err)
	}
	if own, err := os.Readlink(pidNamespace); err != nil || own == config.HostPIDNamespace {
		return errors.New("this runs only in a lab node, not in the host's PID namespace")
	}
	return run(config, args)
}

func logged(name string, run program) program {
	return func(config nodeConfig, args []string) error {
		if calls, err := openLog(callLog); err == nil {
			fmt.Fprintln(calls, strings.Join(append([]string{name}, args...), " "))
			calls.Close()
		}
		return run(config, args)
	}
}

func runAgent(config nodeConfig, _ []string) error {
	log.SetPrefix("pillar: ")
	(&pillar.Agent{Device: config.Node.Device, Edition: edition(), Kubectl: standin.ToolsDir + "/kubectl"}).Run()
	return nil
}

// reboot ends the node's PID namespace. The disk is unmounted cleanly with it.
func reboot(nodeConfig, []string) error {
	return os.NewSyscallError("reboot", unix.Reboot(unix.LINUX_REBOOT_CMD_RESTART))
}
