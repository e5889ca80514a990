package k3s

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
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
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, ToolsDir+"/"+name, args...)
	cmd.Stdin, cmd.Stderr, cmd.SysProcAttr = stdin, &stderr, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w: %.500s", name, err, bytes.TrimSpace(stderr.Bytes()))
	}
	return string(out), nil
}

// imageStore is the socket of a containerd.
type imageStore string

func (socket imageStore) images(ctx context.Context, stdin io.Reader, args ...string) ([]string, error) {
	out, err := runTool(ctx, stdin, "ctr", append([]string{"-a", string(socket), "-n", "k8s.io", "images"}, args...)...)
	return strings.Fields(out), err
}

// load imports the stand-in images, in place of pulling the real ones.
// containerd does not sync what it unpacks, so they count as loaded only once
// a tag, made after a sync, says so.
func (socket imageStore) load(ctx context.Context) error {
	connection, err := net.Dial("unix", string(socket))
	if err != nil {
		return err
	}
	connection.Close()
	self, err := os.Stat(nodelab)
	if err != nil {
		return err
	}
	loaded := fmt.Sprintf("localhost/stand-ins-loaded:%d-%d", self.Size(), self.ModTime().Unix())
	present, err := socket.images(ctx, nil, "list", "-q")
	missing := func(name string) bool { return !slices.Contains(present, name) }
	if err != nil || !slices.ContainsFunc(append(images.Names(), loaded), missing) {
		return err
	}
	archive, err := buildImages(ctx)
	if err != nil {
		return err
	}
	if _, err := socket.images(ctx, nil, "rm", loaded); err != nil {
		return err
	}
	if _, err := socket.images(ctx, archive, "import", "-"); err != nil {
		return err
	}
	if err := syncFilesystem(dataDir); err != nil {
		return err
	}
	_, err = socket.images(ctx, nil, "tag", "--force", images.Names()[0], loaded)
	return err
}

func buildImages(ctx context.Context) (io.Reader, error) {
	self, selfErr := os.ReadFile(nodelab)
	libraries, librariesErr := images.Libraries(self)
	busybox, busyboxErr := os.ReadFile(ToolsDir + "/busybox")
	applets, err := runTool(ctx, nil, "busybox", "--list")
	if err := errors.Join(selfErr, librariesErr, busyboxErr, err); err != nil {
		return nil, err
	}
	var archive bytes.Buffer
	return &archive, images.Write(&archive, images.Contents{Nodelab: self, Busybox: busybox, Applets: strings.Fields(applets), Libraries: libraries})
}

// syncFilesystem syncs the node's disk, and not the host's as sync(2) would.
func syncFilesystem(path string) error {
	dir, err := os.Open(path)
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
