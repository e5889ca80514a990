package fetch_test

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/actions/fetch"
	"github.com/nodefsm/nodefsm/actions/files"
)

const content, target = "0123456789", "/downloads/file"

// link serves a file, but breaks after as many bytes as each request in turn is allowed.
type link struct {
	actions.Network
	serves  string
	allowed []int
	asked   []int64
}

func (l *link) Fetch(_ context.Context, r actions.Request) (io.ReadCloser, error) {
	l.asked = append(l.asked, r.From)
	var body io.Reader = strings.NewReader(l.serves[min(int(r.From), len(l.serves)):])
	if len(l.allowed) > 0 {
		body = io.MultiReader(io.LimitReader(body, int64(l.allowed[0])), iotest.ErrReader(errors.New("connection reset")))
		l.allowed = l.allowed[1:]
	}
	return io.NopCloser(body), nil
}

func rig(t *testing.T, l *link) (save func() error, fsys *actionstest.FS) {
	fsys = actionstest.NewFS(actions.NewSystemClock(), actionstest.NewDisk())
	file := fetch.File{URL: "https://releases.test/file", Digest: fmt.Sprintf("%x", sha256.Sum256([]byte(content))), Limit: 20, Path: target, Mode: 0o644}
	return func() error { return fetch.Fetcher{Host: actions.Host{FS: fsys, Network: l}}.Save(t.Context(), file) }, fsys
}

func assertSaved(t *testing.T, fsys *actionstest.FS) {
	t.Helper()
	got, err := fsys.Read(target)
	require.NoError(t, err)
	assert.Equal(t, content, got)
	assert.False(t, files.Present(fsys, fetch.Part(target)))
}

func TestSave_LinkThatKeepsBreakingFetchesNoByteTwice(t *testing.T) {
	l := &link{serves: content, allowed: []int{3, 4}}
	save, fsys := rig(t, l)
	require.NoError(t, save())
	assertSaved(t, fsys)
	assert.Equal(t, []int64{0, 3, 7}, l.asked)
}

func TestSave_LinkThatIsDownLeavesWhatArrivedForTheNextCall(t *testing.T) {
	l := &link{serves: content, allowed: []int{6, 0}}
	save, fsys := rig(t, l)
	require.ErrorContains(t, save(), "connection reset")
	assert.False(t, files.Present(fsys, target))
	require.NoError(t, save())
	assertSaved(t, fsys)
	assert.Equal(t, []int64{0, 6, 6}, l.asked)
}

func TestSave_PartThatIsNotOfTheFileIsBegunAgain(t *testing.T) {
	for name, part := range map[string]string{
		"hollowed by a cut": "\x00\x00\x00", "of a longer file": strings.Repeat("x", 15), "past the limit": strings.Repeat("x", 30),
	} {
		t.Run(name, func(t *testing.T) {
			l := &link{serves: content}
			save, fsys := rig(t, l)
			require.NoError(t, files.Write(fsys, fetch.Part(target), []byte(part), 0o644))
			require.NoError(t, save())
			assertSaved(t, fsys)
			assert.Equal(t, []int64{int64(len(part)), 0}, l.asked)
		})
	}
}

func TestSave_WrongOrOversizedFileLeavesNothing(t *testing.T) {
	for serves, message := range map[string]string{"another": "checksum is", strings.Repeat("x", 21): "of 20 bytes"} {
		l := &link{serves: serves, allowed: []int{2}}
		save, fsys := rig(t, l)
		require.ErrorContains(t, save(), message)
		left, err := files.List(fsys, "/downloads")
		require.NoError(t, err)
		assert.Empty(t, left)
		assert.Len(t, l.asked, 2)
	}
}
