package k3s

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/internal/input"
)

const (
	// unpackedFactor is the size of a bundle over that of its binary, with some to spare.
	unpackedFactor = 4
	// choiceGrace is how long a choice that has never been seen may be late.
	choiceGrace = time.Minute
)

// StageK3s implements [actions.Updater]. It fails for as long as the wanted
// release is one that is refused, or that was rolled back for good.
func (s *Steps) StageK3s(ctx context.Context) error {
	have, askErr := s.askInstalled(ctx)
	wish, err := s.releaseWish()
	if err == nil {
		s.tolerate("a note of the chosen release", s.noteReleaseWish(wish))
	}
	if err := errors.Join(askErr, err); err != nil || wish.unknown() && !have.lost {
		return err
	}
	wanted := wish.from(have.version)
	if err := s.doubtFirstRelease(wanted, have.version); err != nil {
		return err
	}
	if !have.lost && !s.passedOver(wanted) {
		if err := s.reviewRejection(ctx, wanted, have.version); err != nil {
			return err
		}
	}
	c := s.choose(wish, have)
	foreign, err := s.Controller.Delegated(ctx, c.wanted != have.version)
	switch {
	case err != nil:
		return err
	case have.lost:
	case foreign && (!wish.chosen || !s.keepsCrashing()), c.wanted == have.version: // no updater in the cluster reaches a k3s that crashes
		return s.endUpdate(ctx)
	case c.refusal != nil:
		return errors.Join(s.reportFailure(ctx, c.refusal), files.Remove(s.FS, s.stagedDir()))
	case !wish.published && s.choiceAppears(ctx):
		return context.Cause(ctx) // the chore runs again
	}
	return s.stage(ctx, c.next)
}

// reviewRejection fails if the wanted release has had its last trial, and forgets
// the rejection of any other.
func (s *Steps) reviewRejection(ctx context.Context, wanted, have actions.K3sVersion) error {
	trial := s.Memory().K3s
	switch {
	case trial.Rejected == "":
		return nil
	case trial.Rejected != string(wanted):
	case have == wanted:
		if s.Kubernetes.Ready(ctx) != nil {
			return s.reportFailure(ctx, s.Terms.fill(releaseRefused).Errorf("k3s %s does not work, and no earlier release can be put back: set %s to another release of %s: %s",
				have, s.Terms.version(), have.Series(0), trial.Why))
		}
	case trial.Due(trial.Rejected):
		return nil
	case trial.Tries == 0 && s.refusesDatastore(): // its roll-back was never checked
		return s.Amend(func(m actions.Memory) actions.Memory { m.K3s.Excuse = "only it can open the datastore"; return m })
	default:
		return s.reportFailure(ctx, s.Terms.fill(rolledBack).Errorf("%s", rejection(trial)))
	}
	return s.Amend(func(m actions.Memory) actions.Memory { m.K3s = m.K3s.Forgiven(); return m })
}

// reportFailure tells the controller, and returns the failure.
func (s *Steps) reportFailure(ctx context.Context, failure error) error {
	return errors.Join(failure, s.Controller.Report(ctx, Failed, failure.Error()))
}

// choiceAppears tells a choice that is late from one that was
// never made. It is also true if ctx ends.
func (s *Steps) choiceAppears(ctx context.Context) bool {
	waiting, cancel := actions.WithTimeout(ctx, s.Clock, choiceGrace)
	defer cancel()
	defer actions.Waiting(ctx, "")
	return s.await(waiting, choiceGrace, func() string {
		_, err := s.FS.Stat(s.Layout.VersionFile)
		return input.Missing(s.Terms.version()+", which may yet be set", err)
	}) == nil || ctx.Err() != nil
}

func (s *Steps) stage(ctx context.Context, version actions.K3sVersion) error {
	if files.Present(s.FS, s.stagedBinary(version)) {
		return nil
	}
	s.tolerate("a report of the update", s.Controller.Report(ctx, Downloading, ""))
	err := errors.Join(files.Remove(s.FS, s.backup()), s.pruneBundles(), s.checkRoom())
	if err == nil {
		err = s.download(ctx, version)
	}
	switch {
	case errors.Is(err, errWrongVersion): // downloading it again would not help
		return errors.Join(err, s.Amend(func(m actions.Memory) actions.Memory {
			m.K3s = actions.Trial{Rejected: string(version), Why: err.Error()}
			return m
		}))
	case err != nil && ctx.Err() == nil:
		return errors.Join(err, s.Controller.Report(ctx, DownloadFailed, err.Error()))
	}
	return err
}

// endUpdate tidies up when no other release is wanted, also after a trial that another program has ended.
func (s *Steps) endUpdate(ctx context.Context) error {
	if err := files.Remove(s.FS, s.stagedDir(), s.backup()); err != nil {
		return err
	}
	return s.Controller.Report(ctx, Idle, "")
}

// checkRoom fails before k3s is stopped for an update that could not fit. A
// roll-back holds the datastore three times: in use, saved and set aside.
func (s *Steps) checkRoom() error {
	need := leastRoom + (1+unpackedFactor)*s.sizeOf(s.Layout.Binary)
	if m := s.Memory(); len(m.Peers) == 0 || lastMember(m) || !m.Stage.Clustered() {
		need += 2 * s.sizeOf(datastoreFiles()...)
	}
	space, err := s.FS.Space(s.Layout.Volume)
	if err == nil && space.Free < uint64(need) {
		return &fs.PathError{Op: "update k3s in", Path: s.Layout.Volume, Err: actions.DiskFull.Errorf("no space left for it: needs about %d MiB", need>>20+1)}
	}
	return err
}

func rejection(t actions.Trial) string {
	text := fmt.Sprintf("k3s %s was rolled back%s", t.Rejected, prospect(t))
	if t.Why == "" {
		return text
	}
	return text + ": " + t.Why
}

// prospect tells of a further trial, if there will be one.
func prospect(t actions.Trial) string {
	if !t.Due(t.Rejected) {
		return ""
	}
	return " (it is tried again once the node is healthy, since " + t.Excuse + ")"
}
