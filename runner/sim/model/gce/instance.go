package gce

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/runner/sim/model/machine"
)

const (
	// StateDisk is a file that says what is on it: nothing, if empty.
	StateDisk = "/dev/disk/by-id/google-master-pd"
	// LocalSSD is such a file too.
	LocalSSD  = "/dev/disk/by-id/google-local-ssd-0"
	stateDir  = "/mnt/disks/master-pd"
	formatted = "ext4"
)

// Instance is a machine whose image has containerd, and whose firewall drops.
type Instance struct {
	*machine.Machine
	Attributes map[string]string
	// Wanted is the last good kube-env that was published.
	Wanted Settings
	// ScriptRuns and KubeletStarts count over all boots.
	ScriptRuns, KubeletStarts int
	// Hung names a static pod, or containerd, that is alive and does not answer.
	Hung string

	project *Project
	// rules holds the chains of iptables, and pods the manifests of the static
	// pods that work, in this boot.
	rules map[string][]string
	pods  map[string]string
}

// Push publishes a change to the kube-env that the instance should take up.
func (i *Instance) Push(changes Settings) {
	maps.Copy(i.Wanted, changes)
	i.PushBad(nil)
}

// PushBad publishes a change that the instance should refuse or undo.
func (i *Instance) PushBad(changes Settings) {
	settings := maps.Clone(i.Wanted)
	maps.Copy(settings, changes)
	i.Attributes["kube-env"] = settings.YAML()
}

func (i *Instance) isServer() bool { return i == i.project.Instances[0] }

func (i *Instance) violate(invariant, format string, args ...any) {
	i.project.Violate(i.Machine, invariant, fmt.Sprintf(format, args...))
}

// Start furnishes a machine that has just been powered on. It returns an error
// only while the disks do.
func (i *Instance) Start() error {
	i.rules, i.pods = map[string][]string{}, map[string]string{}
	errs := []error{
		i.Write("/proc/sys/kernel/hostname", i.Name+".c.sim.internal\n", 0o644),
		i.Write("/usr/bin/containerd", machine.Executable("containerd", ""), 0o755),
	}
	for name := range tools() {
		errs = append(errs, i.Write("/usr/bin/"+name, machine.Executable("gce-"+name, ""), 0o755))
	}
	for name := range strings.FieldsSeq("/usr/bin/runc /usr/bin/containerd-shim-runc-v2 /opt/cni/bin/ptp /opt/cni/bin/host-local /opt/cni/bin/portmap /opt/cni/bin/loopback") {
		errs = append(errs, i.Write(name, "a program that only containerd runs", 0o755))
	}
	for _, dir := range []string{"/dev/disk", "/etc", "/home", "/mnt", "/var"} {
		const bootDisk = "/persist/boot"
		errs = append(errs, i.MkdirAll(dir, 0o755), i.MkdirAll(bootDisk+dir, 0o755), i.SyncPath(bootDisk+dir), i.Bind(bootDisk+dir, dir))
	}
	for device := range i.volumes() {
		if !i.Exists(device) {
			errs = append(errs, i.Publish(device, ""))
		}
	}
	return errors.Join(errs...)
}

func (i *Instance) volumes() map[string]*actionstest.Volume {
	if i.isServer() {
		return map[string]*actionstest.Volume{StateDisk: i.Disks.Zvol}
	}
	return map[string]*actionstest.Volume{LocalSSD: i.Disks.Zvol}
}

// tools returns the programs that run to an end.
func tools() map[string]func(*Instance, *machine.Process) {
	return map[string]func(*Instance, *machine.Process){
		"hostname": func(i *Instance, p *machine.Process) { p.Exit(i.Write("/proc/sys/kernel/hostname", p.Args[0], 0o644)) },
		"blkid": func(i *Instance, p *machine.Process) {
			if i.Text(p.Args[1]) != formatted {
				p.End("exit status 2")
			}
			p.Exit(nil)
		},
		"mkfs.ext4": (*Instance).mkfs, "mount": (*Instance).mount, "ctr": (*Instance).ctr,
		"iptables": (*Instance).listRules, "iptables-restore": (*Instance).restoreRules,
		"sh": func(i *Instance, p *machine.Process) {
			if i.ScriptRuns++; i.ScriptRuns > 1 {
				i.violate("I2", "runs the user's script a second time")
			}
			steps(p, func() error { return nil })
		},
	}
}

// steps makes changes a moment apart, so that a sweep cuts the power between them, and exits.
func steps(p *machine.Process, changes ...func() error) {
	if len(changes) == 0 {
		p.Exit(nil)
	} else if err := changes[0](); err != nil {
		p.Exit(err)
	} else {
		p.Step(path.Base(p.Path) + " takes a step")
		p.After(100*time.Millisecond, func() { steps(p, changes[1:]...) })
	}
}

func (i *Instance) mkfs(p *machine.Process) {
	device := p.Args[len(p.Args)-1]
	const half = "half a file system"
	if content := i.Text(device); content != "" && content != half {
		i.violate("I2", "formats %s, which holds %s", device, content)
	}
	steps(p, func() error { return i.Publish(device, half) }, func() error { return i.Publish(device, formatted) })
}

func (i *Instance) mount(p *machine.Process) {
	device, dir := p.Args[len(p.Args)-2], p.Args[len(p.Args)-1]
	if i.Text(device) != formatted {
		p.Exit(errors.New("wrong fs type"))
		return
	}
	p.Exit(i.Mount(dir, i.volumes()[device]))
}

func (i *Instance) mounted(dir string) (times int) {
	mounts, _ := i.MountPoints()
	return len(slices.DeleteFunc(mounts, func(mount string) bool { return mount != dir }))
}

func (i *Instance) listRules(p *machine.Process) {
	chain := p.Args[len(p.Args)-1]
	p.Stdout = "-P " + chain + " DROP\n" + strings.Join(i.rules[chain], "")
	p.Exit(nil)
}

func (i *Instance) restoreRules(p *machine.Process) {
	input, err := io.ReadAll(p.Stdin)
	for line := range strings.Lines(string(input)) {
		if words := strings.Fields(line); words[0] == "-A" {
			i.rules[words[1]] = append(i.rules[words[1]], line)
		} else if chain, declared := strings.CutPrefix(words[0], ":"); declared {
			i.rules[chain] = nil
		}
	}
	p.Exit(err)
}
