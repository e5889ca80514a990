package addons

import (
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/afero"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/internal/containerd"
	"github.com/nodefsm/nodefsm/actions/internal/imagetar"
	"github.com/nodefsm/nodefsm/actions/kube"
)

const (
	// bootImage holds the kernel with which KubeVirt boots a container as a VM.
	bootImage   = "docker.io/lfedge/eve-external-boot-image:"
	bootArchive = "/etc/external-boot-image.tar"

	imageArchives = "/images/*.tar"
	ctrLimit      = 10 * time.Minute
)

var lostBlob = regexp.MustCompile(`blob (sha256:[0-9a-f]+) expected at`)

func (s *Steps) runtime() containerd.Runtime {
	return containerd.Runtime{Host: s.d.Host, Socket: device.ContainerdSocket, Client: []string{actions.EVEK3sBinary, "ctr"}}
}

// ctr runs a command, and returns the words of its output.
func (s *Steps) ctr(ctx context.Context, args ...string) ([]string, error) {
	ctx, cancel := actions.WithTimeout(ctx, s.d.Clock, ctrLimit)
	defer cancel()
	words, err := s.runtime().Ctr(ctx, args...)
	if err != nil {
		return nil, fmt.Errorf("ctr %s: %w", strings.Join(args, " "), err)
	}
	return words, nil
}

// heedCures forgets what was imported before the latest cure, which may have removed images.
func (s *Steps) heedCures() {
	if ended := s.d.Memory().Cures.Last().Time.Unix(); s.imagesSince.Swap(ended) != ended {
		s.archivesDone.Store(false)
		s.bootImageDone.Store(false)
	}
}

// importArchive imports durably. A power cut during an import can leave containerd
// with the record of a blob and not its file, and then every import fails until
// that record is removed.
func (s *Steps) importArchive(ctx context.Context, archive string) error {
	_, err := s.ctr(ctx, "images", "import", archive)
	if err == nil {
		return s.d.FS.SyncAll(device.Vault)
	}
	if lost := lostBlob.FindStringSubmatch(err.Error()); lost != nil {
		_, removeErr := s.ctr(ctx, "content", "rm", lost[1])
		return errors.Join(err, removeErr)
	}
	return err
}

func (s *Steps) bootImage() addOn {
	return addOn{
		AddOn: actions.AddOn{
			Name: "boot-image", Loss: "The boot image is not imported yet, so no container can run as a virtual machine.",
			Wanted: when(s.wantsBootImage), Apply: onHost(s.KeepBootImage), Missing: unless(s.bootImageDone.Load, "the boot image"),
		},
		tended: true,
	}
}

func (s *Steps) wantsBootImage() bool { return s.keepsKubeVirt() && files.Present(s.d.FS, bootArchive) }

// KeepBootImage keeps the boot image under the release's tag and as latest, and
// removes those of other releases.
func (s *Steps) KeepBootImage(ctx context.Context) error {
	if !s.wantsBootImage() {
		return nil
	}
	tag := s.d.Text(device.ReleaseFile)
	if tag == "" {
		return fmt.Errorf("%s: names no release", device.ReleaseFile)
	}
	if s.heedCures(); s.bootImageDone.Load() && !s.collected(ctx, bootImage+tag) {
		return nil
	}
	err := s.installBootImage(ctx, bootImage+tag)
	s.bootImageDone.Store(err == nil)
	return err
}

// collected reports whether the kubelet has stopped listing an image, as it does
// after deleting it to free the disk.
func (s *Steps) collected(ctx context.Context, image string) bool {
	type entry struct{ Names []string }
	node, err := kube.Get[struct{ Status struct{ Images []entry } }](ctx, s.api(), s.nodeRef())
	listed := slices.ContainsFunc(node.Status.Images, func(e entry) bool { return slices.Contains(e.Names, image) })
	return err == nil && s.bootImageListed.Swap(listed) && !listed
}

func (s *Steps) installBootImage(ctx context.Context, current string) error {
	const latest = bootImage + "latest"
	images, err := s.ctr(ctx, "images", "list", "-q")
	if err != nil {
		return err
	}
	if !slices.Contains(images, current) {
		imported, err := s.importBootImage(ctx, current)
		if err != nil {
			return err
		}
		images = append(slices.DeleteFunc(images, func(image string) bool { return image == imported || image == latest }), imported)
	}
	hasLatest := slices.Contains(images, latest)
	stale := slices.DeleteFunc(images, func(image string) bool {
		return !strings.HasPrefix(image, bootImage) || image == current || image == latest
	})
	// While another tag is left, latest may still be that one.
	if !hasLatest || len(stale) > 0 {
		if _, err := s.ctr(ctx, "images", "tag", "--force", current, latest); err != nil {
			return err
		}
	}
	for _, image := range stale {
		if _, err := s.ctr(ctx, "images", "rm", image); err != nil {
			return err
		}
	}
	return nil
}

// importBootImage returns the name that the image has in its archive.
func (s *Steps) importBootImage(ctx context.Context, as string) (string, error) {
	tags, err := s.archiveTags(bootArchive)
	if err != nil {
		return "", err
	}
	if len(tags) == 0 || !strings.HasPrefix(tags[0], bootImage) {
		return "", fmt.Errorf("%s: holds %.80q, not the boot image", bootArchive, tags)
	}
	if err := s.importArchive(ctx, bootArchive); err != nil || tags[0] == as {
		return as, err
	}
	_, err = s.ctr(ctx, "images", "tag", "--force", tags[0], as)
	return tags[0], err
}

// ImportImages imports the archives in /images that containerd lacks an image of.
func (s *Steps) ImportImages(ctx context.Context) error {
	if s.heedCures(); s.archivesDone.Load() {
		return nil
	}
	archives, err := afero.Glob(s.d.FS, imageArchives)
	if len(archives) == 0 {
		return err
	}
	images, err := s.ctr(ctx, "images", "list", "-q")
	if err != nil {
		return err
	}
	var failures []error
	for _, archive := range archives {
		tags, err := s.archiveTags(archive)
		if err == nil && (len(tags) == 0 || slices.ContainsFunc(tags, func(tag string) bool { return !hasImage(images, tag) })) {
			err = s.importArchive(ctx, archive)
		}
		failures = append(failures, err)
	}
	err = errors.Join(failures...)
	s.archivesDone.Store(err == nil)
	return err
}

// hasImage allows for the default registry, which an archive may leave out.
func hasImage(images []string, tag string) bool {
	return slices.ContainsFunc([]string{"", "docker.io/", "docker.io/library/"}, func(registry string) bool {
		return slices.Contains(images, registry+tag)
	})
}

func (s *Steps) archiveTags(name string) ([]string, error) {
	f, err := s.d.FS.Open(name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	tags, err := readTags(f)
	if err != nil {
		return nil, fmt.Errorf("%s: not an archive of images: %w", name, err)
	}
	return tags, nil
}

func readTags(archive io.Reader) (tags []string, err error) {
	images, err := imagetar.Read(archive)
	for _, image := range images {
		tags = append(tags, image.RepoTags...)
	}
	return tags, err
}
