package files

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/nodefsm/nodefsm/actions"
)

const logLimit, logCopies = 5 << 20, 3

// RotateLog keeps three numbered copies of a log that has passed 5 MiB. It
// empties the log in place, because its writer keeps it open. No signal is sent:
// SIGHUP would kill k3s. If there is no room for the copy, the log is emptied
// all the same.
func RotateLog(ctx context.Context, fsys actions.FS, name string) error {
	if info, err := fsys.Stat(name); err != nil || info.Size() <= logLimit {
		return IgnoreMissing(err)
	}
	for n := logCopies - 1; n > 0; n-- {
		if err := fsys.Rename(fmt.Sprint(name, ".", n), fmt.Sprint(name, ".", n+1)); IgnoreMissing(err) != nil {
			return err
		}
	}
	copied := Copy(ctx, fsys, name, name+".1")
	if ctx.Err() != nil {
		return copied
	}
	f, err := fsys.OpenFile(name, os.O_WRONLY|os.O_TRUNC, 0)
	if err != nil {
		return err
	}
	return errors.Join(copied, f.Close())
}
