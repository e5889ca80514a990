package runner_test

import (
	"context"
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/spf13/afero"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/runner"
	"github.com/nodefsm/nodefsm/runner/runnertest"
)

const written fsm.Flag = "written"

// scribe is the world of a machine that was written with no thought for power cuts.
type scribe struct {
	disk actions.FS
	runs int
}

func (s *scribe) write(context.Context) error {
	s.runs++
	return afero.WriteFile(s.disk, "/letter", []byte("whole"), 0o644)
}

func (s *scribe) count(context.Context) error { s.runs++; return nil }

func scribeMachine(change func(*fsm.Builder[*scribe])) *fsm.Machine[*scribe] {
	b := fsm.New[*scribe]("scribe", "write")
	b.State("write").Doc("Write.").Resumable().Retry(time.Second, time.Minute).Do((*scribe).write).
		With(runner.Stores[int](func(entries *int) { *entries++ }))
	b.State("done").Doc("Rest.").Resumable().Resting()
	change(b)
	return b.MustBuild()
}

func straight(b *fsm.Builder[*scribe]) { b.State("write").On(fsm.Done).To("done") }

// desk starts runners with as little configuration as there can be.
type desk struct {
	scribe
	ctx   context.Context
	clock *actionstest.Clock
	fs    *actionstest.FS
	facts fsm.Facts
}

func atDesk(t *testing.T, test func(*desk)) {
	actionstest.Run(t, func(ctx context.Context, clock *actionstest.Clock) {
		fs := actionstest.NewFS(clock, actionstest.NewDisk())
		test(&desk{scribe: scribe{disk: fs}, ctx: ctx, clock: clock, fs: fs})
	})
}

// run runs a machine for a while, and returns where it got to.
func (d *desk) run(m *fsm.Machine[*scribe], limit time.Duration) runner.Status {
	ctx, stop := context.WithCancel(d.ctx)
	r := runner.New(runner.Config[*scribe]{
		Machine: m, Env: &d.scribe, Clock: d.clock, Keeper: runner.NewStore[int](d.disk, "/store", nil),
		Observe: func(*scribe) fsm.Facts { return d.facts },
	})
	d.clock.Go(func() { r.Run(ctx) })
	d.clock.Wait(ctx, limit, nil)
	defer stop()
	return r.Status()
}

func TestRun_ResumesByItselfAndWithItsWorkDurable(t *testing.T) {
	atDesk(t, func(d *desk) {
		d.run(scribeMachine(straight), time.Minute)
		d.fs.Cut(actionstest.LoseAll())
		assert.EqualValues(t, "done", d.run(scribeMachine(straight), time.Minute).State)
		assert.Equal(t, 1, d.runs)
		letter, err := files.Read(d.fs, "/letter", 100)
		require.NoError(t, err)
		assert.Equal(t, "whole", string(letter))
		record, err := runner.ReadRecord[int](d.fs, "/store")
		require.NoError(t, err)
		assert.Equal(t, 1, record.Payload, "what the first state stores")
	})
}

func TestProgram_OnAHostWithNoSignalIsStillWokenByItsInputs(t *testing.T) {
	b := fsm.New[actions.FS]("reader", "wait")
	b.State("wait").Doc("Wait.").Resting().On(fsm.Changed).If(written.Yes()).To("read")
	b.State("read").Doc("Read.").Resting()
	reader := runner.Program[actions.FS, struct{}]{
		Machine: b.MustBuild(), Inputs: []string{"/letter"},
		Open:    func(host actions.Host, _ *runner.Store[struct{}]) actions.FS { return host.FS },
		Observe: func(disk actions.FS, facts fsm.Facts) { fsm.SetFlag(facts, written, files.Present(disk, "/letter")) },
	}
	actionstest.Run(t, func(ctx context.Context, clock *actionstest.Clock) {
		disk := actionstest.NewFS(clock, actionstest.NewDisk())
		r := reader.New(ctx, actions.Host{FS: disk, Clock: clock, Watcher: disk}, nil, nil)
		clock.Go(func() { r.Run(ctx) })
		clock.Wait(ctx, time.Second, nil)
		require.NoError(t, files.Write(disk, "/letter", nil, 0o644))
		clock.Wait(ctx, time.Second, nil)
		assert.EqualValues(t, "read", r.State())
	})
}

// unreadable is a disk whose files cannot be looked at.
type unreadable struct{ actions.FS }

func (unreadable) Open(string) (afero.File, error) { return nil, syscall.EIO }

func TestRun_DoesNotBeginAfreshWhileTheStoreCannotBeRead(t *testing.T) {
	atDesk(t, func(d *desk) {
		d.run(scribeMachine(straight), time.Minute)
		d.disk = unreadable{d.fs}
		assert.Contains(t, d.run(scribeMachine(straight), time.Hour).LastError, "cannot read the stored state")
		assert.Equal(t, 1, d.runs)
	})
}

func TestRun_AFactThatNobodyObservesIsNamed(t *testing.T) {
	atDesk(t, func(d *desk) {
		status := d.run(scribeMachine(func(b *fsm.Builder[*scribe]) {
			b.State("write").On(fsm.Done).If(written.Yes()).To("done").On(fsm.Done).If(written.No()).To("write")
		}), time.Hour)
		assert.Equal(t, "nothing observes the fact written", status.LastError)
		assert.Equal(t, 1, d.runs, "an action that has succeeded")
	})
}

func TestRun_ASuccessWithoutWhatItExpectsIsAFailure(t *testing.T) {
	atDesk(t, func(d *desk) {
		d.facts = fsm.Facts{"written": "no"}
		status := d.run(scribeMachine(func(b *fsm.Builder[*scribe]) { straight(b); b.State("write").Expects(written.Yes()) }), time.Minute)
		assert.EqualValues(t, "write", status.State)
		assert.Equal(t, "the action has succeeded, yet written is no, not yes", status.LastError)
	})
}

func TestRun_ACycleThatSpinsIsPacedAndNamed(t *testing.T) {
	atDesk(t, func(d *desk) {
		d.facts = fsm.Facts{"written": "no"}
		status := d.run(scribeMachine(func(b *fsm.Builder[*scribe]) {
			b.State("write").On(fsm.Done).If(written.Yes()).To("done").On(fsm.Done).If(written.No()).To("check")
			b.State("check").Doc("Check.").Do((*scribe).count).Retry(time.Second, time.Second).On(fsm.Done).To("write")
		}), time.Hour)
		assert.Regexp(t, "the machine spins: it passes (write > check > write|check > write > check) again", status.LastError)
		assert.Less(t, d.runs, 100)
	})
}

// failures collects what a sweep reports.
type failures struct {
	*testing.T
	texts []string
}

func (f *failures) Errorf(format string, args ...any) {
	f.texts = append(f.texts, fmt.Sprintf(format, args...))
}

func TestSweep_FindsAnActionThatIsNotSafeToRunAgain(t *testing.T) {
	sweep := func(write fsm.Action[*scribe]) []string {
		f := &failures{T: t}
		runnertest.Sweep(f, runner.Program[*scribe, int]{
			Machine: scribeMachine(func(b *fsm.Builder[*scribe]) { straight(b); b.State("write").Instead(write) }),
			Open:    func(host actions.Host, _ *runner.Store[int]) *scribe { return &scribe{disk: host.FS} },
		}, runnertest.Scenario{Check: func(disk actions.FS, _ fsm.State) error {
			if letter, _ := files.Read(disk, "/letter", 100); string(letter) != "whole" {
				return fmt.Errorf("the letter says %q", letter)
			}
			return nil
		}})
		return f.texts
	}
	assert.Empty(t, sweep((*scribe).write))
	appending := sweep(func(s *scribe, _ context.Context) error { return files.Append(s.disk, "/letter", "whole") })
	require.NotEmpty(t, appending)
	assert.Contains(t, appending[0], "the letter says")
}
