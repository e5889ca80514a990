// Package logfile bounds logs that another process writes.
package logfile

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
)

const logLimit, logCopies = 5 << 20, 3

// Rotate keeps three numbered copies of a log that has passed 5 MiB. It
// empties the log in place, because its writer keeps it open. No signal is sent:
// SIGHUP would kill k3s. If there is no room for the copy, the log is emptied
// all the same.
//
// A writer that does not append goes on at its old offset, as k3s does once it
// has rotated its log by itself. Such a log is left to its writer from then on.
func Rotate(ctx context.Context, fsys actions.FS, name string) error {
	if info, err := fsys.Stat(name); files.Unreadable(fsys, name, err) {
		return files.Remove(fsys, name) // or its program could not open it
	} else if err != nil || info.Size() <= logLimit {
		return files.IgnoreMissing(err)
	}
	if sparse, err := startsWithHole(fsys, name); sparse || err != nil {
		return err
	}
	for n := logCopies - 1; n > 0; n-- {
		if err := fsys.Rename(fmt.Sprint(name, ".", n), fmt.Sprint(name, ".", n+1)); files.IgnoreMissing(err) != nil {
			return err
		}
	}
	copied := files.Copy(ctx, fsys, name, name+".1")
	if ctx.Err() != nil {
		return copied
	}
	f, err := fsys.OpenFile(name, os.O_WRONLY|os.O_TRUNC, 0)
	if err != nil {
		return err
	}
	return errors.Join(copied, f.Close())
}

func startsWithHole(fsys actions.FS, name string) (bool, error) {
	f, err := fsys.Open(name)
	if err != nil {
		return false, err
	}
	defer f.Close()
	var start, hole [512]byte
	_, err = io.ReadFull(f, start[:])
	return start == hole, err
}
