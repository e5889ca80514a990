package runner

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"sync"
	"syscall"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/fsm"
)

const (
	// StateFile is the name of a store's file within its directory.
	StateFile = "state.json"

	storeVersion = 1
	storeLimit   = 1 << 20
	// storePatience is how often a record must be unreadable, on a disk that works, to count as damaged.
	storePatience = 12
)

// ErrUnusable says that a stored record is empty, damaged, lastingly unreadable or of a newer format.
var ErrUnusable = errors.New("unusable record")

// Record is what a machine keeps across restarts.
type Record[P any] struct {
	State fsm.State `json:"state"`
	// Interrupted is the state to go back to, if State is a detour.
	Interrupted fsm.State `json:"interrupted,omitempty"`
	Payload     P         `json:"payload"`
}

// envelope is the content of StateFile.
type envelope struct {
	Version int             `json:"version"`
	SHA256  string          `json:"sha256"` // of the bytes of Record
	Record  json.RawMessage `json:"record"`
}

// ReadRecord reads the record in dir, changing nothing. Its error is
// [fs.ErrNotExist] if there is none, and may be [ErrUnusable].
func ReadRecord[P any](fsys actions.FS, dir string) (Record[P], error) {
	name := path.Join(dir, StateFile)
	content, err := files.Read(fsys, name, storeLimit)
	if err != nil && !errors.Is(err, files.ErrTooLarge) {
		return Record[P]{}, err
	}
	var record Record[P]
	if err == nil {
		err = record.decode(content)
	}
	if err != nil {
		return Record[P]{}, fmt.Errorf("%s: %w: %w", name, ErrUnusable, err)
	}
	return record, nil
}

func (r *Record[P]) decode(content []byte) error {
	var e envelope
	if err := json.Unmarshal(content, &e); err != nil {
		return err
	}
	if e.Version != storeVersion {
		return fmt.Errorf("format %d, where this release reads %d", e.Version, storeVersion)
	}
	if e.SHA256 != checksum(e.Record) {
		return errors.New("wrong checksum")
	}
	return json.Unmarshal(e.Record, r)
}

func checksum(content []byte) string { return fmt.Sprintf("%x", sha256.Sum256(content)) }

// Store is a [Keeper] that writes the state and a payload P in one atomic,
// checksummed file. P must be a value that encoding/json can round-trip.
type Store[P any] struct {
	fsys   actions.FS
	dir    string
	update func(P, fsm.Step) P

	mu      sync.Mutex
	current Record[P]
	pending *Record[P]
	refused int // loads in a row that found the file unreadable
}

// Stores is a trait of a resumable state. It changes the payload on entry, and the
// result is stored in the same write as the state, before its action starts:
//
//	b.State("switch").With(runner.Stores[Memory](func(m *Memory) { m.Attempts++ }))
type Stores[P any] func(*P)

// Trait implements [fsm.Trait].
func (Stores[P]) Trait() {}

// NewStore returns an empty store in dir. On each step into a resumable state the
// payload is changed by update, unless that is nil, and by what the state [Stores].
func NewStore[P any](fsys actions.FS, dir string, update func(P, fsm.Step) P) *Store[P] {
	return &Store[P]{fsys: fsys, dir: dir, update: update}
}

// Load reads the record. With none, the store is empty. It is also empty after
// [ErrUnusable], and the file is then kept under another name.
func (s *Store[P]) Load() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	record, err := ReadRecord[P](s.fsys, s.dir)
	s.current = record
	if s.refused++; !files.Unreadable(s.fsys, path.Join(s.dir, StateFile), err) {
		s.refused = 0
	} else if s.refused >= storePatience || errors.Is(err, syscall.ELOOP) { // no disk gets over that
		err = fmt.Errorf("%w: %w", ErrUnusable, err)
	}
	if errors.Is(err, ErrUnusable) {
		return errors.Join(err, s.setAside())
	}
	return files.IgnoreMissing(err)
}

func (s *Store[P]) setAside() error {
	name := path.Join(s.dir, StateFile)
	for n := 1; ; n++ {
		aside := fmt.Sprintf("%s.unusable.%d", name, n)
		if _, err := s.fsys.Lstat(aside); errors.Is(err, fs.ErrNotExist) {
			return files.Rename(s.fsys, name, aside)
		} else if err != nil {
			return err
		}
	}
}

// Record returns the record in force. That of a new state is in force once it
// is durable, or at once if the state is resting.
func (s *Store[P]) Record() Record[P] {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.current
}

func (s *Store[P]) files() actions.FS { return s.fsys }

// Stored implements [Keeper].
func (s *Store[P]) Stored() fsm.State { return s.Record().State }

// Interrupted implements [Keeper].
func (s *Store[P]) Interrupted() fsm.State { return s.Record().Interrupted }

// Enter implements [Keeper].
func (s *Store[P]) Enter(step fsm.Step, to fsm.Spec) {
	s.mu.Lock()
	defer s.mu.Unlock()
	payload := s.current.Payload
	if s.update != nil {
		payload = s.update(payload, step)
	}
	if !step.Returned {
		for _, change := range fsm.All[Stores[P]](to.Traits) {
			change(&payload)
		}
	}
	at := fsm.Position{Stored: s.current.State, Interrupted: s.current.Interrupted}.Enter(to)
	s.pending = &Record[P]{State: step.To, Interrupted: at.Interrupted, Payload: payload}
	if to.Resting {
		s.current = *s.pending
	}
}

// Flush implements [Keeper].
func (s *Store[P]) Flush() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.pending == nil {
		return nil
	}
	if err := s.write(*s.pending); err != nil {
		return err
	}
	s.pending = nil
	return nil
}

// Amend changes the payload durably, between steps.
func (s *Store[P]) Amend(change func(P) P) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.pending != nil {
		return errors.New("the current state is not stored yet")
	}
	record := s.current
	record.Payload = change(record.Payload)
	return s.write(record)
}

func (s *Store[P]) write(record Record[P]) error {
	body, err := json.Marshal(record)
	if err != nil {
		return err
	}
	content, err := json.Marshal(envelope{Version: storeVersion, SHA256: checksum(body), Record: body})
	if err != nil {
		return err
	}
	if err := files.Write(s.fsys, path.Join(s.dir, StateFile), append(content, '\n'), 0o644); err != nil {
		return err
	}
	s.current = record
	return nil
}
