package addons

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// operatorsManifest names images as Longhorn's does.
const operatorsManifest = `image: longhornio/longhorn-manager:v1.9.1
command:
  - --engine-image
  - "longhornio/longhorn-engine:v1.9.1" # not longhornio/longhorn-engine:v0.1.0
  - --support-bundle-manager-image
  - "longhornio/support-bundle-kit:v0.0.61"
  - "longhornio/longhorn-manager:v1.9.1"

# value: longhornio/csi-resizer:v0.1.0
env: [{name: CSI_ATTACHER_IMAGE, value: 'mirror.example:5000/longhornio/csi-attacher:v4.9.0-20250709'}]
`

func TestImagesIn_TheWantedOnesOnceHoweverTheFileIsSaved(t *testing.T) {
	for _, content := range []string{operatorsManifest, "\uFEFF" + strings.ReplaceAll(operatorsManifest, "\n", "\r\n"), strings.ReplaceAll(operatorsManifest, "\n", "\r")} {
		withRig(t, func(r *rig) {
			r.write("/etc/m.yaml", content)
			assert.Equal(t,
				[]string{"longhornio/longhorn-manager:v1.9.1", "longhornio/longhorn-engine:v1.9.1", "mirror.example:5000/longhornio/csi-attacher:v4.9.0-20250709"},
				r.imagesIn([]string{"/etc/m.yaml", "/etc/missing.yaml"}, longhornManager, "longhorn-engine", "csi-attacher", "csi-resizer"))
		})
	}
}

func TestPrefetch_PullsWhatIsNeitherThereNorShipped(t *testing.T) {
	withRig(t, func(r *rig) {
		r.write(kubeVirtOperatorFile, "image: quay.io/kubevirt/virt-operator:v1.6.0")
		r.write(r.longhornManifests("")[0], operatorsManifest)
		r.write("/images/longhorn.tar", dockerArchive("docker.io/longhornio/longhorn-manager:v1.9.1"))
		r.write("/images/engine.tar", dockerArchive("longhornio/longhorn-engine:v1.9.1"))
		r.images, r.unpullable = []string{"quay.io/kubevirt/virt-operator:v1.6.0"}, "quay.io/kubevirt/virt-api:v1.6.0"

		require.ErrorContains(t, r.Prefetch(r.ctx), r.unpullable)
		assert.Subset(t, r.pulled, []string{"quay.io/kubevirt/virt-launcher:v1.6.0", "mirror.example:5000/longhornio/csi-attacher:v4.9.0-20250709"})
		assert.NotRegexp(t, "virt-operator|longhorn-manager|longhorn-engine|support-bundle", r.pulled)

		r.pulled, r.unpullable = nil, ""
		r.do((*Steps).Prefetch)
		assert.Equal(t, []string{"quay.io/kubevirt/virt-api:v1.6.0"}, r.pulled, "a second try pulls only what failed")
	})
}

func TestPrefetch_LeavesTheStepsNothingToDownload(t *testing.T) {
	withRig(t, func(r *rig) {
		r.do((*Steps).Prefetch)
		r.published = nil
		r.do((*Steps).InstallKubeVirt, (*Steps).InstallCDI)
	})
}

func TestPrefetch_FetchesNothingOfAnAddOnThatIsOff(t *testing.T) {
	withRig(t, func(r *rig) {
		r.write(kubeVirtOperatorFile, "image: quay.io/kubevirt/virt-operator:v1.6.0")
		r.write(r.longhornManifests("")[0], operatorsManifest)
		r.d.Settings.AddOns.KubeVirt, r.d.Settings.AddOns.Longhorn, r.published = false, false, nil
		r.do((*Steps).Prefetch)
		assert.NotRegexp(t, "kubevirt|longhorn", r.pulled)
	})
}
