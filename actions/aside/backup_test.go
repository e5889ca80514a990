package aside_test

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/aside"
	"github.com/nodefsm/nodefsm/actions/files"
)

func (r *rig) backUp(like actions.Aside) actions.Aside {
	e, err := r.Publish(r.ctx, like, 4, func(root string, _ *actions.Aside) error { return files.Write(r.fs, root+"/db", []byte("data"), 0o600) })
	require.NoError(r.t, err)
	return e
}

func TestPublish_ABackupThatFailsLeavesNothing(t *testing.T) {
	withRig(t, false, func(r *rig) {
		broken := errors.New("broken")
		_, err := r.Publish(r.ctx, actions.Aside{}, 4, func(root string, _ *actions.Aside) error {
			return errors.Join(files.Write(r.fs, root+"/db", []byte("da"), 0o600), broken)
		})
		require.ErrorIs(t, err, broken)
		left, err := files.List(r.fs, r.Dir)
		require.NoError(t, err)
		assert.Empty(t, left)
	})
}

func TestVerify_FindsAChangedOrMissingFile(t *testing.T) {
	withRig(t, false, func(r *rig) {
		e := r.backUp(actions.Aside{})
		require.NoError(t, r.Verify(r.ctx, e))
		require.NoError(t, files.Write(r.fs, r.File(e, "/db"), []byte("date"), 0o600))
		require.ErrorIs(t, r.Verify(r.ctx, e), aside.ErrBroken)
		require.NoError(t, files.Remove(r.fs, r.File(e, "/db")))
		require.ErrorIs(t, r.Verify(r.ctx, e), aside.ErrBroken)
	})
}

func TestThin_KeepsTheNewestAndOneOfEachAge(t *testing.T) {
	withRig(t, false, func(r *rig) {
		asked, earlier := r.backUp(actions.Aside{Asked: true}), r.backUp(actions.Aside{Origin: "an earlier datastore"})
		var newest actions.Aside
		for range 20 {
			r.Clock.Wait(r.ctx, 6*time.Hour, nil)
			newest = r.backUp(actions.Aside{})
			require.NoError(t, r.Thin())
		}
		entries, err := r.Newest()
		require.NoError(t, err)
		var ages []int
		for _, e := range entries {
			ages = append(ages, int(newest.Time.Sub(e.Time).Hours()))
		}
		require.Len(t, ages, 7)
		assert.Equal(t, []int{0, 6, 12}, ages[:3])
		assert.Less(t, ages[3], 48)
		assert.Equal(t, 114, ages[4])
		assert.Equal(t, []string{earlier.Name, asked.Name}, []string{entries[5].Name, entries[6].Name})
	})
}
