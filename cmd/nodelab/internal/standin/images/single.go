package images

import (
	"io"
	"maps"
	"slices"
)

// Single is one image of one layer, made of the caller's own files.
type Single struct {
	Names, Command []string
	// Files and Links are by path, without the leading slash.
	Files map[string][]byte
	Links map[string]string
}

// Write writes the image as a Docker archive.
func (s Single) Write(w io.Writer) error {
	entries := []entry{dir("tmp", 0o1777)}
	for _, name := range slices.Sorted(maps.Keys(s.Files)) {
		entries = append(entries, file(name, s.Files[name]))
	}
	for _, name := range slices.Sorted(maps.Keys(s.Links)) {
		entries = append(entries, link(name, s.Links[name]))
	}
	return writeImage(w, image{names: s.Names, command: s.Command}, entries)
}
