package addons

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
)

const ctrImages = "k3s ctr -a " + device.ContainerdSocket + " -n k8s.io images"

func TestKeepBootImage_AfterAnUpdateOfEVE(t *testing.T) {
	withRig(t, func(r *rig) {
		r.images = []string{bootImage + "16.0.0", bootImage + "latest", "docker.io/library/app:1"}
		r.do((*Steps).KeepBootImage)
		assert.Equal(t, []string{bootImage + "16.1.0", bootImage + "latest", "docker.io/library/app:1"}, r.images)
		assert.Contains(t, r.ran(ctrImages), "tag --force "+bootImage+"16.1.0 "+bootImage+"latest")

		r.Steps = New(r.d)
		r.do((*Steps).KeepBootImage)
		assert.Equal(t, []string{"list -q"}, r.ran(ctrImages), "the next boot only looks")
	})
}

func TestKeepBootImage_AfterTheKubeletCollectsIt(t *testing.T) {
	withInstalled(t, func(r *rig) {
		r.put(r.nodeRef(), `{"status": {"images": [{"names": ["`+bootImage+`16.1.0"]}]}}`)
		assert.Empty(t, r.do((*Steps).KeepBootImage))
		r.images = nil
		r.put(r.nodeRef(), `{"status": {"images": []}}`)
		r.do((*Steps).KeepBootImage)
		assert.Contains(t, r.images, bootImage+"16.1.0")
	})
}

func TestKeepBootImage_AfterACutHasLostABlob(t *testing.T) {
	withRig(t, func(r *rig) {
		lost := true
		r.onRun = func(_ context.Context, line string) error {
			if lost = lost && !strings.HasSuffix(line, " content rm sha256:3d32"); lost && strings.Contains(line, " import ") {
				return errors.New("ctr: rpc error: code = NotFound desc = blob sha256:3d32 expected at /blobs/sha256/3d32: blob not found: not found")
			}
			return nil
		}
		require.ErrorContains(t, r.KeepBootImage(r.ctx), "blob not found")
		r.do((*Steps).KeepBootImage)
		assert.Contains(t, r.images, bootImage+"16.1.0")
	})
}

func TestKeepBootImage_RefusesBadInput(t *testing.T) {
	for cause, file := range map[string][2]string{
		"not the boot image":       {bootArchive, dockerArchive("docker.io/library/app:1")},
		"not an archive of images": {bootArchive, "junk"},
		"manifest.json":            {bootArchive, archive("manifest.json", "{")},
		"names no release":         {device.ReleaseFile, "\n"},
	} {
		withRig(t, func(r *rig) {
			r.images = []string{bootImage + "16.0.0"}
			r.write(file[0], file[1])
			require.ErrorContains(t, r.KeepBootImage(r.ctx), cause)
			assert.Equal(t, []string{bootImage + "16.0.0"}, r.images)
		})
	}
}

func TestImportImages_OneBadArchiveStopsNoOther(t *testing.T) {
	withRig(t, func(r *rig) {
		r.images = []string{"docker.io/library/held:1"}
		r.write("/images/bad.tar", "junk")
		r.write("/images/held.tar", dockerArchive("held:1"))
		r.write("/images/new.tar", dockerArchive("example.com/new:1"))
		r.write("/images/oci.tar", archive("index.json", "{}"))
		require.ErrorContains(t, r.ImportImages(r.ctx), "/images/bad.tar")
		assert.Equal(t, []string{"/images/new.tar", "/images/oci.tar"}, r.ran(ctrImages+" import"))
	})
}

func FuzzReadTags(f *testing.F) {
	f.Add(dockerArchive("a:1"))
	f.Fuzz(func(t *testing.T, content string) {
		if tags, err := readTags(strings.NewReader(content)); err != nil {
			require.Empty(t, tags)
		}
	})
}
