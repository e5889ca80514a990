package actions_test

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
)

func TestRemedyOf_IsThatOfTheDeepestCause(t *testing.T) {
	const unplugged, offline actions.Remedy = "Unplugged: plug it in: firmly.", "Offline: wait."
	full := &fs.PathError{Op: "write", Path: "/a", Err: syscall.ENOSPC}
	for name, c := range map[string]struct {
		err  error
		want actions.Remedy
	}{
		"no error":                   {nil, ""},
		"words alone":                {errors.New("no space left on device"), ""},
		"wrapped and joined":         {errors.Join(errors.New("a"), fmt.Errorf("b: %w", offline.Errorf("c"))), offline},
		"a cause and its effect":     {offline.Errorf("download: %w", unplugged.Errorf("no carrier")), unplugged},
		"a cause with none":          {offline.Errorf("download: %w", actions.Remedy("").Errorf("no carrier")), offline},
		"joined after one with none": {errors.Join(actions.Remedy("").Errorf("a"), offline.Errorf("b")), offline},
		"a full disk":                {offline.Errorf("download: %w", full), actions.DiskFull},
		"a read-only disk":           {syscall.EROFS, actions.DiskFailing},
	} {
		assert.Equal(t, c.want, actions.RemedyOf(c.err), name)
	}
	assert.EqualError(t, offline.Errorf("download: %w", full), "download: write /a: no space left on device")
	assert.Equal(t, []string{"Unplugged", "plug it in: firmly."}, []string{unplugged.Cause(), unplugged.Advice()})
}

func TestEveryRemedyHasItsEntryInTheTroubleshootingPage(t *testing.T) {
	page, err := os.ReadFile("../docs/troubleshooting.md")
	require.NoError(t, err)
	declaration, causes := regexp.MustCompile("Remedy = `([^:`]+): "), 0
	for _, root := range []string{"../actions", "../runner"} {
		require.NoError(t, filepath.WalkDir(root, func(name string, _ fs.DirEntry, err error) error {
			if err != nil || filepath.Ext(name) != ".go" || strings.HasSuffix(name, "_test.go") {
				return err
			}
			source, err := os.ReadFile(name)
			for _, m := range declaration.FindAllStringSubmatch(string(source), -1) {
				assert.True(t, strings.Contains(string(page), "\n## "+m[1]+"\n"), "%s declares %q", name, m[1])
				causes++
			}
			return err
		}))
	}
	assert.Greater(t, causes, 20)
}
