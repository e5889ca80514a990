package eve

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/mod/semver"

	"github.com/nodefsm/nodefsm/runner/sim/model/kube"
	"github.com/nodefsm/nodefsm/runner/sim/model/machine"
)

// Update is how an add-on takes "update-component --upgrade".
type Update int

// An add-on that is not Current differs from its expected version.
const (
	Current Update = iota
	Succeeds
	Fails
	Hangs
)

func (c *Controller) install(site *machine.Site) {
	for name, program := range map[string]func(*Device, *machine.Process){
		"true":             func(_ *Device, p *machine.Process) { p.Exit(nil) },
		"daemon":           func(*Device, *machine.Process) {},
		"dhcp":             func(_ *Device, p *machine.Process) { listen(p, "/run/cni/dhcp.sock") },
		"virtctl":          func(_ *Device, p *machine.Process) { listen(p, ":"+after(p.Args, "--port")) },
		"mount":            func(d *Device, p *machine.Process) { p.Exit(d.mount(p.Args)) },
		"zedkube":          func(d *Device, p *machine.Process) { p.Exit(d.reportUpdate(p.Args)) },
		"vaultmgr":         (*Device).waitUnsealed,
		"update-component": (*Device).updateComponent,
		"reboot": func(d *Device, p *machine.Process) {
			c.OnReboot(d)
			p.Exit(nil)
		},
	} {
		site.Programs[name] = func(p *machine.Process) { program(c.device(p.Machine), p) }
	}
}

func after(args []string, flag string) string {
	if i := slices.Index(args, flag); i >= 0 && i+1 < len(args) {
		return args[i+1]
	}
	return ""
}

func listen(p *machine.Process, socket string) {
	if err := errors.Join(p.MkdirAll("/run/cni", 0o700), p.Listen(socket)); err != nil {
		p.Exit(err)
	}
}

func (d *Device) mount(args []string) error {
	switch {
	case slices.Equal(args, []string{"--make-rshared", "/"}):
		return nil
	case len(args) == 3 && args[0] == "--bind":
		return d.Bind(args[1], args[2])
	case len(args) == 2 && args[0] == zvol && d.Exists(zvol):
		return d.Mount(args[1], d.Disks.Zvol)
	}
	return fmt.Errorf("mount: cannot mount %q", args)
}

func (d *Device) waitUnsealed(p *machine.Process) {
	if d.Unsealed() {
		p.Exit(nil)
		return
	}
	p.After(pillarPace, func() { d.waitUnsealed(p) })
}

// zedkube stores these names as their places in the list.
const (
	components = "unknown containerd k3s multus kubevirt cdi longhorn"
	statuses   = "unknown download download_failed in_progress failed completed"
)

// Reported returns what the controller was last told of an update, such as "k3s failed".
func (d *Device) Reported() string {
	var last struct{ Component, Status int }
	if json.Unmarshal([]byte(d.Text(UpdateStatusFile)), &last) != nil {
		return ""
	}
	return strings.Fields(components)[last.Component] + " " + strings.Fields(statuses)[last.Status]
}

// reportUpdate is "zedkube pubKubeClusterUpdateStatus".
func (d *Device) reportUpdate(args []string) error {
	if len(args) < 5 || args[0] != "pubKubeClusterUpdateStatus" {
		return errors.New("zedkube: wrong arguments")
	}
	component := slices.Index(strings.Fields(components), args[2])
	status := slices.Index(strings.Fields(statuses), args[3])
	if component < 0 || status < 0 {
		return errors.New("zedkube: unknown component or status")
	}
	return d.Publish(UpdateStatusFile, fmt.Sprintf(`{"CurrentNode":%q,"Component":%d,"Status":%d,"DestinationKubeUpdateVersion":%s,%s}`,
		args[1], component, status, args[4], errorFields(append(args, "")[5])))
}

func (d *Device) updateComponent(p *machine.Process) {
	api, err := d.controller.fleet.API(d.Machine)
	name := after(p.Args, "--component")
	update := d.controller.Components[name]
	exit := func(ok bool) {
		if !ok {
			err = errors.New("update-component: no")
		}
		p.Exit(err)
	}
	order := 0 // of the expected KubeVirt against the one that runs
	if err == nil && name == "kubevirt" {
		running := kube.Field[string](api.Find(kube.KubeVirt, "kubevirt/kubevirt"), "status", "operatorVersion")
		order = semver.Compare(after(strings.Fields(p.Text(after(p.Args, "--versions-file"))), "kubevirt:"), running)
	}
	switch {
	case err != nil:
		p.Exit(err)
	case slices.Contains(p.Args, "--check-api-ready"):
		exit(len(api.Of(kube.Node)) > 0)
	case slices.Contains(p.Args, "--check-comp-ready"):
		exit(ComponentReady(api.Store, name))
	case slices.Contains(p.Args, "--compare"):
		exit(update == Current && order == 0)
	case !slices.Contains(p.Args, "--upgrade"):
		exit(false)
	case update != Hangs:
		p.After(time.Minute, func() {
			if order > 0 && update != Fails {
				err = applyFile(api.Store, p.Text("/etc/kubevirt-operator.yaml"))
			}
			if update == Succeeds {
				delete(d.controller.Components, name)
				p.Step("update-component upgrades " + name)
			}
			exit(update != Fails)
		})
	}
}

func applyFile(store *kube.Store, text string) error {
	objects, err := kube.Parse(text)
	for _, o := range objects {
		err = errors.Join(err, store.Apply(o.Ref, o.Doc))
	}
	return err
}

// ComponentReady reports whether multus, kubevirt, cdi or longhorn is up.
func ComponentReady(store *kube.Store, name string) bool {
	switch name {
	case "multus":
		return store.Rolled("kube-system/kube-multus-ds")
	case "kubevirt":
		return store.Available("kubevirt/virt-controller")
	case "cdi":
		return store.Available("cdi/cdi-operator")
	}
	return name == "longhorn" && store.Rolled("longhorn-system/longhorn-manager") &&
		store.Rolled("longhorn-system/engine-image-ei") && store.Rolled("longhorn-system/longhorn-csi-plugin")
}
