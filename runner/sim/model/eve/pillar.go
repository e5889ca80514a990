package eve

import (
	"cmp"
	"errors"
	"io/fs"
	"net/netip"
	"path"
	"slices"
	"time"

	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/runner/sim/model/kube"
	"github.com/nodefsm/nodefsm/runner/sim/model/machine"
)

const (
	// Release is the version of EVE that every device runs.
	Release = "16.0.0-sim"

	zvol       = "/dev/zvol/persist/etcd-storage"
	pillarPace = time.Second
	drainLimit = time.Minute
)

// Faults are the ways in which a device's pillar can be slow. Call
// [Device.Follow] after changing one.
type Faults struct {
	// Nameless keeps zedagent from publishing the device's name.
	Nameless bool
	// Sealed keeps the vault from being unsealed.
	Sealed bool
	// Silent keeps zedkube from publishing or withdrawing the cluster status.
	Silent bool
	// TokenEncrypted and AddressDown make that status unusable.
	TokenEncrypted, AddressDown bool
}

// Device is a machine with pillar on it.
type Device struct {
	*machine.Machine
	Faults
	ClusterAddress netip.Prefix
	// Later makes pillar use the paths and shapes of releases from April 2026 on.
	Later bool
	// Wish is the cluster that the controller wants the device in, or nil.
	Wish *Cluster
	// Config and Status are the clusters that pillar has published, or nil.
	Config, Status *Cluster
	// K3sVersion and Override are the controller's settings. Asked lists every
	// value that the first has been given.
	K3sVersion, Override string
	Asked                []string

	gaps       [inputs]gap
	topicsGone bool
	controller *Controller
	boot       pillarBoot
}

// pillarBoot is what pillar forgets at a reboot.
type pillarBoot struct {
	named, configured, unsealed, registered, following bool
	status                                             string
	draining                                           time.Duration
}

// Start starts pillar on a machine that has just been powered on.
func (d *Device) Start() {
	d.boot, d.Status = pillarBoot{}, nil
	kind := "ext4\n"
	if d.ZFS {
		kind = "zfs\n"
	}
	machine.Must(d.Mount("/run", actionstest.NewTmpfs()))
	machine.Must(d.Write("/run/eve.persist_type", kind, 0o644))
	machine.Must(d.Write("/run/eve-release", Release+"\n", 0o644))
	d.Follow()
}

// Want changes the controller's wish for the device.
func (d *Device) Want(c *Cluster) {
	d.Wish = c
	d.Follow()
}

// Follow makes pillar take steps, one a second, until it has none to take.
func (d *Device) Follow() {
	if d.controller == nil || !d.On() || d.boot.following {
		return
	}
	d.boot.following = true
	d.After(pillarPace, func() {
		d.boot.following = false
		if take := d.next(); take != nil {
			_ = take() // what fails, on a full disk say, is still to do
			d.Follow()
		}
	})
}

// Settled reports whether pillar has told the runner all that it is going to.
func (d *Device) Settled() bool { return d.On() && d.next() == nil }

// Unsealed reports whether the vault is open.
func (d *Device) Unsealed() bool { return d.On() && d.boot.unsealed }

func (d *Device) next() func() error {
	switch gap := d.nextGap(); {
	case gap != nil:
		return gap
	case !d.boot.named && !d.Nameless && !d.Withholds(NodeInfo):
		return d.publishName
	case !d.boot.unsealed && !d.Sealed:
		return d.unseal
	case d.Withholds(ClusterTopics):
		return nil
	case !d.boot.configured || d.Config != d.Wish:
		return d.publishConfig
	case d.Silent || !d.boot.unsealed:
		return nil
	case d.Config == nil && d.Status != nil:
		return d.leave
	case d.Config != nil && (d.Status != d.Config || d.boot.status != d.statusTopic(d.Config)):
		return d.publishStatus
	case d.Config != nil && d.Has(d.ClusterAddress.Addr()) == d.AddressDown:
		return d.toggleAddress
	case d.Config != nil && d.Config.Registers && d.Founds(d.Config) && !d.boot.registered:
		return d.register
	}
	return nil
}

// Founds reports whether the device is a cluster's bootstrap node.
func (d *Device) Founds(c *Cluster) bool { return c.Founder == d.ClusterAddress.Addr() }

// TakeName is the controller's renaming of the device. In the older layout pillar's note of it outlasts a reboot.
func (d *Device) TakeName(name string) error {
	d.Name = name
	return d.publishName()
}

func (d *Device) publishName() error {
	err := d.publish(d.zedagentTopic("EdgeNodeInfo"), d.infoTopic())
	d.boot.named = err == nil
	return err
}

// publish leaves a file alone that already says the same.
func (d *Device) publish(name, text string) error {
	if d.Text(name) == text {
		return nil
	}
	return d.Publish(name, text)
}

func (d *Device) unpublish(name string) error {
	if err := d.Remove(name); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return d.Sync(path.Dir(name))
}

func (d *Device) unseal() error {
	machine.Must(d.Mount("/persist/vault", d.Disks.Vault))
	d.boot.unsealed = true
	if d.ZFS {
		d.After(pillarPace, func() {
			machine.Must(cmp.Or(d.MkdirAll(path.Dir(zvol), 0o755), d.Mknod(zvol, fs.ModeDevice|0o660, 1)))
		})
	}
	return cmp.Or(d.MkdirAll("/persist/vault/volumes", 0o755), d.SyncPath("/persist/vault/volumes"))
}

func (d *Device) publishConfig() (err error) {
	if name := d.zedagentTopic("EdgeNodeClusterConfig"); d.Wish == nil && !d.Later {
		err = d.unpublish(name)
	} else {
		err = d.publish(name, d.configTopic(d.Wish))
	}
	if err != nil {
		return err
	}
	d.boot.configured = true
	d.noteTopicsGone(false)
	if d.Config != d.Wish {
		d.Config, d.boot.registered = d.Wish, false
		d.controller.OnPublish(d, d.Config)
	}
	return nil
}

func (d *Device) publishStatus() error {
	d.Status, d.boot.status, d.boot.draining = d.Config, d.statusTopic(d.Config), 0
	return d.Publish(StatusFile, d.boot.status)
}

func (d *Device) toggleAddress() error {
	if d.Addresses = nil; !d.AddressDown {
		d.Addresses = []netip.Addr{d.ClusterAddress.Addr()}
	}
	return nil
}

func (d *Device) register() error {
	err := d.publish(RegistrationFile, registration)
	d.boot.registered = err == nil
	return err
}

// leave deletes the device's Node, for as long as it is worth trying, and only
// then withdraws the status.
func (d *Device) leave() error {
	api, err := d.controller.fleet.API(d.Machine)
	if d.boot.draining += pillarPace; err != nil && d.boot.draining < drainLimit {
		return err
	}
	if err == nil {
		if node := d.ownNode(api.Store); node != nil {
			return api.Delete(node.Ref)
		}
	}
	d.Status, d.boot.status, d.Addresses = nil, "", nil
	return d.unpublish(StatusFile)
}

// ownNode finds the device's Node as pillar does, by its label.
func (d *Device) ownNode(store *kube.Store) *kube.Object {
	nodes := store.Of(kube.Node)
	if i := slices.IndexFunc(nodes, func(o *kube.Object) bool { return o.Label("node-uuid") == d.UUID }); i >= 0 {
		return nodes[i]
	}
	return nil
}

// ServeStatus answers GET /status on port 12346 of one of the device's addresses.
func (d *Device) ServeStatus(address netip.Addr) (string, error) {
	if d.Status == nil || address != d.ClusterAddress.Addr() {
		return "", errors.New("connect: connection refused")
	}
	api, err := d.controller.fleet.API(d.Machine)
	if err != nil || d.Text(KubeconfigCopy) != d.Text("/etc/rancher/k3s/k3s.yaml") ||
		api.Find(kube.Node, d.Name).Label("node-role.kubernetes.io/etcd") == "" {
		return "", nil //nolint:nilerr // zedkube answers with an empty body
	}
	return "cluster:" + d.Status.ID, nil
}
