package k3s

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/standin/images"
)

const (
	embeddedSocket = runDir + "/containerd/containerd.sock"
	cniConfigDir   = agentDir + "/etc/cni/net.d"
	criTable       = `[plugins."io.containerd.grpc.v1.cri"]`
)

// runContainerd is the bundle's containerd: the real one, on a copy of its
// configuration that lets pods start where root lacks CAP_SYS_RESOURCE.
func runContainerd(args []string) error {
	if i := slices.IndexFunc(args, func(arg string) bool { return arg == "--config" || arg == "-c" }); i >= 0 && i+1 < len(args) {
		original, err := os.ReadFile(args[i+1])
		if err != nil {
			return err
		}
		// Its name keeps the original's path on the command line.
		args[i+1] = runDir + "/adapted" + args[i+1]
		if err := write(args[i+1], []byte(restrictOOMScore(string(original)))); err != nil {
			return err
		}
	}
	return become(ToolsDir+"/containerd", append([]string{os.Args[0]}, args...)...)
}

func restrictOOMScore(config string) string {
	const setting = "restrict_oom_score_adj"
	if strings.Contains(config, setting) {
		return config
	}
	before, after, _ := strings.Cut(config, criTable)
	return before + "\n" + criTable + "\n" + setting + " = true\n" + after
}

func (c config) runtimeSocket() string {
	return strings.TrimPrefix(cmp.Or(c.get("container-runtime-endpoint"), embeddedSocket), "unix://")
}

// startContainerd starts k3s's own containerd, unless it was given another.
func (s *server) startContainerd(context.Context) error {
	if s.config.runtimeSocket() != embeddedSocket {
		return nil
	}
	const file = agentDir + "/etc/containerd/config.toml"
	bin := s.release.binDir()
	err := write(file, fmt.Appendf(nil, `version = 2
root = "%s/containerd"
state = "%s/containerd"
[grpc]
address = %q
%s
sandbox_image = "rancher/mirrored-pause:3.6"
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = %q
conf_dir = %q
`, agentDir, runDir, embeddedSocket, criTable, bin, cniConfigDir))
	if err := errors.Join(err, os.Setenv("PATH", os.Getenv("PATH")+":"+bin)); err != nil {
		return err
	}
	_, err = s.spawn(bin+"/containerd", io.Discard, []string{"--config", file})
	return err
}

// runTool runs one of the upstream programs to its end and returns its output.
func runTool(ctx context.Context, stdin io.Reader, name string, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, ToolsDir+"/"+name, args...)
	cmd.Stdin = stdin
	return outputOf(cmd)
}

func outputOf(cmd *exec.Cmd) (string, error) {
	var stderr bytes.Buffer
	cmd.Stderr, cmd.SysProcAttr = &stderr, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w: %.500s", path.Base(cmd.Path), err, bytes.TrimSpace(stderr.Bytes()))
	}
	return string(out), nil
}

// imageStore is the socket of a containerd.
type imageStore string

func (socket imageStore) images(ctx context.Context, env []string, args ...string) ([]string, error) {
	cmd := exec.CommandContext(ctx, ToolsDir+"/ctr", append([]string{"-a", string(socket), "-n", "k8s.io", "images"}, args...)...)
	cmd.Env = env
	out, err := outputOf(cmd)
	return strings.Fields(out), err
}

// environment returns that of the containerd. k3s has its pulls made there, through that
// program's proxy, whereas ctr downloads by itself.
func (socket imageStore) environment() ([]string, error) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	if err := unix.Connect(fd, &unix.SockaddrUnix{Name: string(socket)}); err != nil {
		return nil, fmt.Errorf("connect to %s: %w", socket, err)
	}
	peer, err := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return nil, err
	}
	env, err := os.ReadFile(fmt.Sprintf("/proc/%d/environ", peer.Pid))
	return strings.FieldsFunc(string(env), func(r rune) bool { return r == 0 }), err
}

// load returns nil once containerd listens. containerd does not sync what it
// unpacks, so the layers that the add-ons need are pulled and synced here, once.
func (socket imageStore) load(ctx context.Context) error {
	const pulled = agentDir + "/layers-pulled"
	env, err := socket.environment()
	if err != nil || exists(pulled) {
		return err
	}
	for _, image := range []string{images.Pause, "ghcr.io/k8snetworkplumbingwg/multus-cni:v3.9.3"} {
		if _, err := socket.images(ctx, env, "pull", image); err != nil {
			logf("warning", "Failed to pull %s: %v", image, err)
		}
	}
	return errors.Join(syncFilesystem(dataDir), writeDurably(pulled, nil))
}

// syncFilesystem syncs the node's disk, and not the host's as sync(2) would.
func syncFilesystem(name string) error {
	dir, err := os.Open(name)
	if err != nil {
		return err
	}
	return errors.Join(unix.Syncfs(int(dir.Fd())), dir.Close())
}

// runCrictl has the one command that EVE uses, since the lab has no real crictl.
func runCrictl(settings config, args []string) error {
	i := slices.Index(args, "inspecti")
	if i < 0 || i != len(args)-2 {
		return errors.New("the stand-in has only: crictl [--runtime-endpoint=SOCKET] inspecti IMAGE")
	}
	options := config{}
	if err := options.addFlags(args[:i]); err != nil {
		return err
	}
	socket := strings.TrimPrefix(cmp.Or(options.get("runtime-endpoint"), settings.runtimeSocket()), "unix://")
	present, err := imageStore(socket).images(context.Background(), nil, "list", "-q")
	if err != nil {
		return err
	}
	if !slices.Contains(present, args[i+1]) {
		return fmt.Errorf("no such image %q present", args[i+1])
	}
	fmt.Printf("{\"status\": {\"repoTags\": [%q]}}\n", args[i+1])
	return nil
}
