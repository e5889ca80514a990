package aside_test

import (
	"context"
	"io/fs"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/spf13/afero"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/actions/aside"
	"github.com/nodefsm/nodefsm/actions/files"
)

type rig struct {
	*aside.Place
	t     *testing.T
	ctx   context.Context
	fs    *actionstest.FS
	vault *actionstest.Volume
	live  *actionstest.Volume // nil if /live is on the vault's file system
}

func data() map[string]string {
	return map[string]string{"/live/db/a": "a", "/live/db/b": "b", "/live/marker": "m", "/live/program": "p", "/live/fixed": "f", "/volumes/v/1": "v"}
}

func order() aside.Order {
	return aside.Order{
		Aside: actions.Aside{Kind: actions.AsideLeave, About: "the test's data", Occasion: "once"},
		Move:  []string{"/live/"}, Copy: []string{"/live/program"}, Link: []string{"/volumes/"},
	}
}

func withRig(t *testing.T, separate bool, test func(*rig)) {
	t.Helper()
	actionstest.Run(t, func(ctx context.Context, clock *actionstest.Clock) {
		r := &rig{t: t, ctx: ctx, vault: actionstest.NewDisk()}
		r.fs = actionstest.NewFS(clock, r.vault)
		r.Place = &aside.Place{FS: r.fs, Clock: clock, Dir: "/vault/aside", Fixed: []string{"/live/fixed"}}
		require.NoError(t, files.MakeDir(r.fs, "/live"))
		if separate {
			r.live = actionstest.NewDisk()
			require.NoError(t, r.fs.Mount("/live", r.live))
		}
		for name, content := range data() {
			r.write(name, content)
		}
		test(r)
	})
}

func (r *rig) write(name, content string) {
	require.NoError(r.t, files.Write(r.fs, name, []byte(content), 0o600))
}

// tree returns the files of /live and /volumes below root.
func (r *rig) tree(root string) map[string]string {
	all := map[string]string{}
	for _, dir := range []string{"/live", "/volumes"} {
		require.NoError(r.t, files.IgnoreMissing(files.Walk(r.fs, root+dir, func(name string, info fs.FileInfo) error {
			if content, _ := files.Read(r.fs, name, 1<<20); !info.IsDir() {
				all[strings.TrimPrefix(name, root)] = string(content)
			}
			return nil
		})))
	}
	return all
}

func (r *rig) entries() []actions.Aside {
	entries, err := r.List()
	require.NoError(r.t, err)
	return entries
}

// cutAfter runs a step until its nth effect, cuts the power, and runs it again.
// It reports whether the step had that many effects.
func (r *rig) cutAfter(n int, loss actionstest.Loss, step func() error) bool {
	r.FS = r.fs.WithHook(func(actionstest.Effect) error {
		if n--; n < 0 {
			return syscall.EIO
		}
		return nil
	})
	_ = step()
	r.fs.Cut(loss)
	r.FS = r.fs
	require.NoError(r.t, step())
	r.fs.Cut(actionstest.LoseAll())
	return n < 0
}

func TestPutAndBringBack_LoseNothingWhereverThePowerIsCut(t *testing.T) {
	for _, separate := range []bool{false, true} {
		for n, more := 0, true; more; n++ {
			for _, loss := range []actionstest.Loss{actionstest.LoseAll(), actionstest.LoseData(), actionstest.LoseSome(uint64(n))} {
				withRig(t, separate, func(r *rig) {
					more = r.cutAfter(n, loss, func() error { return r.Put(r.ctx, order()) })
					assert.Equal(t, map[string]string{"/live/program": "p", "/live/fixed": "f", "/volumes/v/1": "v"}, r.tree(""), "cut %d", n)
					require.Len(t, r.entries(), 1)
					e := r.entries()[0]
					assert.Empty(t, e.Pending)

					require.NoError(t, files.Remove(r.fs, "/live/program", "/volumes/v"))
					more = r.cutAfter(n, loss, func() error { return r.BringBack(r.ctx, e.Name) }) || more
					assert.Equal(t, data(), r.tree(""), "cut %d", n)
					assert.Empty(t, r.entries())
				})
			}
		}
	}
}

func TestPut_TakesEachPathOnceForAnOccasion(t *testing.T) {
	withRig(t, false, func(r *rig) {
		require.NoError(t, r.Put(r.ctx, order()))
		r.write("/live/marker", "its successor")
		require.NoError(t, r.Put(r.ctx, order()))
		assert.Equal(t, "its successor", r.tree("")["/live/marker"])

		next := order()
		next.Occasion = "later"
		require.NoError(t, r.Put(r.ctx, next))
		require.Len(t, r.entries(), 2)
		assert.Equal(t, "m", r.tree(r.File(r.entries()[0], ""))["/live/marker"])
		assert.Equal(t, "its successor", r.tree(r.File(r.entries()[1], ""))["/live/marker"])
	})
}

// failCopy runs a step between file systems that cannot copy.
func (r *rig) failCopy(step func() error) {
	r.FS = r.fs.WithHook(func(e actionstest.Effect) error {
		if strings.Contains(e.Path, ".nodefsm-coming") {
			return syscall.EIO
		}
		return nil
	})
	require.ErrorIs(r.t, step(), syscall.EIO)
	r.FS = r.fs
}

func TestPut_KeepsBothIfAFileIsMadeAgainAfterAFailedMove(t *testing.T) {
	type trees struct{ files, earlier map[string]string }
	for occasion, want := range map[string]trees{
		"once":  {map[string]string{"/live/db/a": "a", "/live/db/b": "b", "/live/db.again/a": "new"}, map[string]string{}},
		"later": {map[string]string{"/live/db/a": "new"}, map[string]string{"/live/db/a": "a", "/live/db/b": "b"}},
	} {
		for n, more := 0, true; more; n++ {
			for _, loss := range []actionstest.Loss{actionstest.LoseAll(), actionstest.LoseSome(uint64(n))} {
				withRig(t, true, func(r *rig) {
					o := aside.Order{Aside: order().Aside, Move: []string{"/live/db"}}
					put := func() error { return r.Put(r.ctx, o) }
					r.failCopy(put)
					r.write("/live/db/a", "new")
					o.Occasion = occasion
					more = r.cutAfter(n, loss, put)
					entries, err := r.Newest()
					require.NoError(t, err)
					assert.Equal(t, want, trees{r.tree(r.File(entries[0], "")), r.tree(r.Path(entries[0].Name) + "/earlier")}, "cut %d", n)
					assert.Equal(t, map[string]string{"/live/marker": "m", "/live/program": "p", "/live/fixed": "f", "/volumes/v/1": "v"}, r.tree(""))
				})
			}
		}
	}
}

func TestBringBack_DoesNotTakeAFileThatWasMadeMeanwhileForItsCopy(t *testing.T) {
	withRig(t, true, func(r *rig) {
		require.NoError(t, r.Put(r.ctx, aside.Order{Aside: order().Aside, Move: []string{"/live/db"}}))
		name := r.entries()[0].Name
		r.failCopy(func() error { return r.BringBack(r.ctx, name) })
		r.write("/live/db/a", "new")
		require.NoError(t, r.BringBack(r.ctx, name))
		assert.Equal(t, data(), r.tree(""))
		require.Len(t, r.entries(), 1)
		assert.Equal(t, map[string]string{"/live/db/a": "new"}, r.tree(r.File(r.entries()[0], "")))
	})
}

func TestPut_MakesNoEntryOfNothing(t *testing.T) {
	withRig(t, false, func(r *rig) {
		require.NoError(t, r.Put(r.ctx, aside.Order{Move: []string{"/live/missing", "/missing/"}}))
		assert.Empty(t, r.entries())
	})
}

func TestBringBack_SetsAsideWhatIsInTheWay(t *testing.T) {
	withRig(t, false, func(r *rig) {
		require.NoError(t, r.Put(r.ctx, order()))
		r.write("/live/db/c", "made since")
		require.NoError(t, r.BringBack(r.ctx, r.entries()[0].Name))
		assert.Equal(t, data(), r.tree(""))
		require.Len(t, r.entries(), 1)
		assert.Equal(t, "made since", r.tree(r.File(r.entries()[0], ""))["/live/db/c"])
	})
}

func TestPut_WithNoRoomWaitsAndThenDeletesAndSaysSo(t *testing.T) {
	for _, roomComes := range []bool{true, false} {
		withRig(t, true, func(r *rig) {
			r.write("/live/db/big", strings.Repeat("x", 100_000))
			r.vault.SetFree(10_000)
			if roomComes {
				r.Clock.Go(func() {
					_ = actions.Sleep(r.ctx, r.Clock, time.Minute)
					r.vault.SetFree(1 << 20)
				})
			}
			require.NoError(t, r.Put(r.ctx, order()))
			assert.Equal(t, map[string]string{"/live/program": "p", "/live/fixed": "f", "/volumes/v/1": "v"}, r.tree(""))
			require.Len(t, r.entries(), 1)
			assert.Equal(t, !roomComes, r.entries()[0].Dropped)
			assert.Equal(t, roomComes, r.Size(r.entries()[0]) > 100_000)
		})
	}
}

// rotten is a disk on which one file cannot be read.
type rotten struct {
	actions.FS
	name string
}

func (r rotten) Open(name string) (afero.File, error) {
	if name == r.name {
		return nil, syscall.EIO
	}
	return r.FS.Open(name)
}

func TestPut_AnOldEntryThatCannotBeReadHoldsNothingUp(t *testing.T) {
	withRig(t, false, func(r *rig) {
		require.NoError(t, r.Put(r.ctx, order()))
		first := r.entries()[0].Name
		require.NoError(t, r.fs.Remove(r.Path(first)+"/entry.spare"))
		r.FS = rotten{r.fs, r.Path(first) + "/entry.json"}
		require.ErrorIs(t, r.Put(r.ctx, order()), syscall.EIO, "it may be this order's own")

		require.NoError(t, actions.Sleep(r.ctx, r.Clock, 2*time.Hour))
		require.NoError(t, r.Put(r.ctx, order()))
		_, err := r.Prune("")
		require.NoError(t, err)
		require.Len(t, r.entries(), 2)
		assert.True(t, r.entries()[0].Damaged)
		assert.ErrorIs(t, r.BringBack(r.ctx, first), syscall.EIO)
	})
}

func TestPrune_AfterSevenDays(t *testing.T) {
	for _, uptime := range []time.Duration{time.Second, time.Hour} {
		withRig(t, false, func(r *rig) {
			require.NoError(t, actions.Sleep(r.ctx, r.Clock, uptime))
			require.NoError(t, r.Put(r.ctx, order()))
			for _, step := range []struct {
				wait time.Duration
				left int
			}{{aside.Lifetime - time.Minute, 1}, {time.Minute, 0}} {
				require.NoError(t, actions.Sleep(r.ctx, r.Clock, step.wait))
				_, err := r.Prune("")
				require.NoError(t, err)
				assert.Len(t, r.entries(), step.left)
			}
		})
	}
}

// setClock is a clock whose wall time is off.
type setClock struct {
	actions.Clock
	off time.Duration
}

func (c setClock) Now() time.Time { return c.Clock.Now().Add(c.off) }

func TestPrune_AWrongClockDeletesNothing(t *testing.T) {
	const month = 30 * 24 * time.Hour
	for _, off := range []time.Duration{-month, -400 * month, 400 * month} {
		withRig(t, false, func(r *rig) {
			right := r.Clock
			r.Clock = setClock{right, off}
			require.NoError(t, r.Put(r.ctx, order()))
			for _, clock := range []actions.Clock{setClock{right, 2 * off.Abs()}, right, right} {
				r.Clock = clock
				_, err := r.Prune("")
				require.NoError(t, err)
				assert.Len(t, r.entries(), 1)
				require.NoError(t, actions.Sleep(r.ctx, right, 2*time.Hour))
			}
		})
	}
}

func TestPrune_AClockThatIsWrongForAWhileDeletesNothing(t *testing.T) {
	const month = 30 * 24 * time.Hour
	for _, off := range []time.Duration{-month, month} {
		withRig(t, false, func(r *rig) {
			right := r.Clock
			require.NoError(t, r.Put(r.ctx, order()))
			for _, clock := range []actions.Clock{right, setClock{right, off}, setClock{right, off}, right, right} {
				require.NoError(t, actions.Sleep(r.ctx, right, 2*time.Hour))
				r.Clock = clock
				_, err := r.Prune("")
				require.NoError(t, err)
				require.Len(t, r.entries(), 1)
			}
			require.NoError(t, actions.Sleep(r.ctx, right, aside.Lifetime))
			_, err := r.Prune("")
			require.NoError(t, err)
			assert.Empty(t, r.entries())
		})
	}
}

func TestPrune_AJumpAheadDeletesNothing_EarlyOrBeforeARestart(t *testing.T) {
	for _, c := range []struct {
		uptime  time.Duration
		restart bool
	}{{2 * time.Minute, false}, {2 * time.Hour, true}} {
		withRig(t, false, func(r *rig) {
			left := func(after time.Duration) int {
				require.NoError(t, actions.Sleep(r.ctx, r.Clock, after))
				_, err := r.Prune("")
				require.NoError(t, err)
				return len(r.entries())
			}
			o := order()
			o.KeptFrom = r.Clock.Now() // as in an entry of an earlier boot
			require.NoError(t, r.Put(r.ctx, o))
			require.Equal(t, 1, left(c.uptime))
			r.Clock = setClock{r.Clock, 30 * 24 * time.Hour}
			require.Equal(t, 1, left(time.Minute))
			if c.restart {
				r.Place = &aside.Place{FS: r.FS, Clock: r.Clock, Dir: r.Dir}
			}
			assert.Equal(t, 1, left(2*time.Hour), c)
			assert.Equal(t, 1, left(aside.Lifetime-3*time.Hour), c)
			assert.Zero(t, left(time.Hour), c)
		})
	}
}

func TestPrune_ForRoomTakesTheOldestAndStillSaysWhatWasLost(t *testing.T) {
	withRig(t, false, func(r *rig) {
		for _, e := range []actions.Aside{
			{Kind: "damaged", Damaged: true}, {Kind: "spared"}, {Kind: "old", About: "a datastore", LostSince: r.Clock.Now()}, {Kind: "new"},
		} {
			r.write("/live/big", strings.Repeat("x", 200_000))
			require.NoError(t, r.Put(r.ctx, aside.Order{Aside: e, Move: []string{"/live/big"}}))
			require.NoError(t, actions.Sleep(r.ctx, r.Clock, time.Minute))
		}
		r.vault.SetFree(10_000)
		deleted, err := r.Prune(r.entries()[1].Name)
		require.NoError(t, err)
		require.Len(t, deleted, 1)
		for _, e := range r.entries() {
			assert.Equal(t, e.Kind == "old", e.Dropped, e.Name)
			assert.Equal(t, e.Kind == "old", r.Size(e) == 0, e.Name)
		}
		require.Len(t, r.Losses(), 1)
		assert.Contains(t, r.Losses()[0], "a datastore was deleted for room")
	})
}
