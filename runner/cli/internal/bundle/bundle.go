// Package bundle writes the archive that goes to support. It is laid out as the
// node's root, and everything in it has been through the node's redaction.
package bundle

import (
	"archive/tar"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/runner"
	"github.com/nodefsm/nodefsm/runner/node"
)

const (
	// DefaultLimit is the most bytes of text that a bundle holds, unless told otherwise.
	DefaultLimit = 32 << 20
	// IndexFile lists a bundle's files, and what was cut or left out.
	IndexFile = "/INDEX.txt"

	storeLimit = 1 << 20
)

// Bundle says what goes into an archive.
type Bundle struct {
	FS actions.FS
	// StoreDir holds the record and the journal.
	StoreDir string
	// Logs are patterns of paths. Directories, such as those of pods' logs, are not entered.
	Logs []string
	// Files are further files, by absolute path.
	Files map[string][]byte
	// Redact removes the secrets that the node knows.
	Redact func(string) string
	// Limit bounds the text. Logs get what the rest leaves, the newest first.
	Limit int
	Time  time.Time

	// missing says, by path, why a file could not be made.
	missing map[string]error
}

type archive struct {
	Bundle
	tar   *tar.Writer
	room  int
	index []string
	err   error
}

// Write writes the bundle as a .tar.gz. A file that cannot be read is named in
// the index, and is no error: a bundle is for nodes that are broken.
func (b Bundle) Write(w io.Writer) error {
	compressed := gzip.NewWriter(w)
	a := &archive{Bundle: b, tar: tar.NewWriter(compressed), room: b.Limit}
	for _, name := range slices.Sorted(maps.Keys(b.Files)) {
		a.addText(name, b.Redact(string(b.Files[name])))
	}
	for name, err := range b.missing {
		a.note(name, "left out: %q", b.Redact(err.Error()))
	}
	a.addStore()
	a.addLogs()
	slices.Sort(a.index)
	a.add(IndexFile, []byte(b.Redact(strings.Join(a.index, ""))))
	return errors.Join(a.err, a.tar.Close(), compressed.Close())
}

func (a *archive) addStore() {
	names, err := files.List(a.FS, a.StoreDir)
	if err != nil {
		a.note(a.StoreDir, "left out: %v", err)
	}
	for _, name := range names {
		base := path.Base(name)
		if base != runner.StateFile && base != node.PauseFile && !strings.HasPrefix(base, runner.JournalFile) && !strings.HasPrefix(base, runner.StateFile+".") {
			continue
		}
		if content, err := files.Read(a.FS, name, storeLimit); err != nil {
			a.note(name, "left out: %v", err)
		} else {
			a.addText(name, a.Redact(string(content)))
		}
	}
}

func (a *archive) addText(name, text string) {
	a.room -= len(text)
	a.note(name, "%d bytes", len(text))
	a.add(name, []byte(text))
}

func (a *archive) add(name string, content []byte) {
	if a.err == nil {
		a.err = a.tar.WriteHeader(&tar.Header{Name: strings.TrimPrefix(name, "/"), Size: int64(len(content)), Mode: 0o600, ModTime: a.Time})
	}
	if a.err == nil {
		_, a.err = a.tar.Write(content)
	}
}

func (a *archive) note(name, format string, args ...any) {
	a.index = append(a.index, fmt.Sprintf("%q: %s\n", name, fmt.Sprintf(format, args...)))
}
