package actionstest_test

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path"
	"syscall"
	"testing"

	"github.com/spf13/afero"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/actions/system"
)

// operation acts on one or two paths and describes what it saw.
type operation struct {
	name string
	do   func(files actions.FS, a, b string) (string, error)
}

func silent(name string, do func(files actions.FS, a, b string) error) operation {
	return operation{name, func(files actions.FS, a, b string) (string, error) { return "", do(files, a, b) }}
}

func writing(name string, flag int) operation {
	return silent(name, func(files actions.FS, a, b string) error {
		f, err := files.OpenFile(a, os.O_WRONLY|flag, 0o600)
		if err != nil {
			return err
		}
		_, err = io.WriteString(f, b)
		return errors.Join(err, f.Close())
	})
}

func operations() []operation {
	return []operation{
		writing("create", os.O_CREATE|os.O_TRUNC),
		writing("create exclusively", os.O_CREATE|os.O_EXCL),
		writing("append", os.O_APPEND),
		writing("overwrite", 0),
		silent("mkdir", func(f actions.FS, a, _ string) error { return f.Mkdir(a, 0o700) }),
		silent("mkdir all", func(f actions.FS, a, _ string) error { return f.MkdirAll(a, 0o700) }),
		silent("remove", func(f actions.FS, a, _ string) error { return f.Remove(a) }),
		silent("remove all", func(f actions.FS, a, _ string) error { return f.RemoveAll(a) }),
		silent("rename", actions.FS.Rename),
		silent("link", actions.FS.Link),
		silent("symlink", func(f actions.FS, a, b string) error { return f.Symlink(b, a) }),
		silent("relative symlink", func(f actions.FS, a, b string) error { return f.Symlink(b[1:], a) }),
		silent("chmod", func(f actions.FS, a, _ string) error { return f.Chmod(a, 0o750) }),
		{"readlink", func(f actions.FS, a, _ string) (string, error) { return f.Readlink(a) }},
		{"read", func(f actions.FS, a, _ string) (string, error) {
			data, err := afero.ReadFile(f, a)
			return string(data), err
		}},
	}
}

func tree(t *testing.T, files actions.FS) (lines []string) {
	t.Helper()
	require.NoError(t, afero.Walk(files, "/", func(name string, info fs.FileInfo, err error) error {
		if err != nil || name == "/" {
			return err
		}
		line := fmt.Sprint(name, " ", info.Mode())
		if info.Mode().IsRegular() {
			inode, _ := files.Inode(name)
			line += fmt.Sprint(" ", inode.Links, " ", read(files, name))
		}
		lines = append(lines, line)
		return nil
	}))
	return lines
}

// The same random operations give the same results and the same tree in memory
// as on a real file system.
func TestFS_AgreesWithTheRealOne(t *testing.T) {
	for seed := range uint64(40) {
		r := rand.New(rand.NewPCG(seed, 0))
		name := func() string {
			return path.Join("/", string("abc"[r.IntN(3)]), []string{"", "", "a", "b", "a/b"}[r.IntN(5)])
		}
		actual, model := system.NewFS(t.TempDir()), mount(actionstest.NewDisk())
		for range 100 {
			op, a, b := operations()[r.IntN(len(operations()))], name(), name()
			got, gotErr := op.do(model, a, b)
			// A link that leads nowhere stops os.MkdirAll, but not the resolver
			// that confines the real one to a directory.
			if op.name == "mkdir all" && (errors.Is(gotErr, syscall.EEXIST) || errors.Is(gotErr, syscall.ELOOP)) {
				continue
			}
			want, wantErr := op.do(actual, a, b)
			where := fmt.Sprintf("seed %d: %s %s %s: real %v, model %v", seed, op.name, a, b, wantErr, gotErr)
			require.Equal(t, want, got, where)
			require.Equal(t, wantErr == nil, gotErr == nil, where)
			// When both paths are at fault, which is named first is no contract.
			if op.name != "rename" && op.name != "link" {
				wantErrno, _ := errors.AsType[syscall.Errno](wantErr)
				gotErrno, _ := errors.AsType[syscall.Errno](gotErr)
				require.Equal(t, wantErrno, gotErrno, where)
			}
			require.Equal(t, tree(t, actual), tree(t, model), where)
		}
	}
}
