package system

import (
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/nodefsm/nodefsm/actions"
)

func (f files) SyncAll(dir string) error {
	return f.change(dir, follow, func(host string) error {
		opened, err := os.Open(host)
		if err != nil {
			return err
		}
		defer opened.Close()
		return pathError("sync the file system of", host, unix.Syncfs(int(opened.Fd())))
	})
}

func (f files) Space(dir string) (actions.Space, error) {
	return query(f, dir, follow, func(host string) (actions.Space, error) {
		var stat unix.Statfs_t
		err := unix.Statfs(host, &stat)
		block := uint64(stat.Frsize)
		return actions.Space{Free: stat.Bavail * block, Total: stat.Blocks * block, ReadOnly: stat.Flags&unix.ST_RDONLY != 0}, pathError("statfs", host, err)
	})
}

func (f files) MountPoints() ([]string, error) {
	root, err := filepath.Abs(f.root)
	if err == nil {
		root, err = filepath.EvalSymlinks(root)
	}
	if err != nil {
		return nil, err
	}
	mounts, err := mountinfo.GetMounts(nil)
	if err != nil {
		return nil, fmt.Errorf("list mounts: %w", err)
	}
	points, prefix := []string{"/"}, strings.TrimSuffix(root, "/")+"/"
	for _, mount := range mounts {
		if below, ok := strings.CutPrefix(mount.Mountpoint, prefix); ok {
			points = append(points, path.Join("/", below))
		}
	}
	slices.Sort(points)
	return slices.Compact(points), nil
}
