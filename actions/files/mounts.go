package files

import (
	"path"
	"strings"

	"github.com/nodefsm/nodefsm/actions"
)

// MountsIn lists the mount points at or below dir. Each begins with dir, whatever links lead there.
func MountsIn(fsys actions.FS, dir string) (within []string, err error) {
	mounts, err := fsys.MountPoints()
	actual := strings.TrimSuffix(resolve(fsys, dir, maxLinks), "/")
	for _, mount := range mounts {
		if rest, below := strings.CutPrefix(mount+"/", actual+"/"); below {
			within = append(within, path.Join(dir, rest))
		}
	}
	return within, err
}

// maxLinks is the kernel's limit.
const maxLinks = 40

// resolve follows all links in a name, as far as that exists.
func resolve(fsys actions.FS, name string, links int) string {
	actual := "/"
	for part := range strings.SplitSeq(name, "/") {
		parent := actual
		actual = path.Join(parent, part)
		if target, err := fsys.Readlink(actual); err == nil && links > 0 {
			if !path.IsAbs(target) {
				target = parent + "/" + target
			}
			actual = resolve(fsys, target, links-1)
		}
	}
	return actual
}
