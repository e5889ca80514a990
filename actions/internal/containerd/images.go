package containerd

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
)

// SandboxImage stands for the image that every pod needs, in a list of suspects.
const SandboxImage = "pause"

// CheckImages returns an [actions.Damage] unless each blob has its size, each small one
// its digest, and each layer of the suspect images is what its blob says. The suspects are
// named as in a pod. In a store for which [Runtime.SyncLayers] has never run, all are suspects.
func (r Runtime) CheckImages(ctx context.Context, suspects []string) error {
	c, err := r.readCatalog(ctx)
	if err != nil {
		return err
	} else if len(c.damaged) > 0 {
		return c.damaged[slices.Min(slices.Collect(maps.Keys(c.damaged)))]
	}
	var chains []digest
	for name, target := range c.images {
		if slices.ContainsFunc(suspects, func(suspect string) bool { return sameRepository(name, suspect) }) {
			for _, part := range c.parts(target) {
				chains = append(chains, c.chains(part)...)
			}
		}
	}
	_, noted := r.synced()
	for _, chain := range slices.Sorted(maps.Keys(c.layers)) {
		if !noted || slices.Contains(chains, chain) {
			if err := r.checkLayer(ctx, c.layers[chain], c.sources[chain]); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r Runtime) readCatalog(ctx context.Context) (catalog, error) {
	known, err := r.records(ctx)
	if err != nil {
		return catalog{}, err
	}
	return r.catalog(known)
}

// sameRepository allows for a pod that leaves out the registry, and for a sandbox image
// with a name like mirrored-pause.
func sameRepository(image, suspect string) bool {
	image, suspect = "/"+repository(image), repository(suspect)
	return strings.HasSuffix(image, "/"+suspect) || suspect == SandboxImage && strings.HasSuffix(image, suspect)
}

func repository(image string) string {
	image, _, _ = strings.Cut(image, "@")
	if tag := strings.LastIndexByte(image, ':'); tag > strings.LastIndexByte(image, '/') {
		return image[:tag]
	}
	return image
}

// MendImages writes again, from its blob, each file of any layer that differs. It removes
// each damaged blob, and the images that cannot do without it, for whoever needs them to
// fetch again. That takes a running containerd. It returns what it has written or removed.
func (r Runtime) MendImages(ctx context.Context) (changed []string, err error) {
	c, err := r.readCatalog(ctx)
	if err != nil {
		return nil, err
	}
	if changed, err = r.mendLayers(ctx, c, nil); err != nil {
		return changed, err
	}
	damaged := func(d digest) bool { _, is := c.damaged[d]; return is }
	for _, name := range slices.Sorted(maps.Keys(c.images)) {
		if slices.ContainsFunc(c.needs(c.images[name]), damaged) {
			if _, err := r.Ctr(ctx, "images", "rm", name); err != nil {
				return changed, err
			}
			changed = append(changed, name)
		}
	}
	for _, d := range slices.Sorted(maps.Keys(c.damaged)) {
		// The file goes first: a pull takes one that has no record for whole.
		if err := files.Remove(r.Host.FS, r.blobFile(d)); err != nil {
			return changed, err
		}
		if _, err := r.Ctr(ctx, "content", "rm", string(d)); err != nil {
			return changed, err
		}
		changed = append(changed, r.blobFile(d))
	}
	return changed, nil
}

// mendLayers durably mends all but those to spare, and adds to the catalog's damaged blobs.
func (r Runtime) mendLayers(ctx context.Context, c catalog, spare []uint64) (mended []string, err error) {
	for _, chain := range slices.Sorted(maps.Keys(c.layers)) {
		l, blob := c.layers[chain], c.sources[chain]
		if blob == "" || slices.Contains(spare, l.id) {
			continue
		}
		names, err := r.mendLayer(ctx, l, blob)
		if damage, damaged := errors.AsType[actions.Damage](err); damaged {
			c.damaged[blob] = damage
		} else if err != nil {
			return mended, err
		}
		mended = append(mended, names...)
	}
	return mended, r.Host.FS.SyncAll(r.Root)
}
