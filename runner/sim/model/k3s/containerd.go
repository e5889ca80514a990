package k3s

import (
	"archive/tar"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nodefsm/nodefsm/runner/sim/model/machine"
)

// ContainerdSocket is where EVE's configuration makes containerd listen.
const ContainerdSocket = "/run/containerd-user/containerd.sock"

const imageList = "/persist/vault/containerd/images"

// Images lists the images in a machine's containerd.
func Images(files machine.Files) []string { return strings.Fields(files.Text(imageList)) }

func containerd(p *machine.Process) {
	p.After(500*time.Millisecond, func() {
		_, err := p.Read(flag(p.Args, "--config"))
		if err == nil {
			_ = p.Remove(ContainerdSocket)
			err = errors.Join(p.MkdirAll("/run/containerd-user", 0o711), p.Listen(ContainerdSocket))
		}
		if err != nil {
			p.Exit(fmt.Errorf("containerd: %w", err))
		}
	})
}

// ctr knows the image commands.
func ctr(p *machine.Process, args []string) error {
	if socket := flag(args, "-a"); p.Listener(socket) == nil {
		return fmt.Errorf("ctr: cannot access socket %s: connection refused", socket)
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
