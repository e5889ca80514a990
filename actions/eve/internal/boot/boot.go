// Package boot takes the steps of every start, up to a mounted /var/lib.
package boot

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
	"github.com/nodefsm/nodefsm/actions/eve/internal/pillar"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/internal/input"
	"github.com/nodefsm/nodefsm/actions/k3s"
)

const (
	zvol = "/dev/zvol/persist/etcd-storage"
	// These say what this boot has done, to a runner that is started again.
	preparedFlag = actions.RunDir + "/host-prepared"
	identityFile = actions.RunDir + "/device-name"

	cgroupLine = "cgroup /sys/fs/cgroup cgroup defaults 0 0\n"
)

// Steps implements [actions.Booter].
type Steps struct{ *device.Device }

// PrepareHost implements [actions.Booter]. A module or iscsid that fails is
// logged and no more: k3s is of use without virtual machines or volumes.
func (s Steps) PrepareHost(ctx context.Context) error {
	s.Tolerate("a note of the initial k3s version", s.NoteInitialVersion())
	if files.Present(s.FS, preparedFlag) {
		return nil
	}
	for _, dir := range []string{"/run/lock", "/run/kube", k3s.DropInDir} {
		if err := files.MakeDir(s.FS, dir); err != nil {
			return err
		}
	}
	if err := errors.Join(s.linkLogs(), s.listCgroup(), s.FS.Chmod("/dev/null", 0o666)); err != nil {
		return err
	}
	for _, optional := range [][]string{{"modprobe", "-a", "tun", "vhost_net", "fuse", "iscsi_tcp", "dm_crypt"}, {"/usr/sbin/iscsid", "start"}} {
		s.Tolerate(strings.Join(optional, " "), s.run(ctx, optional...))
	}
	if err := s.run(ctx, "mount", "--make-rshared", "/"); err != nil {
		return err
	}
	return files.Write(s.FS, preparedFlag, nil, 0o644)
}

// NoteInitialVersion records the built-in version of k3s, once in a device's life. It
// waits for a start at which that version is known.
func (s Steps) NoteInitialVersion() error {
	if info, err := s.FS.Stat(device.InitialVersionFile); files.IgnoreMissing(err) != nil || err == nil && info.Size() > 0 || s.Settings.Unknown {
		return err
	}
	return files.Write(s.FS, device.InitialVersionFile, []byte(s.Settings.Versions.K3s+"\n"), 0o644)
}

func (s Steps) linkLogs() error {
	const logs = "/var/log"
	if target, _ := s.FS.Readlink(logs); target == device.LogDir {
		return nil
	}
	if err := files.Remove(s.FS, logs); err != nil {
		return err
	}
	return files.Link(s.FS, device.LogDir, logs)
}

func (s Steps) listCgroup() error {
	const fstab = "/etc/fstab"
	content, err := files.Read(s.FS, fstab, 1<<20)
	if files.IgnoreMissing(err) != nil || strings.Contains(string(content), cgroupLine) {
		return err
	}
	return files.Append(s.FS, fstab, cgroupLine)
}

// AwaitIdentity implements [actions.Booter]. A rename takes effect at the next boot.
func (s Steps) AwaitIdentity(ctx context.Context) error {
	var id device.Identity
	patience := s.Clock.Uptime() + time.Minute
	err := s.Await(ctx, time.Second, func() string {
		actions.Advise(ctx, pillar.NoDeviceName)
		// The copy in /persist is then a leftover, from before any rename.
		if s.Since(device.April) && !files.Present(s.FS, pillar.LaterNodeInfoTopic) && s.Clock.Uptime() < patience {
			return "the controller to name the device, in " + pillar.LaterNodeInfoTopic
		}
		name, node, err := pillar.DeviceName(s.FS)
		if err != nil {
			return input.Missing("the controller to name the device, in "+pillar.NodeInfoTopic, err)
		}
		id = device.Identity{DeviceName: name, Node: node, UUID: s.Text("/proc/sys/kernel/hostname")}
		if !pillar.IsUUID(id.UUID) {
			return fmt.Sprintf("the device to be onboarded: its host name %q is not a UUID", id.UUID)
		}
		if s.Text(device.ReleaseFile) == "" {
			actions.Advise(ctx, "") // the name is not at fault
			return device.ReleaseFile
		}
		return ""
	})
	if err != nil {
		return err
	}
	if node := s.Text(identityFile); node != "" {
		id.Node = node
	}
	s.SetIdentity(id)
	return errors.Join(
		files.Update(s.FS, identityFile, []byte(id.Node), 0o644),
		files.Update(s.FS, "/etc/os-release", fmt.Appendf(nil, "PRETTY_NAME=%q\n", s.Text(device.ReleaseFile)), 0o644))
}

const vaultSealed actions.Remedy = `Vault sealed: check in the controller that the device is online and has passed attestation. ` +
	`After a change of firmware or EVE it needs its key from there.`

// AwaitVault implements [actions.Booter].
func (s Steps) AwaitVault(ctx context.Context) error {
	actions.Advise(ctx, vaultSealed)
	actions.Waiting(ctx, "the vault to be unsealed")
	if _, err := s.Launcher.Run(ctx, pillar.WaitUnsealed()); err != nil {
		return vaultSealed.Errorf("the vault is still sealed: %w", err)
	}
	return nil
}

// MountVarLib implements [actions.Booter].
func (s Steps) MountVarLib(ctx context.Context) error {
	mounts, err := s.FS.MountPoints()
	if err != nil {
		return err
	}
	if !slices.Contains(mounts, device.VarLib) || !s.isOwnMount() {
		if err := s.mount(ctx); err != nil {
			return err
		}
	}
	defer s.Changes.Notify()
	return s.NoteMounted()
}

// isOwnMount tells an earlier attempt's mount from one that the image came with.
// A zvol cannot be mounted in the same place twice.
func (s Steps) isOwnMount() bool {
	mounted, _ := s.FS.Inode(device.VarLib)
	source, err := s.FS.Inode(device.Ext4Root)
	return s.Mounted() || err == nil && source.Number == mounted.Number || files.Present(s.FS, device.VarLib+"/lost+found")
}

func (s Steps) mount(ctx context.Context) error {
	switch kind := s.Text(device.PersistTypeFile); kind {
	case "ext4":
		if err := files.MakeDir(s.FS, device.Ext4Root); err != nil {
			return err
		}
		return s.run(ctx, "mount", "--bind", device.Ext4Root, device.VarLib)
	case "zfs":
		if err := s.Await(ctx, 250*time.Millisecond, func() string {
			if info, err := s.FS.Stat(zvol); err != nil || info.Mode()&fs.ModeDevice == 0 {
				return "vaultmgr to make the block device " + zvol
			}
			return ""
		}); err != nil {
			return err
		}
		return s.run(ctx, "mount", zvol, device.VarLib)
	default:
		return fmt.Errorf("%s says %.40q, not ext4 or zfs", device.PersistTypeFile, kind)
	}
}

func (s Steps) run(ctx context.Context, line ...string) error {
	_, err := s.Run(ctx, 2*time.Minute, actions.Command{Path: line[0], Args: line[1:]})
	return err
}
