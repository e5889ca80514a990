package actions

import (
	"context"
	"time"
)

// The parts that [BackupKeeper] heals.
const (
	// PartDatastore is a standalone node's SQLite database, with its log.
	PartDatastore Part = "datastore"
	// PartToken is the token that opens it.
	PartToken Part = "token"
)

// BackupRequest exists from when an operator asks for a backup until the runner begins it.
const BackupRequest = RunDir + "/backup"

// BackupKeeper backs up a node's datastore. It mends or replaces that of a standalone node.
//
// Its cures are called with k3s stopped. One that is of no use changes no data, notes
// that in [Cure.InVain], and fails with the reason.
type BackupKeeper interface {
	// KeepBackups is a chore that runs while k3s is healthy. It waits until a backup is due,
	// and takes it.
	KeepBackups(context.Context) error
	// AnswerBackupRequest is a chore. It takes a backup if there is a [BackupRequest], and
	// tells the operator how that went.
	AnswerBackupRequest(context.Context) error
	// WatchDatastore is a chore. It examines the datastore if that has vanished, or if k3s has
	// complained of it since the last call.
	WatchDatastore(context.Context) error

	// RestoreToken puts back the token that opens the datastore, from another copy.
	RestoreToken(context.Context) error
	// RebuildDatastore copies all of its rows to a new file.
	RebuildDatastore(context.Context) error
	// DropDatastoreLog keeps the database and gives up its log, unless a backup is newer.
	DropDatastoreLog(context.Context) error
	// RestoreDatastore goes back to the newest backup that checks out.
	RestoreDatastore(context.Context) error
	// StartAfresh sets aside the datastore and the work of first boot, unless a backup checks
	// out. It ends the cure itself, since the interrupted work is void.
	StartAfresh(context.Context) error

	// RestoreBackup goes back to the backup [Memory.Restoring], with k3s stopped. It changes
	// nothing until it has stored [Memory.Replacing].
	RestoreBackup(context.Context) error
}

// Replacement is the decision to replace the datastore. It is stored once the new one
// lies ready, so that a power cut changes neither the choice nor what is set aside.
type Replacement struct {
	// Decided is when that was. It is zero until then.
	Decided time.Time `json:"decided"`
	// Backup names the one that is used, if any.
	Backup string `json:"backup,omitempty"`
	// LostSince is set if nobody asked to lose the writes from then on.
	LostSince time.Time `json:"lostSince,omitzero"`
	// Revision is the one that the new datastore was raised to.
	Revision int64 `json:"revision,omitempty"`
}
