//go:build lab

// Package floor is the least that brings an EVE lab node up: noderunner's
// downloads, programs, manifests, waits and snapshot in noderunner's order, with
// no state, log, marker or repair. It syncs once, for the snapshot.
package floor

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/standin/kube"
)

// What any driver of the node has to provide, and an observer can look for.
const (
	Node             = "node1"
	ContainerdSocket = "/run/containerd-user/containerd.sock"
	DHCPSocket       = "/run/cni/dhcp.sock"
	SnapshotDir      = "/persist/vault/kube-save-var-lib"
)

// pause is that between two looks at anything.
const pause = 20 * time.Millisecond

const prepareHost = `
mkdir -p /run/lock /run/kube /run/containerd-user /etc/rancher/k3s/config.yaml.d /etc/rancher/node /persist/kubelog /opt/cni/bin
rm -rf /var/log; ln -s /persist/kubelog /var/log
for module in tun vhost_net fuse iscsi_tcp; do modprobe $module; done
iscsid start
mount --make-rshared /
/hostfs/containers/services/pillar/rootfs/opt/zededa/bin/vaultmgr waitUnsealed
mkdir -p /persist/vault/kube; mount --bind /persist/vault/kube /var/lib
echo 'node-name: ` + Node + `' >/etc/rancher/k3s/config.yaml.d/00-nodename.yaml
echo floor >/etc/rancher/node/password
cp /usr/libexec/cni/* /usr/bin/eve-bridge /opt/cni/bin
ln -s ` + actions.EVEK3sBinary + ` ` + actions.K3sBundleBin + `/runc ` + actions.K3sBundleBin + `/containerd-shim-runc-v2 /opt/cni/bin/host-local /usr/bin`

const takeSnapshot = `
cp -a /var/lib ` + SnapshotDir + `.tmp
sync -f /persist
mv ` + SnapshotDir + `.tmp ` + SnapshotDir

// Run brings the node up, from nothing if it is blank, and then starts k3s again
// whenever it ends. It returns only on failure.
func Run(ctx context.Context, blank bool) error {
	if err := Shell(prepareHost); err != nil {
		return err
	}
	if blank {
		if err := installK3s(ctx); err != nil {
			return err
		}
	}
	_, containerdErr := start(actions.K3sBundleBin+"/containerd", "--config", "/etc/containerd/config-k3s.toml")
	_, dhcpErr := start("/opt/cni/bin/dhcp", "daemon")
	if err := errors.Join(containerdErr, dhcpErr, Poll(ctx, func() error { return Accepts(ContainerdSocket) })); err != nil {
		return err
	}
	for ; ; blank = false {
		k3s, err := start("/usr/bin/k3s", "server")
		if err != nil {
			return err
		}
		if blank {
			if err := errors.Join(installAddOns(ctx), stop(k3s), Shell(takeSnapshot)); err != nil {
				return err
			}
		}
		_ = k3s.Wait() // however it ended
	}
}

// start runs a daemon in a process group of its own.
func start(path string, args ...string) (*exec.Cmd, error) {
	cmd := exec.Command(path, args...)
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = os.Stdout, os.Stderr, &syscall.SysProcAttr{Setsid: true}
	return cmd, cmd.Start()
}

// stop ends k3s in order, and fails if it ends otherwise. The signal goes to the
// server, the child of a process that only keeps its log. If that parent died,
// each of its threads would signal the server, and a second signal cuts the stop short.
func stop(k3s *exec.Cmd) error {
	if err := Shell(`pkill -TERM -P "$1"`, strconv.Itoa(k3s.Process.Pid)); err != nil {
		return err
	}
	return k3s.Wait()
}

// Shell runs a script, whose output it shows only if that fails.
func Shell(script string, args ...string) error {
	if output, err := exec.Command("sh", append([]string{"-ec", script, "sh"}, args...)...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s\n%w: %s", script, err, output)
	}
	return nil
}

// Poll tries each condition in turn until it returns nil. When ctx ends it
// returns what was lacking.
func Poll(ctx context.Context, conditions ...func() error) error {
	for _, condition := range conditions {
		for err := condition(); err != nil; err = condition() {
			if !kube.Pause(ctx, pause) {
				return errors.Join(context.Cause(ctx), err)
			}
		}
	}
	return nil
}

// Accepts returns nil if a Unix socket accepts a connection.
func Accepts(socket string) error {
	conn, err := net.Dial("unix", socket)
	if err != nil {
		return err
	}
	return conn.Close()
}

// Connect waits until the API server is ready.
func Connect(ctx context.Context) (api *kube.Client, err error) {
	err = Poll(ctx,
		func() (err error) { api, err = kube.Open(actions.KubeconfigFile); return err },
		func() error { return api.Ready(ctx) })
	return api, err
}
