package ignition_test

import (
	"strings"
	"testing"

	"github.com/coreos/ignition/v2/config/v3_3/types"
	"github.com/stretchr/testify/assert"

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
		"storage:\n  file: []":                                                     "line 2: storage.file: unknown key",
		"passwd: {users: [{name: a, sshAuthorizedKeys: [k]}]}":                     "sshAuthorizedKeys: unknown key",
		"storage: {files: [{path: /x, mode: 644}]}":                                "write 0644",
		"storage: {directories: [{path: /x, mode: 400}]}":                          "write 0400",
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
		"storage: {files: [{path: /x, contents: {local: f}}]}":                     "storage.files[0].contents.local: not supported",
		"storage: {trees: [{local: d}]}":                                           "storage.trees: not supported",
		"storage: {filesystems: [{device: /dev/b, with_mount_unit: true}]}":        "with_mount_unit: not supported",
		"boot_device: {layout: x86_64}":                                            "boot_device: not supported",
		"ignition: {config: {replace: {inline: '{}'}}}":                            "would discard",
		"storage: {files: [{path: /x, contents: {inline: a, source: 'data:,b'}}]}": "not both",
		"storage: {files: [{path: /x, mode: 0648}]}":                               "want a whole number",
		"storage: {files: [{path: x}]}":                                            "storage.files.0.path: path not absolute",
		"storage: {files: [{path: /x}, {path: /x}]}":                               "duplicate",
		"storage: {links: [{path: /etc/rancher, target: /var/rancher}]}":           "merged with the generated config",
		"#cloud-config\n- a":                                                       "want a mapping",
	} {
		_, _, err := ignition.Generate(withButane(text, false))
		assert.ErrorContains(t, err, want)
	}
}
