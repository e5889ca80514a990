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
	Founded []string `json:"founded"`
	// Resets gives the places among those of the ones that a reset has made.
	Resets  []int                 `json:"resets,omitempty"`
	Defects map[string]k3s.Defect `json:"defects"`
	Fleet   k3s.Saved             `json:"fleet"`
	Nodes   []savedNode           `json:"nodes"`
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
	for i, f := range w.founded {
		if saved.Founded = append(saved.Founded, f.id); f.reset {
			saved.Resets = append(saved.Resets, i)
		}
	}
	if saved.Fleet, err = w.Fleet.Save(a.keep); err != nil {
		return err
	}
	for _, n := range w.Nodes {
		node, err := n.save(a.keep)
		if err != nil {
			return err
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
	for i, id := range saved.Founded {
		w.founded = append(w.founded, founding{id: id, reset: slices.Contains(saved.Resets, i)})
	}
	errs := []error{w.Fleet.Load(saved.Fleet, a.Texts)}
	for _, node := range saved.Nodes {
		errs = append(errs, w.load(node, a.Texts))
	}
	return w, errors.Join(errs...)
}
