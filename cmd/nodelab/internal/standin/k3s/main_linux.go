package k3s

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"
)

// handoverVariable carries a handover from the launcher to the server, whose
// command line shows no arguments.
const handoverVariable = "K3S_STAND_IN"

type handover struct {
	Release Release
	Args    []string
}

// Main returns at once unless this process is a part of k3s. Then it plays
// that part and exits.
func Main() {
	var err error
	switch title := os.Args[0]; {
	case len(os.Args) > 2 && os.Args[1] == releaseFlag:
		err = launch(os.Args[2], os.Args[3:])
	case filepath.Base(title) == "containerd":
		err = runContainerd(os.Args[1:])
	case filepath.Base(title) == "flannel":
		err = runFlannelPlugin()
	case os.Getenv(handoverVariable) == "":
		return
	case strings.HasSuffix(title, " init"):
		err = runLogger(strings.TrimSuffix(title, " init"))
	case strings.HasSuffix(title, " server"), strings.HasSuffix(title, " agent"):
		err = runServer(strings.HasSuffix(title, " agent"))
	default:
		return
	}
	if err != nil {
		logf("fatal", "Error: %v", err)
		os.Exit(1)
	}
	os.Exit(0)
}

func logf(level, format string, args ...any) {
	fmt.Fprintf(os.Stderr, "time=%q level=%s msg=%q\n", time.Now().Format(time.RFC3339), level, fmt.Sprintf(format, args...))
}

// waiting returns a reporter of why something has not happened yet.
func waiting(what string) func(error) {
	return func(err error) { logf("info", "%s: %v", what, err) }
}

// launch is the downloaded binary, or one of the links to it.
func launch(binary string, args []string) error {
	release, err := readRelease(binary)
	if err != nil {
		return err
	}
	if name := filepath.Base(binary); slices.Contains([]string{"kubectl", "crictl", "ctr"}, name) {
		args = append([]string{name}, args...)
	}
	if len(args) == 0 {
		return errors.New("the stand-in has: server, agent, token rotate, etcd-snapshot save, kubectl, crictl, ctr, check-config, --version")
	}
	if args[0] == "--version" || args[0] == "-v" {
		fmt.Printf("k3s version %s\ngo version %s\n", release, runtime.Version())
		return nil
	}
	settings, err := readConfigFor(args)
	if err != nil && args[0] != "check-config" {
		return err
	}
	bin, err := unpack(release)
	if err != nil {
		return fmt.Errorf("extracting data: %w", err)
	}
	switch command, args := args[0], args[1:]; command {
	case "server", "agent":
		return execServer(binary, bin, command, settings, handover{release, args})
	case "token":
		return runToken(args)
	case "etcd-snapshot":
		return runSnapshot(args)
	case "kubectl":
		return execTool(bin+"/kubectl", args, "KUBECONFIG", Kubeconfig)
	case "ctr":
		return execTool(bin+"/ctr", args, "CONTAINERD_NAMESPACE", "k8s.io", "CONTAINERD_ADDRESS", embeddedSocket)
	case "crictl":
		return runCrictl(settings, args)
	case "check-config":
		fmt.Printf("Verifying binaries in %s:\n- links: good\n\nSTATUS: pass\n", bin)
		return nil
	default:
		return fmt.Errorf("no help topic for %q", command)
	}
}

// execTool becomes a program, with defaults for some variables, as name and value.
func execTool(path string, args []string, defaults ...string) error {
	for pair := range slices.Chunk(defaults, 2) {
		if err := os.Setenv(pair[0], cmp.Or(os.Getenv(pair[0]), pair[1])); err != nil {
			return err
		}
	}
	return become(path, append([]string{filepath.Base(path)}, args...)...)
}

func become(path string, argv ...string) error {
	return fmt.Errorf("exec %s failed: %w", path, syscall.Exec(path, argv, os.Environ()))
}

func execServer(binary, bin, role string, settings config, h handover) error {
	encoded, err := json.Marshal(h)
	if err := errors.Join(err, settings.addFlags(h.Args), os.Setenv(handoverVariable, string(encoded))); err != nil {
		return err
	}
	if role == "server" && settings.get("log") != "" {
		return become(bin+"/k3s-server", binary+" init")
	}
	return become(bin+"/k3s-server", binary+" "+role)
}

func takeOver() (Release, config, error) {
	var h handover
	if err := json.Unmarshal([]byte(os.Getenv(handoverVariable)), &h); err != nil {
		return Release{}, nil, err
	}
	settings, err := readConfigFor(h.Args)
	if err != nil {
		return Release{}, nil, err
	}
	for key, variable := range map[string]string{"server": "K3S_URL", "token": "K3S_TOKEN", "node-name": "K3S_NODE_NAME"} {
		if value := os.Getenv(variable); value != "" && settings[key] == nil {
			settings[key] = []string{value}
		}
	}
	return h.Release, settings, settings.addFlags(h.Args)
}

// runLogger is the first of the two processes. It copies the server's output to
// the log and passes on its exit status. It handles no signal; when it dies,
// the kernel sends the server SIGTERM.
func runLogger(binary string) error {
	release, settings, err := takeOver()
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(settings.get("log")), 0o755); err != nil {
		return err
	}
	file, err := os.OpenFile(settings.get("log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	output := lossy{file}
	server := &exec.Cmd{
		Path: release.binDir() + "/k3s-server", Args: []string{binary + " server"}, Stdout: output, Stderr: output,
		SysProcAttr: &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM}, WaitDelay: time.Second,
	}
	if err := server.Run(); server.ProcessState == nil {
		return err
	}
	os.Exit(server.ProcessState.ExitCode())
	return nil
}

// lossy drops what cannot be written, so that a full disk does not break the pipe.
type lossy struct{ io.Writer }

func (l lossy) Write(p []byte) (int, error) {
	_, _ = l.Writer.Write(p)
	return len(p), nil
}
