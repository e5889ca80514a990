package actionstest

import (
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"syscall"
)

// file is an open file or directory.
type file struct {
	fs *FS
	place
	openedAs string
	flag     int
	offset   int64
	unread   []string // of a directory whose listing has begun
	closed   bool
}

func (f *file) Name() string { return f.openedAs }

func (f *file) writable() bool { return f.flag&(os.O_WRONLY|os.O_RDWR) != 0 }

// usable returns why the file cannot be used in a way that allowed says it may.
func (f *file) usable(allowed bool) error {
	switch {
	case f.closed:
		return fs.ErrClosed
	case !allowed:
		return syscall.EBADF
	}
	return nil
}

func (f *file) Close() error {
	err := f.usable(true)
	f.closed = true
	return pathError("close", f.openedAs, err)
}

func (f *file) Stat() (fs.FileInfo, error) {
	if err := f.usable(true); err != nil {
		return nil, pathError("stat", f.openedAs, err)
	}
	return f.node.info(f.openedAs), nil
}

func (f *file) Read(b []byte) (int, error) {
	n, err := f.ReadAt(b, f.offset)
	f.offset += int64(n)
	if n > 0 {
		return n, nil
	}
	return 0, err
}

func (f *file) ReadAt(b []byte, offset int64) (int, error) {
	if err := f.readable(); err != nil {
		return 0, err
	}
	n := copy(b, f.from(offset))
	if n < len(b) {
		return n, io.EOF
	}
	return n, nil
}

// WriteTo spares [io.Copy] its buffer, which is larger than most files here.
func (f *file) WriteTo(w io.Writer) (int64, error) {
	if err := f.readable(); err != nil {
		return 0, err
	}
	n, err := w.Write(f.from(f.offset))
	f.offset += int64(n)
	return int64(n), err
}

func (f *file) from(offset int64) []byte { return f.node.data[min(offset, int64(len(f.node.data))):] }

func (f *file) readable() error {
	err := f.usable(f.flag&os.O_WRONLY == 0)
	switch {
	case err != nil:
	case f.node.mode.IsDir():
		err = syscall.EISDIR
	case f.node.spoilt != 0:
		err = f.node.spoilt
	case !f.volume.cached:
		err = f.volume.fault
	}
	return pathError("read", f.openedAs, err)
}

func (f *file) Seek(offset int64, whence int) (int64, error) {
	switch whence {
	case io.SeekCurrent:
		offset += f.offset
	case io.SeekEnd:
		offset += int64(len(f.node.data))
	}
	if offset < 0 {
		return 0, pathError("seek", f.openedAs, syscall.EINVAL)
	}
	f.offset = offset
	return offset, nil
}

func (f *file) WriteString(s string) (int, error) { return f.Write([]byte(s)) }

func (f *file) Write(b []byte) (int, error) {
	if f.flag&os.O_APPEND != 0 {
		f.offset = int64(len(f.node.data))
	}
	n, err := f.WriteAt(b, f.offset)
	f.offset += int64(n)
	return n, err
}

// WriteAt writes as much as fits, as a disk that fills up does.
func (f *file) WriteAt(b []byte, offset int64) (int, error) {
	err := f.usable(f.writable())
	if err == nil && len(b) > 0 {
		err = f.fs.permit("write", f.place, "")
	}
	if err != nil || len(b) == 0 {
		return 0, pathError("write", f.openedAs, err)
	}
	data, at := f.node.data, int(offset)
	if err = f.volume.room(at + len(b) - len(data)); err != nil {
		b = b[:max(0, len(data)+int(max(0, f.volume.capacity-f.volume.used))-at)]
	}
	if at == len(data) {
		data = append(data, b...)
	} else {
		data = resized(data, max(len(data), at+len(b)))
		copy(data[at:], b)
	}
	f.store(data, at)
	return len(b), pathError("write", f.openedAs, err)
}

func (f *file) Truncate(size int64) error {
	err := f.usable(f.writable())
	if err == nil {
		err = f.truncate(size)
	}
	return pathError("truncate", f.openedAs, err)
}

func (f *file) truncate(size int64) error {
	err := f.fs.permit("truncate", f.place, "")
	if err == nil {
		f.store(resized(f.node.data, int(size)), int(size))
	}
	if err == nil && size == 0 {
		f.node.spoilt = 0
	}
	return err
}

func resized(data []byte, size int) []byte {
	b := make([]byte, size)
	copy(b, data)
	return b
}

// store replaces the content, whose bytes before from are as they were.
func (f *file) store(data []byte, from int) {
	if f.node.mode.IsRegular() {
		f.volume.touch(f.node)
		f.volume.setData(f.node, data)
		f.node.modTime, f.node.safe = f.fs.clock.Now(), min(f.node.safe, from)
		f.fs.notify(f.path)
	}
}

func (f *file) Sync() error {
	err := f.usable(true)
	if err == nil {
		err = f.fs.permit("sync", f.place, "")
	}
	if err == nil {
		f.volume.sync(f.node)
	}
	return pathError("sync", f.openedAs, err)
}

func (f *file) Readdirnames(count int) ([]string, error) {
	err := f.usable(true)
	if err == nil && !f.node.mode.IsDir() {
		err = syscall.ENOTDIR
	}
	if err != nil {
		return nil, pathError("readdir", f.openedAs, err)
	}
	if f.unread == nil {
		f.unread = f.node.names()
	}
	if count > 0 && len(f.unread) == 0 {
		return nil, io.EOF
	}
	if count <= 0 || count > len(f.unread) {
		count = len(f.unread)
	}
	names := slices.Clip(f.unread[:count])
	f.unread = f.unread[count:]
	return names, nil
}

func (f *file) Readdir(count int) ([]fs.FileInfo, error) {
	names, err := f.Readdirnames(count)
	infos := make([]fs.FileInfo, 0, len(names))
	for _, name := range names {
		if info, err := f.fs.Lstat(path.Join(f.path, name)); err == nil {
			infos = append(infos, info)
		}
	}
	return infos, err
}
