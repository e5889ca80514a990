package k3s

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
)

const sqliteLog, sqliteIndex = SQLiteFile + "-wal", SQLiteFile + "-shm"

// afterFalseAlarm is how long a datastore that was found whole is left alone, since
// reading all of it can hold up its writes.
const afterFalseAlarm = 10 * time.Minute

// duringStart is how often k3s's log is searched until it serves, which on a damaged datastore it may never do.
const duringStart = 5 * time.Second

// complaints are what k3s logs when it meets damage in SQLite.
func complaints() []string {
	return []string{"database disk image is malformed", "malformed database schema", "file is not a database", "no such table: kine"}
}

func sqliteFiles() []string { return []string{SQLiteFile, sqliteLog, sqliteIndex} }

// standsOnSQLite reports whether nothing on the node says that its data has gone to etcd.
func (s *Steps) standsOnSQLite() bool {
	if s.SQLite == nil || files.Present(s.FS, EtcdWAL) || files.Present(s.FS, MigratedFile) {
		return false
	}
	switch s.Memory().Stage {
	case actions.StagePending:
		return true
	case actions.StageFounding:
		return !s.Past.Converted()
	case actions.StageStandalone: // or its record is lost
		entered, err := s.Past.EnteredCluster()
		return err == nil && (!entered || !s.Past.PastFirstBoot()) && !s.Past.Converted()
	default:
		return false
	}
}

// startsOnSQLite is standsOnSQLite for a node whose k3s has been configured in this boot.
func (s *Steps) startsOnSQLite() bool {
	return (files.Present(s.FS, s.Layout.dropIn(datastoreDropIn)) || s.Memory().Stage == actions.StageFounding) && s.standsOnSQLite()
}

// promisesObjects reports whether the host's records say that there is something in the datastore.
func (s *Steps) promisesObjects() bool {
	return s.Past.PastFirstBoot() || slices.ContainsFunc(s.Layout.Claims, func(name string) bool { return files.Present(s.FS, name) })
}

// glanceAtDatastore is the part of the check that does not grow with the database.
func (s *Steps) glanceAtDatastore(ctx context.Context) error {
	head, err := s.SQLite.Peek(ctx, SQLiteFile)
	switch missing := errors.Is(err, fs.ErrNotExist); {
	case err != nil && !missing:
		return asDamage(err)
	case head.Origin != "":
		return s.lostItsEnd(head)
	case !s.promisesObjects():
		return nil
	case missing:
		return actions.Damage{Path: SQLiteFile, Why: "it is missing, on a node that has been installed"}
	}
	return actions.Damage{Path: SQLiteFile, Why: "it is empty, on a node that has been installed"}
}

// lostItsEnd finds a datastore that is behind its own backup, as one is whose log has
// been lost. If it has been written to since that backup, somebody has gone back on purpose.
func (s *Steps) lostItsEnd(head actions.DatastoreHead) error {
	newest := s.newestBackup()
	if m := s.Memory(); m.Formed || head.Origin != newest.Origin || head.Revision >= newest.Revision || !s.Past.PastFirstBoot() {
		return nil
	}
	info, err := s.FS.Stat(SQLiteFile)
	if err != nil || info.ModTime().After(newest.Time) {
		return err
	}
	return actions.Damage{Path: SQLiteFile, Why: "it has lost writes that " + newest.Name + " has"}
}

func asDamage(err error) error {
	if !errors.Is(err, actions.ErrMalformed) {
		return err
	}
	damage := actions.Damage{Path: SQLiteFile, Why: strings.TrimPrefix(err.Error(), SQLiteFile+": ")}
	if errors.Is(err, actions.ErrBadLog) {
		damage.Path = sqliteLog
	}
	return damage
}

// checkDatastore reads all of it.
func (s *Steps) checkDatastore(ctx context.Context) error {
	if !s.standsOnSQLite() {
		return nil
	}
	if err := s.glanceAtDatastore(ctx); err != nil {
		return err
	}
	if s.last().cause.text == wrongToken && s.lockedOut(ctx) && s.openingToken(ctx) == "" {
		return actions.Damage{Path: TokenFile, Why: "no token on this node opens the datastore"}
	}
	actions.Waiting(ctx, "the check of "+SQLiteFile)
	defer actions.Waiting(ctx, "")
	return files.IgnoreMissing(asDamage(s.SQLite.Check(ctx, SQLiteFile)))
}

// checkToken finds a token that does not open the datastore, while another copy does.
func (s *Steps) checkToken(ctx context.Context) error {
	if s.standsOnSQLite() && s.lockedOut(ctx) && s.openingToken(ctx) != "" {
		return actions.Damage{Path: TokenFile, Why: "it does not open the datastore"}
	}
	return nil
}

// opens reports whether k3s keeps its keys in the datastore under this token.
func (t Token) opens(head actions.DatastoreHead) bool {
	return slices.Contains(head.Locks, fmt.Sprintf("/bootstrap/%.6x", sha256.Sum256([]byte(t.Password()))))
}

// lockedOut reports whether the token that a standalone k3s gets is the wrong one. A
// rotation has its own way with that.
func (s *Steps) lockedOut(ctx context.Context) bool {
	if s.Memory().Stage.Clustered() || files.Present(s.FS, s.Layout.Rotation) {
		return false
	}
	head, err := s.SQLite.Peek(ctx, SQLiteFile)
	return err == nil && len(head.Locks) > 0 && !cmp.Or(s.configuredToken(), WrittenToken(s.FS)).opens(head)
}

// openingToken returns the one that opens the datastore, if the node has it anywhere.
func (s *Steps) openingToken(ctx context.Context) Token {
	head, _ := s.SQLite.Peek(ctx, SQLiteFile) // nothing opens what cannot be read
	password, _, _ := strings.Cut(text(s.FS, passwdFile), ",")
	known := append(s.Layout.pastSecrets(s.FS), text(s.FS, TokenFile), text(s.FS, s.Layout.Token), password)
	entries, _ := s.Aside.Newest() // what cannot be read has no token to give
	for _, e := range entries {
		known = append(known, text(s.FS, s.Aside.File(e, TokenFile)), text(s.FS, s.Aside.File(e, s.Layout.Token)))
	}
	if i := slices.IndexFunc(known, func(token string) bool { return Token(token).opens(head) }); i >= 0 {
		return Token(known[i]).Password()
	}
	return ""
}

// damaged reports whether a part is known to be.
func (s *Steps) damaged(part actions.Part) bool {
	return slices.ContainsFunc(s.Damage(), func(d actions.Damage) bool { return d.Part == part })
}

// complained reports whether k3s has logged damage since the last call.
func (s *Steps) complained() bool {
	info, err := s.FS.Stat(s.Layout.Log)
	if err != nil {
		return false
	}
	s.mu.Lock()
	unread := info.Size() - s.keeping.logRead
	s.keeping.logRead = info.Size()
	s.mu.Unlock()
	if unread == 0 {
		return false
	} else if unread < 0 { // it has been rotated
		unread = info.Size()
	}
	log, _ := s.lastRun(min(unread, 4*diagnosisLimit)) // no log, no complaint
	return slices.ContainsFunc(complaints(), func(text string) bool { return bytes.Contains(log, []byte(text)) })
}

// admitDatastore comes before each start, once k3s is configured. It fails if k3s could not
// open the datastore, would take it for a new one, or would serve a corrupt etcd. Deeper damage keeps no k3s down.
func (s *Steps) admitDatastore(ctx context.Context) error {
	if !s.startsOnSQLite() {
		s.forgetDamage(actions.PartDatastore)
		return s.refuseCorrupt()
	}
	last := s.last()
	glance := s.glanceAtDatastore(ctx)
	_, ruined := errors.AsType[actions.Damage](glance)
	if !last.at.IsZero() && !last.served {
		s.tolerate("a token that opens the datastore", s.Examine(ctx, actions.PartToken))
	}
	if s.complained() || ruined || last.cause.text == wrongToken || s.damaged(actions.PartDatastore) {
		if glance = s.Examine(ctx, actions.PartDatastore); ruined {
			return glance
		}
	}
	s.tolerate("a datastore that is known to be whole", glance)
	return nil
}

// WatchDatastore implements [actions.BackupKeeper].
func (s *Steps) WatchDatastore(ctx context.Context) error {
	for !s.datastoreInDoubt() {
		if s.last().served || s.Memory().Stage == actions.StageMember {
			return nil
		}
		if err := actions.Sleep(ctx, s.Clock, duringStart); err != nil {
			return err
		}
	}
	if err := s.Examine(ctx, actions.PartDatastore); err != nil {
		s.Log.Warn(err.Error())
	}
	return actions.Sleep(ctx, s.Clock, afterFalseAlarm) // a cure ends this
}

// datastoreInDoubt reports whether there is a new reason to read all of it.
func (s *Steps) datastoreInDoubt() bool {
	info, err := s.FS.Stat(SQLiteFile)
	vanished := (errors.Is(err, fs.ErrNotExist) || err == nil && info.Size() == 0) && !s.Memory().Stage.Clustered() && s.promisesObjects()
	_, unjudged := s.unjudged.LoadAndDelete(actions.PartDatastore)
	return (s.complained() || vanished || unjudged) && s.startsOnSQLite()
}
