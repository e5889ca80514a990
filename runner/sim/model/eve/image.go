package eve

import (
	"archive/tar"
	"io/fs"
	"strings"

	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/runner/sim/model/machine"
	"github.com/nodefsm/nodefsm/runner/sim/model/manifests"
)

// BootImage is the name of the image that the kube image carries as an archive.
const BootImage = "docker.io/lfedge/eve-external-boot-image"

// NewImage returns the kube container's root file system, with the lab's manifests.
func NewImage() *actionstest.Volume {
	const pillar = "/hostfs/containers/services/pillar/rootfs/opt/zededa/bin/"
	image := actionstest.NewTmpfs()
	files := machine.NewFiles(image)
	for _, dir := range []string{"/run", "/tmp", "/dev", "/persist", "/var/lib", "/var/log", "/sys/bus/pci/devices"} {
		machine.Must(files.MkdirAll(dir, 0o755))
	}
	for name, program := range map[string]string{
		"/bin/mount": "mount", "/bin/umount": "umount", "/sbin/modprobe": "true", "/sbin/reboot": "reboot", "/usr/sbin/iscsid": "true",
		"/usr/bin/eve-bridge": "true", "/usr/bin/nsmounter": "true", "/usr/bin/virtctl": "virtctl",
		"/usr/bin/update-component": "update-component", pillar + "vaultmgr": "vaultmgr", pillar + "zedkube": "zedkube",
		"/usr/libexec/cni/dhcp": "dhcp", "/usr/libexec/cni/host-local": "true",
	} {
		machine.Must(files.Write(name, machine.Executable(program, ""), 0o755))
	}
	machine.Must(files.Mknod("/dev/null", fs.ModeDevice|fs.ModeCharDevice|0o660, 0x103))
	machine.Must(files.Write("/etc/fstab", "", 0o644))
	machine.Must(files.Write("/etc/external-boot-image.tar", bootArchive(), 0o644))
	machine.Must(fs.WalkDir(manifests.Rootfs(), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := fs.ReadFile(manifests.Rootfs(), name)
		if err != nil {
			return err
		}
		return files.Write("/"+name, string(content), 0o644)
	}))
	return image
}

// NewAugustImage is [NewImage] with the add-ons of EVE in August 2026.
func NewAugustImage() *actionstest.Volume {
	image := NewImage()
	files := machine.NewFiles(image)
	for name, content := range manifests.August() {
		machine.Must(files.Write("/"+name, string(content), 0o644))
	}
	machine.Must(files.Remove("/" + manifests.DeschedulerJob))
	return image
}

func bootArchive() string {
	const manifest = `[{"Config":"config.json","RepoTags":["` + BootImage + `:0123abcd-amd64"],"Layers":[]}]`
	var archive strings.Builder
	w := tar.NewWriter(&archive)
	machine.Must(w.WriteHeader(&tar.Header{Name: "manifest.json", Size: int64(len(manifest))}))
	_, err := w.Write([]byte(manifest))
	machine.Must(err)
	machine.Must(w.Close())
	return archive.String()
}
