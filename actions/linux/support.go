package linux

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"strings"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/daemon"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/k3s"
)

// HoldK3s has a runner stop k3s, and keep it down until ReleaseK3s or the next boot.
func (n *Node) HoldK3s() error { return files.Update(n.FS, stopFlag, nil, 0o644) }

// ReleaseK3s undoes [Node.HoldK3s], and ends k3s's back-off.
func (n *Node) ReleaseK3s() error {
	return errors.Join(files.Write(n.FS, startNote, nil, 0o644), files.Remove(n.FS, stopFlag))
}

// RestartK3s is [Node.ReleaseK3s], and also has a runner restart a k3s that runs.
func (n *Node) RestartK3s() error {
	return errors.Join(files.Update(n.FS, restartFlag, nil, 0o644), n.ReleaseK3s())
}

// StopK3s ends the k3s that a runner has left.
func (n *Node) StopK3s(ctx context.Context) error { return daemon.New(n.Host, n.Server()).Stop(ctx) }

// K3sStatus returns k3s's process, and the path of the flag that holds it, if any.
func (n *Node) K3sStatus() (process actions.Process, flag string) {
	if files.Present(n.FS, stopFlag) {
		flag = stopFlag
	}
	return n.Launcher.Daemon(n.Server().Name).Process(), flag
}

// Examine checks the host, its inputs, its disk and its clock. It only reads files.
func (n *Node) Examine() []actions.Finding {
	const cgroups, inputs, clock = actions.Check("cgroups"), actions.Check("inputs"), actions.Check("clock")
	findings := []actions.Finding{cgroups.Pass("the memory controller is there")}
	if controllers, _ := files.Text(n.FS, "/sys/fs/cgroup/cgroup.controllers"); !strings.Contains(controllers, "memory") && !files.Present(n.FS, "/sys/fs/cgroup/memory") {
		findings[0] = cgroups.Fail("the kernel has no memory controller, which the kubelet needs", `add "cgroup_memory=1 cgroup_enable=memory" to its command line, and reboot`)
	}
	_, problems := n.Observe()
	_, more := n.Look()
	for _, p := range append(problems, more...) {
		findings = append(findings, inputs.Fail(p.Path+": "+n.Redact(p.Message), cmp.Or(p.Remedy.Advice(), "correct that file")))
	}
	if len(findings) == 1 {
		findings = append(findings, inputs.Pass("the configuration can be followed"))
	}
	volume := n.Layout.Volume
	if !files.Present(n.FS, volume) {
		volume = path.Dir(volume)
	}
	if findings = append(findings, actions.ExamineSpace(n.FS, volume)); n.ClockFault() != nil {
		return append(findings, clock.Fail(fmt.Sprint("k3s waits for ", n.ClockFault()), "check the host's NTP servers, or set the time"))
	}
	return append(findings, clock.Pass(n.Clock.Now().UTC().Format("2006-01-02 15:04:05 UTC")+", which k3s's certificates allow"))
}

// Evidence returns files for a bundle, by their paths, from which a plan can be made. They hold no secret.
func (n *Node) Evidence() map[string][]byte {
	evidence := map[string][]byte{}
	for _, name := range []string{n.Layout.FirstBootDone, n.Layout.VersionNote, nameFile, addOnsFile} {
		if content, err := files.Read(n.FS, name, 1<<20); err == nil {
			evidence[name] = content
		}
	}
	for _, name := range []string{n.Layout.Binary, k3s.SQLiteFile, k3s.EtcdWAL, k3s.Tombstone} {
		if files.Present(n.FS, name) {
			evidence[name] = []byte("This stands for what the node has under this name.\n")
		}
	}
	maps.Copy(evidence, n.CensorConfigs())
	return evidence
}
