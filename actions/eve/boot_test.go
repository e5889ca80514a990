package eve_test

import (
	"io/fs"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/actions/files"
)

const nodeInfo = "/persist/status/zedagent/EdgeNodeInfo/global.json"

func TestPrepareHost_GoesOnWithoutAModuleOrAWritablePersist(t *testing.T) {
	withRig(t, func(r *rig) {
		persist := actionstest.NewDisk()
		require.NoError(t, r.fs.Mkdir("/persist", 0o755))
		require.NoError(t, r.fs.Mount("/persist", persist))
		persist.Fail(syscall.ENOSPC)
		r.write("/var/log/old", "", "/etc/fstab", "proc /proc proc\n")
		r.failing = "vhost_net"
		r.twice(r.PrepareHost)

		assert.Equal(t, []string{"modprobe -a tun vhost_net fuse iscsi_tcp dm_crypt", "iscsid start", "mount --make-rshared /"}, r.ran)
		assert.Equal(t, "proc /proc proc\ncgroup /sys/fs/cgroup cgroup defaults 0 0\n", r.text("/etc/fstab"))
		logs, _ := r.fs.Readlink("/var/log")
		assert.Equal(t, "/persist/kubelog", logs)

		persist.Fail(nil)
		r.twice(r.LoadRecord)
		assert.Equal(t, "v1.34.2+k3s1\n", r.text("/persist/kubelog/initial_k3s_version"))
	})
}

func TestAwaitIdentity_NamesWhatIsMissingAndKeepsTheNameForOneBoot(t *testing.T) {
	withRig(t, func(r *rig) {
		assert.Contains(t, r.stuck(r.AwaitIdentity), "the controller to name the device")
		r.write(nodeInfo, `{"DeviceName":"Edge_1"}`, "/proc/sys/kernel/hostname", "localhost\n")
		assert.Contains(t, r.stuck(r.AwaitIdentity), `"localhost" is not a UUID`)
		r.write("/proc/sys/kernel/hostname", "3f8a2b10-6c4d-4e59-9a71-0b2c4d6e8f01\n", "/run/eve-release", "16.0.0-k\n")
		r.twice(r.AwaitIdentity)
		assert.Equal(t, "PRETTY_NAME=\"16.0.0-k\"\n", r.text("/etc/os-release"))

		r.write(nodeInfo, `{"DeviceName":"renamed"}`, actions.EVEK3sBinary, "v1.34.2+k3s1")
		r.twice(r.AwaitIdentity, r.prepareK3s)
		assert.Equal(t, "node-name: edge-1\n", r.text("/etc/rancher/k3s/config.yaml.d/00-nodename.yaml"))
	})
}

func TestMountVarLib(t *testing.T) {
	withRig(t, func(r *rig) {
		r.write("/var/lib/all_components_initialized", "")
		assert.False(t, r.Observe().Disk.Known, "a marker is believed before the mount")

		r.write("/run/eve.persist_type", "btrfs\n")
		require.ErrorContains(t, r.MountVarLib(r.ctx), `"btrfs", not ext4 or zfs`)

		r.write("/run/eve.persist_type", "ext4\n")
		r.twice(r.MountVarLib)
		require.NoError(t, files.Remove(r.fs, "/run/nodefsm")) // as if the runner had died just after the mount
		r.twice(r.MountVarLib)
		assert.Equal(t, []string{"mount --bind /persist/vault/kube /var/lib"}, r.ran)
		assert.Equal(t, actions.Disk{Known: true}, r.Observe().Disk)
	})
	withRig(t, func(r *rig) {
		const zvol = "/dev/zvol/persist/etcd-storage"
		r.write("/run/eve.persist_type", "zfs\n")
		assert.Contains(t, r.stuck(r.MountVarLib), zvol)
		require.NoError(t, files.MakeDir(r.fs, "/dev/zvol/persist"))
		require.NoError(t, r.fs.Mknod(zvol, fs.ModeDevice|0o600, 1))
		require.NoError(t, r.MountVarLib(r.ctx))
		assert.Equal(t, []string{"mount " + zvol + " /var/lib"}, r.ran)
	})
}

func TestReboot_RecordsItsReasonAndIsDoneOnlyInALaterBoot(t *testing.T) {
	withRig(t, func(r *rig) {
		require.ErrorContains(t, r.Reboot(r.ctx), "boot ID")
		r.write("/proc/sys/kernel/random/boot_id", "first\n", "/persist/boot-reason", "BootReasonUpdate\n", "/persist/kubelog/k3s.log", "")
		r.memory = actions.Memory{Stage: actions.StageJoining, Reboots: 2, BootID: "first"}
		require.ErrorContains(t, r.Reboot(r.ctx), "still up")

		r.fs.Cut(actionstest.LoseAll())
		assert.Equal(t, "BootReasonUpdate\n", r.text("/persist/boot-reason"))
		assert.Equal(t, " [2026-03-01 12:00:00]: BootReasonKubeTransition, retry 2 of joining a cluster\n", r.text("/persist/reboot-reason"))
		assert.True(t, strings.HasSuffix(r.text("/var/lib/transition-to-cluster"), " 2\n"))

		r.write("/proc/sys/kernel/random/boot_id", "second\n")
		r.twice(r.Reboot)
		assert.Equal(t, []string{"reboot"}, r.ran)
	})
}
