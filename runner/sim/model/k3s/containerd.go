package k3s

import (
	"archive/tar"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/runner/sim/model/machine"
)

// ContainerdSocket is where EVE's configuration makes containerd listen.
const ContainerdSocket = "/run/containerd-user/containerd.sock"

const (
	// ownSocket is that of the containerd which k3s starts.
	ownSocket = "/run/k3s/containerd/containerd.sock"
	// CRI stands for the plugin that serves the kubelet, among a process's sockets.
	CRI = "cri"
	// InotifyLimit is the sysctl that [Fleet.InotifyUsed] counts against, if a script has written it.
	InotifyLimit = "/proc/sys/fs/inotify/max_user_instances"

	// imageList names the images that were imported, of which the model keeps no more.
	imageList = ContainerdRoot + "/images"
	// sandbox, beside the socket, stands for all containers. Its root is mounted while they run.
	sandbox = "/io.containerd.runtime.v2.task/k8s.io/sandbox"
)

// Images lists the images that were imported into a machine's containerd.
func Images(files machine.Files) []string { return strings.Fields(files.Text(imageList)) }

func storeAt(m *machine.Machine, socket string) store {
	if socket == ownSocket {
		return store{m, OwnContainerdRoot}
	}
	return store{m, ContainerdRoot}
}

func (f *Fleet) containerd(p *machine.Process) {
	p.Labour(f.SlowDisk, actions.Work{Bytes: slowDiskRate})
	p.After(500*time.Millisecond+f.SlowDisk, func() {
		_, err := p.Read(flag(p.Args, "--config"))
		if err != nil {
			err = fmt.Errorf("containerd: %w", err)
		} else {
			err = f.startContainerd(p, ContainerdSocket)
		}
		if err != nil {
			p.Exit(err)
		}
	})
}

// startContainerd goes on without a plugin that does not load.
func (f *Fleet) startContainerd(p *machine.Process, socket string) error {
	if err := storeAt(p.Machine, socket).open(); err != nil {
		return err
	}
	_ = p.Remove(socket)
	if err := errors.Join(p.MkdirAll(path.Dir(socket), 0o711), p.Listen(socket)); err != nil {
		return err
	}
	if limit, err := strconv.Atoi(strings.TrimSpace(p.Text(InotifyLimit))); err == nil && f.InotifyUsed >= limit {
		_ = p.Append(p.Log, `level=warning msg="failed to load plugin io.containerd.grpc.v1.cri" error="failed to create fsnotify watcher: too many open files"`+"\n")
		return nil
	}
	return p.Listen(CRI)
}

// runtimeSocket is that of the containerd which the server uses.
func (s *Server) runtimeSocket() string {
	return cmp.Or(s.Config.Get("container-runtime-endpoint"), ownSocket)
}

func (s *Server) startOwnRuntime() error {
	if !s.ownRuntime() {
		return nil
	}
	if err := s.fleet.startContainerd(s.Process, ownSocket); err != nil {
		return orderly{errors.New("containerd exited: exit status 2")}
	}
	return nil
}

// sandboxed reports whether pods run, or can now be started.
func (s *Server) sandboxed() bool {
	root := path.Dir(s.runtimeSocket()) + sandbox + "/rootfs"
	if s.Exists(root + "/running") {
		return true
	}
	return storeAt(s.Machine, s.runtimeSocket()).runnable() &&
		cmp.Or(s.MkdirAll(root, 0o711), s.Mount(root, actionstest.NewTmpfs()), s.Write(root+"/running", "", 0o644)) == nil
}

// runc has only "delete --force".
func runc(p *machine.Process) {
	for _, socket := range []string{ContainerdSocket, ownSocket} {
		_ = p.Remove(path.Dir(socket) + sandbox + "/rootfs/running")
	}
	p.Exit(nil)
}

func umount(p *machine.Process) { p.Exit(p.Unmount(p.Args[len(p.Args)-1])) }

// ctr knows the image commands, and the removal of a blob.
func ctr(p *machine.Process, args []string) error {
	if socket := flag(args, "-a"); p.Listener(socket) == nil {
		return fmt.Errorf("ctr: cannot access socket %s: connection refused", socket)
	}
	if last := args[len(args)-1]; slices.Contains(args, "rm") && (last == sandboxImage || slices.Contains(args, "content")) {
		return storeAt(p.Machine, flag(args, "-a")).forget(last)
	}
	at := slices.IndexFunc(args, func(arg string) bool { return arg == "images" || arg == "image" })
	if at < 0 || at == len(args)-1 {
		return errors.New("the model of ctr only has images")
	}
	images := Images(p.Files)
	operands := slices.DeleteFunc(slices.Clone(args[at+2:]), func(arg string) bool { return strings.HasPrefix(arg, "-") })
	switch verb := args[at+1]; {
	case verb == "list" || verb == "ls":
		p.Stdout = p.Text(imageList)
		return nil
	case verb == "import" && len(operands) == 1:
		tags, err := archiveTags(p.Text(operands[0]))
		if err != nil {
			return fmt.Errorf("ctr: %s: %w", operands[0], err)
		}
		images = append(images, tags...)
	case verb == "tag" && len(operands) >= 2:
		if !slices.Contains(images, operands[0]) {
			return fmt.Errorf("ctr: image %q: not found", operands[0])
		}
		if slices.Contains(images, operands[1]) && !slices.Contains(args, "--force") {
			return fmt.Errorf("ctr: image %q: already exists", operands[1])
		}
		images = append(images, operands[1:]...)
	case verb == "rm":
		images = slices.DeleteFunc(images, func(image string) bool { return slices.Contains(operands, image) })
	default:
		return fmt.Errorf("ctr: bad use of images %s", verb)
	}
	slices.Sort(images)
	return p.Publish(imageList, strings.Join(slices.Compact(images), "\n")+"\n")
}

func archiveTags(archive string) ([]string, error) {
	for r := tar.NewReader(strings.NewReader(archive)); ; {
		header, err := r.Next()
		if err != nil {
			return nil, errors.New("unrecognized image format")
		}
		if header.Name == "manifest.json" {
			var images []struct{ RepoTags []string }
			err := json.NewDecoder(r).Decode(&images)
			var tags []string
			for _, image := range images {
				tags = append(tags, image.RepoTags...)
			}
			return tags, err
		}
	}
}
