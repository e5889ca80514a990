package addons

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/afero"

	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/kube"
)

// imageName matches one that has a repository and a tag. Its group is the repository's last element.
var imageName = regexp.MustCompile(`[\w.:-]+(?:/[\w.-]+)*/([\w-]+):\w[\w.-]*(?:@sha256:[0-9a-f]+)?`)

// Prefetch implements [actions.AddOnInstaller]. It leaves out the images that no pod runs
// until there is a workload, since a device may pay for each byte.
func (s *Steps) Prefetch(ctx context.Context) error {
	var downloadErr error
	if s.wantsKubeVirt() && !s.d.Has(device.KubeVirtDone) {
		for _, p := range []published{s.kubeVirtObject(), s.cdiFile("cdi-operator.yaml"), s.cdiFile("cdi-cr.yaml")} {
			_, err := s.download(ctx, p)
			downloadErr = errors.Join(downloadErr, err)
		}
	}
	if err := s.d.Await(ctx, time.Second, func() string {
		if s.runtime().ServesKubelet(ctx) != nil {
			return "containerd"
		}
		return ""
	}); err != nil {
		return err
	}
	return errors.Join(downloadErr, s.pull(ctx, s.unshipped(s.firstImages())))
}

func (s *Steps) pull(ctx context.Context, images []string) (failures error) {
	for _, image := range images {
		if err := s.runtime().Pull(ctx, image); err != nil {
			failures = errors.Join(failures, fmt.Errorf("%s: %w", image, err))
		}
	}
	return failures
}

// firstImages lists what the wanted add-ons run, and what their operators go on to run.
func (s *Steps) firstImages() []string {
	images := s.imagesIn([]string{multusFile}, "multus-cni")
	if s.wantsKubeVirt() {
		for _, operator := range s.imagesIn([]string{kubeVirtOperatorFile}, "virt-operator") {
			images = append(images, operator)
			for _, name := range []string{"virt-api", "virt-controller", "virt-launcher", "virt-handler"} {
				if !strings.Contains(operator, "@") { // the operator asks for them by its own tag
					images = append(images, strings.Replace(operator, "/virt-operator:", "/"+name+":", 1))
				}
			}
		}
		images = append(images, s.imagesIn([]string{s.cdiFile("cdi-operator.yaml").kept()},
			"cdi-operator", "cdi-controller", "cdi-apiserver", "cdi-uploadproxy")...)
	}
	if s.wantsLonghorn() {
		images = append(images, s.imagesIn(s.longhornManifests(""), longhornManager, "longhorn-engine", "longhorn-instance-manager",
			"csi-attacher", "csi-provisioner", "csi-resizer", "csi-snapshotter", "csi-node-driver-registrar", "livenessprobe")...)
	}
	return images
}

// imagesIn finds the images of some names in manifests, wherever they stand: operators
// are given theirs as arguments and variables. What cannot be read fails the add-on's own step.
func (s *Steps) imagesIn(manifests []string, names ...string) (images []string) {
	for _, manifest := range manifests {
		content, _ := files.Read(s.d.FS, manifest, kube.ManifestLimit)
		for line := range strings.FieldsFuncSeq(string(content), func(r rune) bool { return r == '\n' || r == '\r' }) {
			line, _, _ = strings.Cut(line, "#")
			if !slices.ContainsFunc(names, func(name string) bool { return strings.Contains(line, "/"+name+":") }) {
				continue // most lines are schemas, on which the expression is slow
			}
			for _, match := range imageName.FindAllStringSubmatch(line, -1) {
				if slices.Contains(names, match[1]) && !slices.Contains(images, match[0]) {
					images = append(images, match[0])
				}
			}
		}
	}
	return images
}

// unshipped leaves out the images that [Steps.ImportImages] provides.
func (s *Steps) unshipped(images []string) []string {
	archives, _ := afero.Glob(s.d.FS, imageArchives) // the pattern is well formed
	for _, archive := range archives {
		tags, _ := s.archiveTags(archive) // its import says what is wrong with it
		images = slices.DeleteFunc(images, func(image string) bool { return hasImage(tags, strings.TrimPrefix(image, "docker.io/")) })
	}
	return images
}
