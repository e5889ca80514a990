package cloud

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/cloud/internal/disks"
	"github.com/nodefsm/nodefsm/actions/cloud/internal/firewall"
	"github.com/nodefsm/nodefsm/actions/cloud/internal/kubeenv"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/internal/logfile"
)

const (
	hostnameFile = "/proc/sys/kernel/hostname"
	// stateDir holds what a server must not lose: etcd's data and its keys.
	stateDir   = "/mnt/disks/master-pd"
	scriptFile = home + "/user-script"
	scriptLog  = "/var/log/k8s-user-startup-script.log"

	unsettled = "\nThis Kubernetes node is being set up, or is stuck. To see which:\n  noderunner status\n\n"
)

func (n *instance) run(ctx context.Context, program string, args ...string) (string, error) {
	out, err := n.host.Launcher.Run(ctx, actions.Command{Path: program, Args: args})
	return strings.TrimSpace(string(out)), err
}

// AwaitNetwork implements [actions.CloudHost].
func (n *instance) AwaitNetwork(ctx context.Context) error {
	n.announce(unsettled)
	err := actions.Await(ctx, n.host.Clock, n.host.Changes, time.Second, func() string {
		if _, err := n.host.Network.DefaultAddress(); err != nil {
			return fmt.Sprintf("the network (%v)", err)
		}
		if name := n.shortName(); name == "" || name == "localhost" || name == "(none)" {
			return "a host name"
		}
		return ""
	})
	if err == nil && strings.Contains(n.text(hostnameFile), ".") {
		_, err = n.run(ctx, "hostname", n.shortName())
	}
	return err
}

func (n *instance) shortName() string {
	short, _, _ := strings.Cut(n.text(hostnameFile), ".")
	return strings.ToLower(short)
}

// name returns that of the Node.
func (n *instance) name(env *kubeenv.Env) string { return cmp.Or(env.Kubelet.Name, n.shortName()) }

// unmountedSSD is a local SSD that the node runs without.
type unmountedSSD struct {
	disks.Disk
	err error
}

// MountDisks implements [actions.CloudHost].
func (n *instance) MountDisks(ctx context.Context) error {
	n.learn(func(k *known) { k.backup = nil }) // of a push that was withdrawn
	ssds, err := disks.LocalSSDs(n.host.FS)
	if err != nil {
		return err
	}
	for _, ssd := range ssds {
		if !slices.ContainsFunc(n.know().unmounted, func(u unmountedSSD) bool { return u.Disk == ssd }) { // those are the chore's
			_ = n.mountSSD(ctx, ssd) // the status names a failure
		}
	}
	server := n.env().Server
	if server == nil || server.StateDisk == "" {
		return context.Cause(ctx)
	}
	err = disks.Disk{Device: server.StateDisk, Dir: stateDir}.Mount(ctx, n.host)
	if err != nil && !files.Present(n.host.FS, server.StateDisk) {
		return fmt.Errorf("the state disk %s is not attached; to do without one, set STATE_DISK to none", server.StateDisk)
	}
	return err
}

// RetrySSDs implements [actions.CloudHost].
func (n *instance) RetrySSDs(ctx context.Context) (err error) {
	for _, ssd := range n.know().unmounted {
		err = errors.Join(err, n.mountSSD(ctx, ssd.Disk))
	}
	return err
}

func (n *instance) mountSSD(ctx context.Context, ssd disks.Disk) error {
	limited, cancel := actions.WithTimeout(ctx, n.host.Clock, 2*time.Minute)
	defer cancel()
	err := ssd.Mount(limited, n.host)
	if err != nil {
		_ = n.host.FS.Remove(ssd.Dir) // if it is empty; or a pod could take the boot disk for the SSD
	}
	n.learn(func(k *known) {
		k.unmounted = slices.DeleteFunc(slices.Clone(k.unmounted), func(u unmountedSSD) bool { return u.Disk == ssd })
		if err != nil {
			k.unmounted = append(k.unmounted, unmountedSSD{ssd, err})
		}
	})
	actions.Progressed(ctx)
	return err
}

// SetFirewall implements [actions.CloudHost].
func (n *instance) SetFirewall(ctx context.Context) error {
	env := n.env()
	return firewall.Rules{Pods: env.PodRange, Direct: env.NoMasquerade, ConcealMetadata: env.ConcealMetadata}.Apply(ctx, n.host.Launcher)
}

// announce sets the message of the day. An image whose /etc is read-only does without.
func (n *instance) announce(message string) {
	_ = files.Update(n.host.FS, "/etc/motd", []byte(message), 0o644)
}

func (n *instance) welcome(ctx context.Context, env *kubeenv.Env) {
	version, _ := n.run(ctx, binary(env, "kubelet"), "--version") // it worked when the release was staged
	n.announce(fmt.Sprintf("\nThis node runs %s.\n  Its state:           noderunner status\n  Source and licences: %s/kubernetes\n\n",
		version, releaseDir(env.Release)))
}

// RotateLogs implements [actions.CloudHost].
func (n *instance) RotateLogs(ctx context.Context) (err error) {
	for _, log := range []string{LogFile, containerdLog, kubeletLog} {
		err = errors.Join(err, logfile.Rotate(ctx, n.host.FS, log))
	}
	return err
}

const scriptStarted, scriptSucceeded = "has not finished", "succeeded"

// RunUserScript implements [actions.CloudHost]. The start is recorded first, so
// that a script which reboots the node does not run again.
func (n *instance) RunUserScript(ctx context.Context) error {
	script := n.env().Attributes.UserScript
	if started, err := files.Exists(n.host.FS, actions.CloudScriptResult); err != nil || started || strings.TrimSpace(script) == "" {
		return err
	}
	record := func(result string) error {
		return files.Write(n.host.FS, actions.CloudScriptResult, []byte(result+"\n"), 0o644)
	}
	if err := files.Write(n.host.FS, scriptFile, []byte(script), 0o700); err != nil {
		return err
	}
	if err := record(scriptStarted); err != nil {
		return err
	}
	if _, err := n.run(ctx, "sh", "-c", `exec "$0" >>"$1" 2>&1`, scriptFile, scriptLog); err != nil {
		return errors.Join(err, record("failed: "+err.Error()))
	}
	// No success is claimed for work that a power cut could still undo.
	if err := n.host.FS.SyncAll(home); err != nil {
		return err
	}
	return record(scriptSucceeded)
}

// ReportUserScript implements [actions.CloudHost].
func (n *instance) ReportUserScript(context.Context) error {
	if result := n.text(actions.CloudScriptResult); result != "" && result != scriptSucceeded {
		return fmt.Errorf("the start-up script %s; see %s, and delete %s to run it again at the next boot or push",
			result, scriptLog, actions.CloudScriptResult)
	}
	return nil
}
