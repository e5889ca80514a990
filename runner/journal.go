package runner

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"path"
	"sync"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/fsm"
)

const (
	// JournalFile is the name of a journal within its directory. When it is
	// full or unreadable, it replaces the file of this name with ".1" added.
	JournalFile = "journal.jsonl"

	journalLimit = 512 << 10
	errorLimit   = 2 << 10
)

// Entry is one line of a journal: a transition, or a note.
type Entry struct {
	Time time.Time `json:"time"`
	// Boot identifies the boot in which it happened.
	Boot    string `json:"boot,omitempty"`
	Machine string `json:"machine"`
	fsm.Step
	// Took is the time spent in the state that was left, in nanoseconds.
	Took  time.Duration `json:"took,omitempty"`
	Error string        `json:"error,omitempty"`
	// Note is something other than a transition, such as an operator's command.
	Note string `json:"note,omitempty"`
	// Deed is set on a note of something drastic that an action has done.
	Deed actions.Deed `json:"deed,omitempty"`
}

// Journal is a bounded history on disk, for people. Nothing is ever decided
// from it. It is safe for concurrent use.
type Journal struct {
	FS  actions.FS
	Dir string

	mu sync.Mutex
}

// Append adds an entry. With sync, it and all before it are durable on return.
func (j *Journal) Append(e Entry, sync bool) error {
	e.Error = e.Error[:min(len(e.Error), errorLimit)]
	line, err := json.Marshal(e)
	if err != nil {
		return err
	}
	j.mu.Lock()
	defer j.mu.Unlock()

	name := path.Join(j.Dir, JournalFile)
	if err := files.MakeDir(j.FS, j.Dir); err != nil {
		return err
	}
	last, unread := files.Tail(j.FS, name, 1)
	if info, err := j.FS.Stat(name); err == nil && info.Size()+int64(len(line)) >= journalLimit || files.Unreadable(j.FS, name, unread) {
		if err := files.Rename(j.FS, name, name+".1"); err != nil {
			return err
		}
	} else if len(last) == 1 && last[0] != '\n' {
		line = append([]byte{'\n'}, line...) // ends a line that a power cut tore
	}
	f, err := j.FS.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	if _, err = f.Write(append(line, '\n')); err == nil && sync {
		err = f.Sync()
	}
	return errors.Join(err, f.Close())
}

// Read returns the entries, oldest first, passing over torn lines, and over one file that cannot be read.
func (j *Journal) Read() ([]Entry, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	var entries []Entry
	var errs []error
	for _, name := range []string{JournalFile + ".1", JournalFile} {
		content, err := files.Tail(j.FS, path.Join(j.Dir, name), 2*journalLimit)
		entries, errs = append(entries, ParseJournal(content)...), append(errs, files.IgnoreMissing(err))
	}
	if len(entries) == 0 {
		return nil, errors.Join(errs...)
	}
	return entries, nil
}

// ParseJournal returns the entries in a journal file, passing over torn lines.
func ParseJournal(content []byte) []Entry {
	var entries []Entry
	for line := range bytes.Lines(content) {
		var e Entry
		if json.Unmarshal(line, &e) == nil && e.Machine != "" {
			entries = append(entries, e)
		}
	}
	return entries
}
