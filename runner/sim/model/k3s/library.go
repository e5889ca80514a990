package k3s

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"strings"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/runner/sim/model/kube"
	"github.com/nodefsm/nodefsm/runner/sim/model/machine"
)

// Rot is damage so deep in a SQLite file that k3s starts on it, and only logs what it meets.
type Rot string

// What can rot. It is a further line of the file.
const (
	RottenIndex Rot = rotMark + "pages of an index\n"
	RottenRows  Rot = rotMark + "pages of the rows\n"

	rotMark = "rotten "
)

// originMark tells one datastore from another, as the UIDs of the model's objects do not.
const originMark = "model/origin"

// Origin is the same for a datastore and all its copies, and empty until k3s has served from it.
func Origin(store *kube.Store) string {
	if namespace := store.Find(kube.Namespace, "kube-system"); namespace != nil {
		return cmp.Or(kube.Field[string](namespace, "metadata", "annotations", originMark), "unmarked")
	}
	return ""
}

// readTime is how long it takes to read all of a datastore.
const readTime = 200 * time.Millisecond

func rotIn(files machine.Files, name string) Rot {
	if _, what, rotten := strings.Cut(files.Text(name), rotMark); rotten {
		return Rot(rotMark + what)
	}
	return ""
}

// Rot damages a machine's datastore, whether or not k3s runs.
func (f *Fleet) Rot(m *machine.Machine, files machine.Files, rot Rot) error {
	err := cmp.Or(files.Append(SQLiteFile, string(rot)), files.Sync(SQLiteFile))
	if s := f.servers[m]; s != nil {
		s.meetRot()
	}
	return err
}

func (s *Server) meetRot() {
	if rotIn(s.Files, SQLiteFile) != "" {
		s.log("error", "Compact failed: database disk image is malformed")
	}
}

// SQLite returns the [actions.SQLite] for modelled files.
func (f *Fleet) SQLite(files machine.Files, clock actions.Clock) actions.SQLite {
	return library{f, files, clock}
}

type library struct {
	fleet *Fleet
	files machine.Files
	clock actions.Clock
}

func (l library) open(name string) (*kube.Store, error) {
	base, err := l.files.Read(name)
	if err != nil {
		return nil, err
	}
	log := l.files.Text(name + "-wal")
	store, err := l.fleet.ReadSQLite(l.files, name)
	line, _, _ := strings.Cut(base, rotMark)
	if magic := "rev"; base != "" && !strings.HasPrefix(magic, log[:min(len(log), len(magic))]) {
		err = fmt.Errorf("%w is not a write-ahead log", actions.ErrBadLog)
	} else if err == nil && base != "" && outrun(l.files.Text(name+"-shm"), line, log) {
		err = actions.ErrShortLog
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return store, nil
}

func (l library) Peek(_ context.Context, name string) (head actions.DatastoreHead, err error) {
	store, err := l.open(name)
	if err != nil {
		return head, err
	}
	head.Revision = int64(store.Number())
	head.Origin = Origin(store)
	if stored := storedBootstrap(store); stored != nil {
		head.Locks = []string{fmt.Sprintf("%s/%.6x", bootstrapKey, sha256.Sum256([]byte(stored.password)))}
	}
	return head, nil
}

func (l library) Check(ctx context.Context, name string) error {
	if err := actions.Sleep(ctx, l.clock, readTime); err != nil {
		return err
	}
	if _, err := l.open(name); err != nil || rotIn(l.files, name) == "" {
		return err
	}
	return fmt.Errorf("%s: %w", name, errMalformed)
}

func (l library) Copy(ctx context.Context, source, target string) error {
	store, err := l.open(source)
	switch {
	case err != nil:
		return err
	case store.Head == nil, rotIn(l.files, source) == RottenRows:
		return fmt.Errorf("%s: %w", source, errMalformed)
	case l.files.Exists(target):
		return fmt.Errorf("%s: %w", target, fs.ErrExist)
	}
	if err := cmp.Or(l.files.Write(target, "", 0o600), actions.Sleep(ctx, l.clock, readTime)); err != nil {
		return err
	}
	return cmp.Or(l.files.Write(target, l.fleet.revisionLine(store.Head), 0o600), l.files.Sync(target))
}

func (l library) Advance(_ context.Context, name string, revision int64) error {
	store, err := l.open(name)
	if err != nil || int64(store.Number()) >= revision {
		return err
	}
	store.Skip(int(revision))
	changed, lines := name, l.fleet.revisionLine(store.Head)
	if l.files.Exists(name + "-wal") {
		changed, lines = name+"-wal", l.files.Text(name)+lines
	}
	return cmp.Or(l.files.RemoveAll(name+"-shm"), l.files.Publish(changed, lines))
}
