package lab

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"

	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/pillar"
	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/release"
	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/sandbox"
	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/toolchain"
)

// MaxNodes is the most nodes a lab can have.
const MaxNodes = 9

// Lab is the directory that holds one lab, whether or not that is up.
type Lab struct {
	// Dir is absolute. Its releases directory is shared with the user, and all
	// else that the lab makes is in stateDir.
	Dir string
	// Cache holds the tools, and outlives the lab.
	Cache string
}

const stateDir = "lab-state"

// record is what a lab was brought up with. It does not change.
type record struct {
	Nodes      []node
	Profile    Profile
	Overlay    string
	Entrypoint string
	Confined   bool
	Systemd    bool
	Link       release.Link
	// K3sVersion is set only if it is not the one built into noderunner.
	K3sVersion string
	Tools      toolchain.Tools
	Cgroup     sandbox.Cgroup
	Releases   release.Stock
}

type node struct {
	pillar.Device
	Number byte
}

// Open returns the lab in $NODELAB_DIR, or in the user's cache directory.
func Open() (Lab, error) {
	if os.Geteuid() != 0 {
		return Lab{}, errors.New("the lab needs root, for namespaces, cgroups and loop devices")
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return Lab{}, err
	}
	cache = filepath.Join(cache, "nodefsm")
	dir, err := filepath.Abs(cmp.Or(os.Getenv("NODELAB_DIR"), filepath.Join(cache, "lab")))
	// The kernel names a loop device's image by its real path.
	if resolved, err := filepath.EvalSymlinks(dir); err == nil {
		dir = resolved
	}
	return Lab{Dir: dir, Cache: cache}, err
}

func (l Lab) state(elem ...string) string {
	return filepath.Join(append([]string{l.Dir, stateDir}, elem...)...)
}

func (l Lab) releases() string              { return filepath.Join(l.Dir, "releases") }
func (l Lab) controller() pillar.Controller { return pillar.Controller(l.state("controller")) }
func (l Lab) console(n node) string         { return l.state(n.Name, "console.log") }
func (l Lab) disk(n node) sandbox.Disk      { return sandbox.Disk(l.state(n.Name, "persist.img")) }

var errNoLab = errors.New("no lab is up")

func (l Lab) load() (record, error) {
	var r record
	data, err := os.ReadFile(l.state("lab.json"))
	if errors.Is(err, fs.ErrNotExist) {
		return r, fmt.Errorf("%w in %s; start one with `nodelab up`", errNoLab, l.Dir)
	} else if err != nil {
		return r, err
	}
	if err := json.Unmarshal(data, &r); err != nil {
		return r, fmt.Errorf("read %s: %w", l.state("lab.json"), err)
	}
	return r, nil
}

func (l Lab) save(r record) error {
	data, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	if err := os.WriteFile(l.state("lab.json.new"), data, 0o600); err != nil {
		return err
	}
	return os.Rename(l.state("lab.json.new"), l.state("lab.json"))
}

func (r record) node(name string) (node, error) {
	var names []string
	for _, n := range r.Nodes {
		if n.Name == name {
			return n, nil
		}
		names = append(names, n.Name)
	}
	return node{}, fmt.Errorf("no node %q; the lab has %s", name, strings.Join(names, ", "))
}

func newNode(number byte) node {
	return node{Number: number, Device: pillar.Device{
		Name:           fmt.Sprintf("node%d", number),
		UUID:           pillar.NewUUID(),
		ClusterAddress: netip.PrefixFrom(netip.AddrFrom4([4]byte{10, 78, 0, 10 + number}), 24),
	}}
}

// gateway is the switch: every node's default route, name server and dead end.
func gateway() netip.Prefix { return netip.MustParsePrefix("10.77.0.1/24") }

func (n node) address() netip.Addr { return netip.AddrFrom4([4]byte{10, 77, 0, 10 + n.Number}) }

func (n node) ports() []sandbox.Port {
	return []sandbox.Port{
		{
			Name: "eth0", MAC: net.HardwareAddr{2, 0, 0, 77, 0, n.Number},
			Address: netip.PrefixFrom(n.address(), gateway().Bits()), Gateway: gateway().Addr(),
		},
		{Name: "eth1", MAC: net.HardwareAddr{2, 0, 0, 78, 0, n.Number}},
	}
}

// Down ends the lab's processes and deletes its disks, keeping the user's own
// release files. It succeeds if no lab is up.
func (l Lab) Down(ctx context.Context) error {
	r, err := l.load()
	if err != nil && !errors.Is(err, errNoLab) {
		return err
	}
	// The supervisor goes first, so that it boots nothing more.
	if err := errors.Join(r.Cgroup.Child(supervisorCgroup).Destroy(ctx), r.Cgroup.Destroy(ctx)); err != nil {
		return err
	}
	for _, n := range r.Nodes {
		if err := l.disk(n).AwaitRelease(ctx); err != nil {
			return err
		}
	}
	if err := r.Releases.Remove(l.releases()); err != nil {
		return err
	}
	return os.RemoveAll(l.state())
}

// CreateCluster asks every node to form one cluster, founded by node1, and
// returns its ID at once. tieBreaker is a node's name, or empty.
func (l Lab) CreateCluster(kind pillar.ClusterType, tieBreaker string) (string, error) {
	r, err := l.load()
	if err != nil {
		return "", err
	}
	cluster := pillar.Cluster{Type: kind, Founder: r.Nodes[0].ClusterAddress.Addr()}
	if tieBreaker != "" {
		n, err := r.node(tieBreaker)
		if err != nil {
			return "", err
		}
		cluster.TieBreaker = n.UUID
	}
	return l.controller().CreateCluster(cluster)
}

// DeleteCluster withdraws the cluster from every node, and returns at once.
func (l Lab) DeleteCluster() error {
	if _, err := l.load(); err != nil {
		return err
	}
	return l.controller().DeleteCluster()
}

// Seal decides whether a node that waits for its vault is kept waiting.
func (l Lab) Seal(name string, sealed bool) error {
	if err := l.checkNode(name); err != nil {
		return err
	}
	return l.controller().Seal(name, sealed)
}

// SwitchProxy decides whether a node's management proxy binds its port, also in later boots.
func (l Lab) SwitchProxy(name string, on bool) error {
	if err := l.checkNode(name); err != nil {
		return err
	}
	return l.controller().SwitchProxy(name, on)
}

func (l Lab) checkNode(name string) error {
	r, err := l.load()
	if err == nil {
		_, err = r.node(name)
	}
	return err
}
