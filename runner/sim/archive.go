package sim

import (
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/nodefsm/nodefsm/runner/sim/model/eve"
	"github.com/nodefsm/nodefsm/runner/sim/model/k3s"
	"github.com/nodefsm/nodefsm/runner/sim/model/machine"
)

// Archive holds worlds that are switched off, so that a later release can boot
// on what this one has stored. The zero value is empty.
type Archive struct {
	Worlds []savedWorld `json:"worlds"`
	// Texts has the content of every file and API object, once.
	Texts quoted `json:"texts"`

	keys map[string]int
}

// quoted is stored as Go literals, since a string in JSON can hold only UTF-8.
type quoted []string

func (q quoted) MarshalJSON() ([]byte, error) {
	literals := make([]string, len(q))
	for i, text := range q {
		literals[i] = strconv.Quote(text)
	}
	return json.Marshal(literals)
}

func (q *quoted) UnmarshalJSON(text []byte) error {
	err := json.Unmarshal(text, (*[]string)(q))
	for i := 0; i < len(*q) && err == nil; i++ {
		(*q)[i], err = strconv.Unquote((*q)[i])
	}
	return err
}

type savedWorld struct {
	Name     string         `json:"name"`
	Now      time.Time      `json:"now"`
	Clusters []*eve.Cluster `json:"clusters"`
	// Founded gives the controller's ID for each of the fleet's clusters.
	Founded []string              `json:"founded"`
	Defects map[string]k3s.Defect `json:"defects"`
	Fleet   k3s.Saved             `json:"fleet"`
	Nodes   []savedNode           `json:"nodes"`
}

type savedNode struct {
	ZFS   bool `json:"zfs"`
	Later bool `json:"later"`
	Boots int  `json:"boots"`
	// Disks are /persist, the vault and the ZFS volume.
	Disks [3][]machine.SavedFile `json:"disks"`

	// Wish is a cluster's ID, or empty. The rest is from the node's ledger.
	Wish     string   `json:"wish"`
	Given    []string `json:"given"`
	Invited  bool     `json:"invited"`
	Base     bool     `json:"base"`
	Released bool     `json:"released"`
	Answered bool     `json:"answered"`
	Objects  []string `json:"objects"`
	Replicas []string `json:"replicas"`
	Planted  int      `json:"planted"`
}

// ReadArchive is the inverse of [Archive.Write].
func ReadArchive(r io.Reader) (*Archive, error) {
	unpacked, err := gzip.NewReader(r)
	if err != nil {
		return nil, err
	}
	a := new(Archive)
	return a, json.NewDecoder(unpacked).Decode(a)
}

// Write writes the archive as compressed JSON.
func (a *Archive) Write(w io.Writer) error {
	packed, err := gzip.NewWriterLevel(w, gzip.BestCompression)
	if err != nil {
		return err
	}
	return errors.Join(json.NewEncoder(packed).Encode(a), packed.Close())
}

// Names lists the worlds.
func (a *Archive) Names() (names []string) {
	for _, w := range a.Worlds {
		names = append(names, w.Name)
	}
	return names
}

func (a *Archive) keep(text string) int {
	if a.keys == nil {
		a.keys, a.Texts = map[string]int{"": 0}, []string{""}
	}
	if _, kept := a.keys[text]; !kept {
		a.keys[text], a.Texts = len(a.Texts), append(a.Texts, text)
	}
	return a.keys[text]
}

// Add adds a world whose nodes are all off to an archive that was not read.
func (a *Archive) Add(name string, w *World) (err error) {
	saved := savedWorld{Name: name, Now: w.Site.Now(), Clusters: w.Controller.Clusters, Defects: w.Fleet.Defects}
	for _, f := range w.founded {
		saved.Founded = append(saved.Founded, f.id)
	}
	if saved.Fleet, err = w.Fleet.Save(a.keep); err != nil {
		return err
	}
	for _, n := range w.Nodes {
		l := n.ledger
		node := savedNode{
			ZFS: n.ZFS, Later: n.Later, Boots: n.Boots,
			Invited: l.invited, Base: l.base, Released: l.released, Answered: l.answered, Objects: l.objects, Replicas: l.replicas, Planted: l.planted,
		}
		if n.Wish != nil {
			node.Wish = n.Wish.ID
		}
		for _, c := range l.given {
			node.Given = append(node.Given, c.ID)
		}
		for i, disk := range n.Disks.All() {
			if node.Disks[i], err = machine.Save(disk, a.keep); err != nil {
				return err
			}
		}
		saved.Nodes = append(saved.Nodes, node)
	}
	a.Worlds = append(a.Worlds, saved)
	return nil
}

// Load returns a world of an archive, switched off. The caller must close it.
func (s *Simulator) Load(a *Archive, name string) (*World, error) {
	i := slices.Index(a.Names(), name)
	if i < 0 {
		return nil, fmt.Errorf("the archive has no world %q", name)
	}
	saved := a.Worlds[i]
	w := newWorld(s.image, &s.batch().cache, saved.Now)
	w.Controller.Clusters, w.Rand = slices.Clone(saved.Clusters), rand.New(rand.NewPCG(0, 0))
	for version, defect := range saved.Defects {
		w.Fleet.Defects[version] = defect
	}
	for _, id := range saved.Founded {
		w.founded = append(w.founded, founding{id: id})
	}
	errs := []error{w.Fleet.Load(saved.Fleet, a.Texts)}
	for _, node := range saved.Nodes {
		errs = append(errs, w.AddNode().load(node, a.Texts))
	}
	return w, errors.Join(errs...)
}

func (n *Node) load(saved savedNode, texts []string) error {
	n.ZFS, n.Later, n.Boots = saved.ZFS, saved.Later, saved.Boots
	l := &n.ledger
	l.invited, l.base, l.released, l.answered = saved.Invited, saved.Base, saved.Released, saved.Answered
	l.objects, l.replicas, l.planted = slices.Clip(saved.Objects), slices.Clip(saved.Replicas), saved.Planted
	for _, c := range n.world.Controller.Clusters {
		if c.ID == saved.Wish {
			n.Wish, n.Config, l.wished = c, c, c
		}
		if slices.Contains(saved.Given, c.ID) {
			l.given = append(l.given, c)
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
