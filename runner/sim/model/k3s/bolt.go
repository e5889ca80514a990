package k3s

import (
	"encoding/binary"
	"hash/fnv"
	"maps"
	"slices"
	"strings"
)

// boltFile returns a bbolt database that has these values. Spaces part a key from the
// buckets around it. It is two meta pages and one leaf, in which every bucket is inline.
func boltFile(values map[string]string) string {
	const pageSize, root, noFreelist = 1024, 2, 1<<64 - 1
	le := binary.LittleEndian
	leaf := boltLeaf(values)
	further := (len(leaf) - 1) / pageSize
	le.PutUint64(leaf, root)
	le.PutUint32(leaf[12:], uint32(further))

	meta := le.AppendUint32(le.AppendUint32(nil, 0xED0CDAED), 2)
	for _, field := range []uint64{pageSize, root, 0, noFreelist, uint64(root + 1 + further), 1} {
		meta = le.AppendUint64(meta, field)
	}
	sum := fnv.New64a()
	sum.Write(meta)
	meta = le.AppendUint64(meta, sum.Sum64())

	file := make([]byte, root*pageSize)
	for id := range root {
		file[id*pageSize], file[id*pageSize+8] = byte(id), 0x04
		copy(file[id*pageSize+16:], meta)
	}
	return string(slices.Concat(file, leaf, make([]byte, (1+further)*pageSize-len(leaf))))
}

func boltLeaf(values map[string]string) []byte {
	buckets := map[string]map[string]string{} // nil for a plain value
	for path, value := range values {
		key, rest, nested := strings.Cut(path, " ")
		switch {
		case !nested:
			buckets[key] = nil
		case buckets[key] == nil:
			buckets[key] = map[string]string{rest: value}
		default:
			buckets[key][rest] = value
		}
	}
	page := make([]byte, 16+16*len(buckets))
	page[8], page[10] = 0x02, byte(len(buckets))
	for i, key := range slices.Sorted(maps.Keys(buckets)) {
		at, flags, value := 16+16*i, 0, []byte(values[key])
		if buckets[key] != nil {
			flags, value = 1, append(make([]byte, 16), boltLeaf(buckets[key])...)
		}
		for j, field := range []int{flags, len(page) - at, len(key), len(value)} {
			binary.LittleEndian.PutUint32(page[at+4*j:], uint32(field))
		}
		page = append(append(page, key...), value...)
	}
	return page
}
