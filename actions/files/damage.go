package files

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"path"
	"syscall"

	"github.com/nodefsm/nodefsm/actions"
)

// block is the unit in which a disk loses data.
const block = 4096

// Unreadable reports whether err, from reading a file, is a fault of that file and not of
// its disk: a file can be written and read beside it, and then it still cannot be read. A bad block
// looks so, and a wrong checksum on ZFS. It writes only if err is of that kind.
func Unreadable(fsys actions.FS, name string, err error) bool {
	if !refusal(err) {
		return false
	}
	probe := draftOf(path.Join(path.Dir(name), "probe"))
	err = create(fsys, probe, 0o600, func(w io.Writer, sync func() error) error {
		_, err := w.Write([]byte{0})
		return errors.Join(err, sync())
	})
	if _, unread := Checksum(fsys, probe); errors.Join(err, unread, fsys.Remove(probe)) != nil {
		return false
	}
	_, err = Checksum(fsys, name)
	return refusal(err)
}

// refusal reports whether a file that is there has withheld its content.
func refusal(err error) bool {
	return errors.Is(err, syscall.EIO) || errors.Is(err, syscall.EBADMSG) || errors.Is(err, fs.ErrPermission) ||
		errors.Is(err, syscall.ELOOP) // it has become a link that leads nowhere
}

// Checksum returns a file's size and CRC. It guards against a disk, not an attacker.
func Checksum(fsys actions.FS, name string) (string, error) {
	f, err := fsys.Open(name)
	if err != nil {
		return "", err
	}
	defer f.Close()
	sum := crc32.New(crc32.MakeTable(crc32.Castagnoli))
	size, err := io.Copy(sum, f)
	return fmt.Sprintf("%d %08x", size, sum.Sum32()), err
}

// Sample is [Checksum] of only the first and the last block, for a file that is too large
// to read at each boot. It tells a file from one that was emptied, cut off or overwritten.
func Sample(fsys actions.FS, name string) (string, error) {
	f, err := fsys.Open(name)
	if err != nil {
		return "", err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return "", err
	}
	sum, part := crc32.NewIEEE(), make([]byte, min(block, info.Size()))
	for _, at := range []int64{0, info.Size() - int64(len(part))} {
		if n, err := f.ReadAt(part, at); n < len(part) {
			return "", err
		}
		sum.Write(part)
	}
	return fmt.Sprintf("%d %08x", info.Size(), sum.Sum32()), nil
}

// Salvage is [Copy] that gives an [Unreadable] file zeroes for the blocks that it has lost.
func Salvage(ctx context.Context, fsys actions.FS, source, target string, skip ...string) error {
	return copier{fsys: fsys, skip: skip, salvages: true}.run(ctx, source, target)
}

func salvage(fsys actions.FS, source, target string) error {
	info, err := fsys.Stat(source)
	if err != nil {
		return err
	}
	f, closed := fsys.Open(source)
	if closed == nil {
		defer f.Close()
	}
	return create(fsys, target, 0o600, func(w io.Writer, _ func() error) error {
		part := make([]byte, block)
		for at := int64(0); at < info.Size(); at += block {
			if clear(part); closed == nil {
				_, _ = f.ReadAt(part, at) // what it does not fill stays zero
			}
			if _, err := w.Write(part[:min(block, info.Size()-at)]); err != nil {
				return err
			}
		}
		return nil
	})
}
