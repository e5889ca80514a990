package sim

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/runner/sim/model/k3s"
	"github.com/nodefsm/nodefsm/runner/sim/model/machine"
)

// savedNode is a node in an [Archive].
type savedNode struct {
	ZFS   bool `json:"zfs"`
	Later bool `json:"later"`
	Boots int  `json:"boots"`
	// Name and ClusterAddress, where they are zero, are those of a new node.
	Name           string       `json:"name"`
	ClusterAddress netip.Prefix `json:"clusterAddress"`
	// Disks are /persist, the vault and the ZFS volume.
	Disks [3][]machine.SavedFile `json:"disks"`
	// Host is set with the linux profile.
	Host *savedHost `json:"host,omitempty"`

	// Wish is a cluster's ID, or empty. The rest is what the checks have noted.
	Wish         string   `json:"wish"`
	Given        []string `json:"given"`
	Invited      bool     `json:"invited"`
	Base         bool     `json:"base"`
	Released     bool     `json:"released"`
	Answered     bool     `json:"answered"`
	Objects      []string `json:"objects"`
	Replicas     []string `json:"replicas"`
	Planted      int      `json:"planted"`
	Corrupt      string   `json:"corrupt"`
	Chosen       bool     `json:"chosen"`
	BringingBack bool     `json:"bringingBack"`
	Harmed       bool     `json:"harmed"`
}

type savedHost struct {
	// Settings is the text of the configuration.
	Settings string            `json:"settings"`
	Role     actions.LinuxRole `json:"role"`
	Release  string            `json:"release"`
	MayDrop  bool              `json:"mayDrop"`
}

// save describes a node that is off. keep stores a text and returns its key.
func (n *Node) save(keep func(string) int) (saved savedNode, err error) {
	l := n.ledger
	saved = savedNode{
		ZFS: n.ZFS, Later: n.Later, Boots: n.Boots, Name: n.Name, ClusterAddress: n.ClusterAddress,
		Invited: l.invited, Base: l.base, Released: l.released, Answered: l.answered, Objects: l.objects, Replicas: l.replicas, Planted: l.planted,
		Corrupt: l.corrupt, Chosen: l.chosen, BringingBack: l.bringingBack, Harmed: n.client.harmed,
	}
	if n.Wish != nil {
		saved.Wish = n.Wish.ID
	}
	for _, c := range l.given {
		saved.Given = append(saved.Given, c.ID)
	}
	if h := n.host; h != nil {
		settings, err := yaml.Marshal(h.settings)
		if err != nil {
			return savedNode{}, err
		}
		saved.Host = &savedHost{Settings: string(settings), Role: h.role, Release: h.release, MayDrop: h.mayDrop}
	}
	for i, disk := range n.Disks.All() {
		if saved.Disks[i], err = machine.Save(disk, keep); err != nil {
			return savedNode{}, err
		}
	}
	return saved, nil
}

// load adds the node that was saved. It takes the texts of its files by key.
func (w *World) load(saved savedNode, texts []string) error {
	n := choose(saved.Host == nil, w.AddNode, w.AddHost)()
	n.ZFS, n.Later, n.Boots = saved.ZFS, saved.Later, saved.Boots
	n.Name, n.ClusterAddress = cmp.Or(saved.Name, n.Name), cmp.Or(saved.ClusterAddress, n.ClusterAddress)
	l := &n.ledger
	l.invited, l.base, l.released, l.answered = saved.Invited, saved.Base, saved.Released, saved.Answered
	l.objects, l.replicas, l.planted = slices.Clip(saved.Objects), slices.Clip(saved.Replicas), saved.Planted
	l.corrupt, l.chosen, l.bringingBack, n.client.harmed = saved.Corrupt, saved.Chosen, saved.BringingBack, saved.Harmed
	for _, c := range w.Controller.Clusters {
		if c.ID == saved.Wish {
			n.Wish, n.Config, l.wished = c, c, c
		}
		if slices.Contains(saved.Given, c.ID) {
			l.given = append(l.given, c)
		}
	}
	if h := saved.Host; h != nil {
		n.host.role, n.host.release, n.host.mayDrop = h.Role, h.Release, h.MayDrop
		w.finishing = true // so that release must come to be in use
		if err := yaml.Unmarshal([]byte(h.Settings), &n.host.settings); err != nil {
			return fmt.Errorf("%s: %w", n.Name, err)
		}
	}
	for i, disk := range n.Disks.All() {
		if err := machine.Load(disk, saved.Disks[i], texts); err != nil {
			return fmt.Errorf("%s: %w", n.Name, err)
		}
	}
	defer n.Disks.Sync()
	return k3s.CompleteMember(n.Offline())
}
