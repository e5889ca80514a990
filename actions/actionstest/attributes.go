package actionstest

import (
	"io/fs"
	"maps"
	"path"
	"syscall"
	"time"

	"github.com/nodefsm/nodefsm/actions"
)

const permissions = fs.ModePerm | fs.ModeSetuid | fs.ModeSetgid | fs.ModeSticky

type fileInfo struct {
	name    string
	size    int64
	mode    fs.FileMode
	modTime time.Time
}

func (i *fileInfo) Name() string       { return i.name }
func (i *fileInfo) Size() int64        { return i.size }
func (i *fileInfo) Mode() fs.FileMode  { return i.mode }
func (i *fileInfo) ModTime() time.Time { return i.modTime }
func (i *fileInfo) IsDir() bool        { return i.mode.IsDir() }
func (i *fileInfo) Sys() any           { return nil }

func (n *inode) info(name string) fs.FileInfo {
	return &fileInfo{path.Base(name), int64(len(n.data)), n.mode, n.modTime}
}

// Stat implements [afero.Fs].
func (f *FS) Stat(name string) (fs.FileInfo, error) { return f.stat("stat", name, true) }

// Lstat implements [actions.FS].
func (f *FS) Lstat(name string) (fs.FileInfo, error) { return f.stat("lstat", name, false) }

// LstatIfPossible implements [afero.Lstater], so that [afero.Walk] follows no link.
func (f *FS) LstatIfPossible(name string) (fs.FileInfo, bool, error) {
	info, err := f.Lstat(name)
	return info, true, err
}

func (f *FS) stat(op, name string, follow bool) (fs.FileInfo, error) {
	p, err := f.existing(name, follow)
	if err != nil {
		return nil, pathError(op, name, err)
	}
	return p.node.info(name), nil
}

// Readlink implements [actions.FS].
func (f *FS) Readlink(name string) (string, error) {
	p, err := f.existing(name, false)
	if err == nil && p.node.mode&fs.ModeSymlink == 0 {
		err = syscall.EINVAL
	}
	if err != nil {
		return "", pathError("readlink", name, err)
	}
	return string(p.node.data), nil
}

// Inode implements [actions.FS].
func (f *FS) Inode(name string) (actions.Inode, error) {
	p, err := f.existing(name, false)
	if err != nil {
		return actions.Inode{}, pathError("lstat", name, err)
	}
	n := p.node
	return actions.Inode{
		Number: n.number, Links: max(1, n.links), Mode: n.mode, UID: n.uid, GID: n.gid,
		ModTime: n.modTime, Device: n.device, Xattrs: maps.Clone(n.xattrs),
	}, nil
}

// SetInode implements [actions.FS].
func (f *FS) SetInode(name string, like actions.Inode) error {
	return f.setattr(name, false, func(n *inode) {
		n.uid, n.gid, n.modTime, n.xattrs = like.UID, like.GID, like.ModTime, maps.Clone(like.Xattrs)
		if n.mode&fs.ModeSymlink == 0 {
			n.chmod(like.Mode)
		}
	})
}

// Chmod implements [afero.Fs].
func (f *FS) Chmod(name string, mode fs.FileMode) error {
	return f.setattr(name, true, func(n *inode) { n.chmod(mode) })
}

func (n *inode) chmod(mode fs.FileMode) { n.mode = n.mode&^permissions | mode&permissions }

// Chown implements [afero.Fs].
func (f *FS) Chown(name string, uid, gid int) error {
	return f.setattr(name, true, func(n *inode) { n.uid, n.gid = uid, gid })
}

// Chtimes implements [afero.Fs]. Access times are not kept.
func (f *FS) Chtimes(name string, _, modTime time.Time) error {
	return f.setattr(name, true, func(n *inode) { n.modTime = modTime })
}

func (f *FS) setattr(name string, follow bool, change func(*inode)) error {
	p, err := f.existing(name, follow)
	if err == nil {
		err = f.permit("setattr", p, "")
	}
	if err == nil {
		p.volume.touch(p.node)
		change(p.node)
	}
	return pathError("setattr", name, err)
}
