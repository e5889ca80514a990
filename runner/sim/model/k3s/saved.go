package k3s

import (
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"maps"
	"slices"
	"time"

	"github.com/nodefsm/nodefsm/runner/sim/model/kube"
)

// Saved is what a fleet's disks only refer to: the content of their datastores.
type Saved struct {
	Writes []kube.Write `json:"writes"`
	// SQLite gives the place among Writes of each revision that a file can name.
	SQLite   []int          `json:"sqlite"`
	Clusters []savedCluster `json:"clusters"`
	Secrets  []string       `json:"secrets"`
	Draws    map[string]int `json:"draws"`
}

type savedCluster struct {
	Head     int      `json:"head"`
	Members  []Member `json:"members"`
	Migrated bool     `json:"migrated"`
}

type savedBootstrap struct {
	Password string
	Files    []savedFile
}

type savedFile struct {
	Name, Content string
	ModTime       time.Time
}

// Save describes a fleet that is switched off. keep stores a text and returns its key.
func (f *Fleet) Save(keep func(string) int) (Saved, error) {
	saved := Saved{Secrets: f.secrets, Draws: f.draws}
	var log kube.Log
	for _, r := range f.revisions {
		place, err := log.Add(r, keep)
		if err != nil {
			return Saved{}, err
		}
		saved.SQLite = append(saved.SQLite, place)
	}
	for _, c := range f.Clusters {
		place, err := log.Add(c.Head, keep)
		if err != nil {
			return Saved{}, err
		}
		saved.Clusters = append(saved.Clusters, savedCluster{place, c.Members, c.Migrated})
	}
	saved.Writes = log.Writes
	return saved, nil
}

// Load makes a new fleet the one that was saved. The texts, by their keys,
// include the files of its machines.
func (f *Fleet) Load(saved Saved, texts []string) error {
	revisions, err := kube.Replay(saved.Writes, texts, reviveBootstrap)
	if err != nil {
		return err
	}
	f.revisions, f.secrets = nil, slices.Clone(saved.Secrets)
	maps.Copy(f.draws, saved.Draws)
	for _, place := range saved.SQLite {
		f.revisions = append(f.revisions, revisions[place])
	}
	for _, c := range saved.Clusters {
		cluster := f.newCluster(revisions[c.Head], slices.Clone(c.Members))
		cluster.Migrated = c.Migrated
		f.Clusters = append(f.Clusters, cluster)
	}
	f.cache.learn(texts)
	return nil
}

// MarshalJSON implements [json.Marshaler].
func (b *bootstrap) MarshalJSON() ([]byte, error) {
	saved := savedBootstrap{Password: b.password}
	for _, file := range b.files {
		saved.Files = append(saved.Files, savedFile{file.name, file.content, file.modTime})
	}
	return json.Marshal(saved)
}

func reviveBootstrap(o *kube.Object) error {
	if o.Ref != rawKey(bootstrapKey) {
		return nil
	}
	var doc struct{ Data savedBootstrap }
	text, err := json.Marshal(o.Doc)
	if err == nil {
		err = json.Unmarshal(text, &doc)
	}
	b := &bootstrap{password: doc.Data.Password}
	for _, file := range doc.Data.Files {
		b.files = append(b.files, bootstrapFile{file.Name, file.Content, file.ModTime})
	}
	o.Doc = kube.Doc{"data": b}
	return err
}

// learn takes the keys and certificates among some texts as issued.
func (c *Cache) learn(texts []string) {
	var keys, authorities, leaves []*pair
	for _, text := range texts {
		block, _ := pem.Decode([]byte(text))
		if block == nil {
			continue
		}
		if key, err := x509.ParseECPrivateKey(block.Bytes); err == nil {
			keys = append(keys, &pair{keyPEM: text, key: key})
		} else if cert, err := x509.ParseCertificate(block.Bytes); err == nil && cert.IsCA {
			authorities = append(authorities, &pair{certPEM: text, hash: digest(text), cert: cert})
		} else if err == nil {
			leaves = append(leaves, &pair{certPEM: text, hash: digest(text), cert: cert})
		}
	}
	for _, p := range slices.Concat(authorities, leaves) {
		if c.parse(p.certPEM) != nil {
			continue
		}
		for _, k := range keys {
			if k.key.PublicKey.Equal(p.cert.PublicKey) {
				p.key, p.keyPEM = k.key, k.keyPEM
			}
		}
		for _, ca := range authorities {
			if !p.cert.IsCA && p.cert.CheckSignatureFrom(ca.cert) == nil {
				p.issuer = c.parse(ca.certPEM)
			}
		}
		c.known.LoadOrStore(p.certPEM, p)
	}
	for _, k := range keys {
		c.known.LoadOrStore(k.keyPEM, k)
	}
}
