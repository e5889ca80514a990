package ignition_test

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/coreos/ignition/v2/config/v3_3/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions/ignition"
)

func withButane(text string, strict bool) ignition.Node {
	n := newNode(ignition.Worker)
	n.Spec.AgentConfig.AdditionalUserData = ignition.UserData{Config: text, Strict: strict}
	return n
}

func TestButane_Sample(t *testing.T) {
	config, _ := generate(t, withButane(sample(t, "extra.bu"), true))
	assert.Equal(t, []types.PasswdUser{{Name: "ops", Groups: []types.Group{"wheel"}}}, config.Passwd.Users)
	assert.Equal(t, 0o750, *config.Storage.Directories[0].Mode)
	assert.Equal(t, "worker-3", decode(t, find(t, config, "/etc/hostname").Contents))
	assert.Equal(t, "../usr/share/zoneinfo/UTC", *config.Storage.Links[0].Target)
	assert.Subset(t, listing(config), []string{"/etc/hostname 644 true", "rke2-install.service true", "fstrim.timer true"})
}

func TestButane_EverySection(t *testing.T) {
	config, _ := generate(t, withButane(sample(t, "every-section.bu"), true))
	assert.Equal(t, 30, *config.Ignition.Timeouts.HTTPResponseHeaders)
	assert.Equal(t, []types.KernelArgument{"quiet"}, config.KernelArguments.ShouldNotExist)
	assert.Equal(t, []types.SSHAuthorizedKey{"ssh-ed25519 AAAA ops"}, config.Passwd.Users[0].SSHAuthorizedKeys)
	assert.Equal(t, 1024, *config.Storage.Disks[0].Partitions[0].SizeMiB)
	assert.NotNil(t, config.Storage.Disks[0].Partitions[0].TypeGUID)
	assert.Equal(t, "secret", decode(t, config.Storage.Luks[0].KeyFile))
	assert.Len(t, config.Storage.Filesystems, 2)
	assert.Equal(t, "more\n", decode(t, find(t, config, "/etc/b").Append[0]))
	assert.Equal(t, 0o600, *find(t, config, "/etc/b").Mode, "from the merge key")
}

func TestButane_MountUnit(t *testing.T) {
	config, _ := generate(t, withButane(`storage: {filesystems: [{device: /dev/vdb, path: /var/lib/rancher, format: xfs, with_mount_unit: true}]}`, true))
	unit := config.Systemd.Units[1]
	assert.Equal(t, "var-lib-rancher.mount", unit.Name)
	assert.Contains(t, *unit.Contents, "What=/dev/vdb")
}

func TestButane_BootDevice(t *testing.T) {
	config, _ := generate(t, withButane(`boot_device: {layout: x86_64, luks: {tpm2: true}, mirror: {devices: [/dev/sda, /dev/sdb]}}`, true))
	assert.Len(t, config.Storage.Disks, 2)
	assert.Len(t, config.Storage.Raid, 2)
	assert.True(t, *config.Storage.Luks[0].Clevis.Tpm2)
}

func TestButane_LocalFiles(t *testing.T) {
	n := withButane(`storage: {files: [{path: /a, contents: {local: extra.bu}}], trees: [{local: released, path: /b}]}`, true)
	n.FilesDir = "testdata"
	config, _ := generate(t, n)
	assert.Equal(t, sample(t, "extra.bu"), decode(t, find(t, config, "/a").Contents))
	assert.Equal(t, sample(t, "released/options.yaml"), decode(t, find(t, config, "/b/options.yaml").Contents))
}

// The provider's users write versions that their variant does not have.
func TestButane_AnyDeclaredVersion(t *testing.T) {
	for _, head := range []string{"", "variant: flatcar\nversion: 1.4.0\n", "variant: fcos\nversion: 1.0.0\n", "variant: fcos\nversion: 1.6.0\n"} {
		config, _ := generate(t, withButane(head+"kernel_arguments: {should_exist: [quiet]}", true))
		assert.Equal(t, []types.KernelArgument{"quiet"}, config.KernelArguments.ShouldExist)
	}
}

func TestButane_StaysOutOfTheOtherPrograms(t *testing.T) {
	for program, linked := range map[string]bool{"mkignition": true, "noderunner": false, "fsmdump": false} {
		packages, err := exec.Command("go", "list", "-deps", "../../cmd/"+program).Output()
		require.NoError(t, err)
		assert.Equal(t, linked, strings.Contains(string(packages), "github.com/coreos/butane"), program)
	}
}

func TestButane_UserWinsFieldByField(t *testing.T) {
	config, _ := generate(t, withButane(`
storage:
  files:
  - {path: /etc/rancher/rke2/config.yaml, mode: 0600}
  - {path: /etc/rke2-install.sh, contents: {inline: mine}}
  links:
  - {path: /etc/ssh/sshd_config.d/010-rke2.conf, target: /dev/null}
systemd:
  units:
  - {name: rke2-install.service, enabled: false}`, true))
	assert.Equal(t, []string{"/etc/rancher/rke2/config.yaml 600 true", "/etc/rke2-install.sh 700 true", "rke2-install.service false"}, listing(config))
	assert.Equal(t, rke2Config, decode(t, config.Storage.Files[0].Contents))
	assert.Equal(t, "mine", decode(t, config.Storage.Files[1].Contents))
	assert.Contains(t, *config.Systemd.Units[0].Contents, "ExecStart=")
	assert.Len(t, config.Storage.Links, 1)
}

func TestButane_OptVolume(t *testing.T) {
	for _, c := range []struct {
		butane  string
		os      ignition.OS
		mounted bool
	}{
		{"", "", true},
		{"variant: fcos # not variant: flatcar", "", true},
		{`variant:   "flatcar"`, "", false},
		{"variant: fcos", ignition.OtherOS, false},
		{"variant: flatcar", ignition.SUSEMicro, true},
	} {
		n := withButane(c.butane, true)
		n.OS = c.os
		config, _ := generate(t, n)
		assert.Equal(t, c.mounted, len(config.Storage.Filesystems) == 1, c)
	}
}

func TestButane_StrictTurnsWarningsIntoErrors(t *testing.T) {
	for text, want := range map[string]string{
		"storage:\n  file: []":                                                     "line 2: storage.file: unused key",
		"passwd: {users: [{name: a, sshAuthorizedKeys: [k]}]}":                     "sshAuthorizedKeys: unused key",
		"storage: {files: [{path: /x, mode: 644}]}":                                "add a leading zero",
		"storage: {directories: [{path: /x, mode: 755}]}":                          "add a leading zero",
		"version: 1.5.0\ngrub: {users: []}":                                        "unused key grub, which Butane fcos 1.4.0 does not have",
		"systemd: {units: [{name: a.service, enabled: true, contents: '[Unit]'}]}": "no install section",
	} {
		_, warnings := generate(t, withButane(text, false))
		assert.Contains(t, strings.Join(warnings, "\n"), want)
		_, _, err := ignition.Generate(withButane(text, true))
		assert.ErrorContains(t, err, want)
	}
	generate(t, withButane("storage: {files: [{path: /x, mode: 420}, {path: /y, mode: 0o755}]}", true))
}

func TestButane_Refused(t *testing.T) {
	for text, want := range map[string]string{
		"storage: {files: [{path: /x, contents: {local: f}}]}":                     "storage.files.0.contents.local: local file paths are relative to a files directory",
		"storage: {trees: [{local: d}]}":                                           "--files-dir",
		"storage: {filesystems: [{device: /dev/b, with_mount_unit: true}]}":        "format is required",
		"boot_device: {layout: vax}":                                               "boot_device.layout",
		"ignition: {config: {replace: {source: 'data:,a'}}}":                       "would discard",
		"storage: {files: [{path: /x, contents: {inline: a, source: 'data:,b'}}]}": "only one of",
		"storage: {files: [{path: /x, mode: rw}]}":                                 "cannot unmarshal",
		"passwd:\n  users: [{name: a, password_hash: !locked }]":                   "line 2: YAML takes a leading !",
		"storage: {files: [{path: x}]}":                                            "storage.files.0.path: path not absolute",
		"storage: {files: [{path: /x}, {path: /x}]}":                               "duplicate",
		"storage: {links: [{path: /etc/rancher, target: /var/rancher}]}":           "merged with the generated config",
		"#cloud-config\n- a":                                                       "want a mapping",
	} {
		_, _, err := ignition.Generate(withButane(text, false))
		assert.ErrorContains(t, err, want)
	}
}
