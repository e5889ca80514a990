package actionstest

import (
	"math/rand/v2"
	"slices"
)

// Loss decides what a power cut does to changes that were not synced.
type Loss struct {
	keepName func() bool
	// keepBytes returns how many of n unsynced bytes of a file survive, or -1
	// if the file is as it was when last synced.
	keepBytes func(n int) int
}

// LoseAll undoes every unsynced change.
func LoseAll() Loss {
	return Loss{func() bool { return false }, func(int) int { return -1 }}
}

// LoseData keeps every create, rename, unlink and truncation but none of the
// unsynced bytes, which leaves new and rewritten files empty.
func LoseData() Loss {
	return Loss{func() bool { return true }, func(int) int { return 0 }}
}

// LoseSome keeps or undoes each create, rename and unlink, and leaves each
// written file old, empty, torn or whole, as the seed decides. Only changes to
// the same name keep their order.
func LoseSome(seed uint64) Loss {
	r := rand.New(rand.NewPCG(seed, 0))
	return Loss{
		func() bool { return r.IntN(2) == 0 },
		func(n int) int { return [...]int{-1, 0, r.IntN(n + 1), n}[r.IntN(4)] },
	}
}

// Cut cuts the volume's power. What is left is durable.
func (v *Volume) Cut(loss Loss) {
	if v.volatile {
		clear(v.root.entries)
		v.shape++
	}
	for _, n := range v.dirty {
		n.cut(loss)
	}
	v.commit(func(rename) bool { return loss.keepName() })
	for _, r := range slices.Backward(v.renames) {
		for _, edit := range r {
			if edit.dir != nil {
				v.set(edit.slot, edit.was)
			}
		}
	}
	v.renames, v.dirty, v.used = nil, nil, 0
	v.root.walk(func(n *inode) { n.links = 0 })
	v.root.walk(func(n *inode) {
		if n.links++; n.links == 1 {
			v.used += int64(len(n.data))
		}
	})
}

func (n *inode) cut(loss Loss) {
	if kept := loss.keepBytes(len(n.data) - n.safe); kept < 0 {
		n.content = *n.synced
	} else {
		n.data = slices.Clip(n.data[:n.safe+kept])
	}
	n.synced = nil
}

func (n *inode) walk(visit func(*inode)) {
	visit(n)
	for _, child := range n.entries {
		child.walk(visit)
	}
}

// commit makes the chosen renames durable, and with each the earlier ones of
// the same names.
func (v *Volume) commit(chosen func(rename) bool) {
	var fixed []slot
	rest := len(v.renames)
	for _, r := range slices.Backward(v.renames) {
		if !chosen(r) && !slices.Contains(fixed, r[0].slot) && !slices.Contains(fixed, r[1].slot) {
			rest--
			v.renames[rest] = r
			continue
		}
		fixed = append(fixed, r[0].slot)
		if r[1].dir != nil {
			fixed = append(fixed, r[1].slot)
		}
	}
	v.renames = slices.Delete(v.renames, 0, rest)
}

// sync makes a file's content durable, or a directory's names.
func (v *Volume) sync(n *inode) {
	switch {
	case n.mode.IsDir():
		v.commit(func(r rename) bool { return r[0].dir == n || r[1].dir == n })
	case n.synced != nil:
		n.synced = nil
		v.dirty = slices.DeleteFunc(v.dirty, func(d *inode) bool { return d == n })
	}
}

// Sync makes everything on the volume durable.
func (v *Volume) Sync() {
	for _, n := range v.dirty {
		n.synced = nil
	}
	v.renames, v.dirty = nil, nil
}

func (v *Volume) unsynced(s slot) bool {
	return slices.ContainsFunc(v.renames, func(r rename) bool { return r[0].slot == s || r[1].slot == s })
}
