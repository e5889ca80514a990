package containerd

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
)

// smallBlob is more than an index, a manifest or a configuration takes. Only blobs up to
// that size are read at each look.
const smallBlob = 256 << 10

// document is an index, a manifest or a configuration, whichever its fields make it.
type document struct {
	Manifests, Layers []descriptor
	Config            descriptor
	RootFS            struct {
		DiffIDs []digest `json:"diff_ids"`
	}
}

type descriptor struct {
	MediaType string
	Digest    digest
}

// catalog is the records, with what the blobs add to them.
type catalog struct {
	records
	documents map[digest]document
	// damaged are the blobs that are not what their records say.
	damaged map[digest]actions.Damage
	// sources has, by chain ID, a whole blob from which a layer can be unpacked.
	sources map[digest]digest
}

func (r Runtime) catalog(known records) (catalog, error) {
	c := catalog{known, map[digest]document{}, map[digest]actions.Damage{}, map[digest]digest{}}
	for d, size := range known.blobs {
		content, err := r.checkBlob(d, size)
		var doc document
		if damage, damaged := errors.AsType[actions.Damage](err); damaged {
			c.damaged[d] = damage
		} else if err != nil {
			return c, err
		} else if json.Unmarshal(content, &doc) == nil {
			c.documents[d] = doc
		}
	}
	// A pull that was cut short has left layers and their manifest, but no image yet.
	for _, manifest := range slices.Sorted(maps.Keys(c.documents)) {
		for i, chain := range c.chains(manifest) {
			blob := c.documents[manifest].Layers[i]
			_, recorded := c.blobs[blob.Digest]
			if _, damaged := c.damaged[blob.Digest]; recorded && !damaged && !strings.Contains(blob.MediaType, "encrypted") {
				c.sources[chain] = blob.Digest
			}
		}
	}
	return c, nil
}

// checkBlob returns the content of a small one.
func (r Runtime) checkBlob(d digest, size int64) ([]byte, error) {
	name := r.blobFile(d)
	switch info, err := r.Host.FS.Lstat(name); {
	case errors.Is(err, fs.ErrNotExist):
		return nil, actions.Damage{Path: name, Why: "it is missing"}
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular():
		return nil, actions.Damage{Path: name, Why: "it is not a file"}
	case info.Size() != size:
		return nil, actions.Damage{Path: name, Why: fmt.Sprintf("it has %d bytes of %d", info.Size(), size)}
	case size > smallBlob:
		return nil, nil
	}
	content, err := files.Read(r.Host.FS, name, size)
	if err != nil {
		return nil, err
	}
	sum := sha256.Sum256(content)
	return content, r.checkSum(d, sum[:])
}

// checkSum passes the rare blob that is named by another kind of hash.
func (r Runtime) checkSum(d digest, sum []byte) error {
	if strings.HasPrefix(string(d), "sha256:") && d != sha256Digest(sum) {
		return actions.Damage{Path: r.blobFile(d), Why: "it does not match its digest"}
	}
	return nil
}

func sha256Digest(sum []byte) digest { return digest(fmt.Sprintf("sha256:%x", sum)) }

// chains returns the chain ID of each of a manifest's layers, as the OCI defines it.
func (c catalog) chains(manifest digest) []digest {
	doc := c.documents[manifest]
	chains := slices.Clone(c.documents[doc.Config.Digest].RootFS.DiffIDs)
	if len(chains) != len(doc.Layers) {
		return nil
	}
	for i := 1; i < len(chains); i++ {
		sum := sha256.Sum256([]byte(chains[i-1] + " " + chains[i]))
		chains[i] = sha256Digest(sum[:])
	}
	return chains
}

// parts returns an image's target and, if that is an index, the manifests below it.
func (c catalog) parts(target digest) []digest {
	parts := []digest{target}
	for i := 0; i < len(parts); i++ {
		for _, child := range c.documents[parts[i]].Manifests {
			if !slices.Contains(parts, child.Digest) {
				parts = append(parts, child.Digest)
			}
		}
	}
	return parts
}

// needs returns the blobs without which no container can be made from an image.
func (c catalog) needs(target digest) (blobs []digest) {
	for _, part := range c.parts(target) {
		doc := c.documents[part]
		blobs = append(blobs, part, doc.Config.Digest)
		for i, chain := range c.chains(part) {
			if _, unpacked := c.layers[chain]; !unpacked {
				blobs = append(blobs, doc.Layers[i].Digest)
			}
		}
	}
	return blobs
}
