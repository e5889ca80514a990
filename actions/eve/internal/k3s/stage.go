package k3s

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
	"github.com/nodefsm/nodefsm/actions/eve/internal/pillar"
	"github.com/nodefsm/nodefsm/actions/files"
)

const (
	// unpackedFactor is the size of a bundle over that of its binary, with some to spare.
	unpackedFactor = 4
	// topicGrace is how long a topic that has never been seen may be late.
	topicGrace = time.Minute
)

// StageK3s implements [actions.Updater]. It fails for as long as the wanted
// release is one that is refused, or that was rolled back for good.
func (s *Steps) StageK3s(ctx context.Context) error {
	have, askErr := s.askInstalled(ctx)
	wish, err := s.ReleaseWish()
	if err == nil {
		s.Tolerate("a note of k3s.version", s.NoteReleaseWish(wish))
	}
	if err := errors.Join(askErr, err); err != nil || wish.Unknown() && !have.lost {
		return err
	}
	if !have.lost {
		if err := s.reviewRejection(ctx, wish.From(have.version), have.version); err != nil {
			return err
		}
	}
	c := s.choose(wish, have)
	foreign, err := s.managedFromOutside(ctx, c.wanted != have.version)
	switch {
	case err != nil:
		return err
	case have.lost:
	case foreign, c.wanted == have.version:
		return s.endUpdate(ctx)
	case c.refusal != nil:
		return errors.Join(s.reportFailure(ctx, c.refusal), files.Remove(s.FS, stagedDir))
	case !wish.Published && s.topicAppears(ctx):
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
			return s.reportFailure(ctx, releaseRefused.Errorf("k3s %s does not work, and no earlier release can be put back: set k3s.version to another release of %s: %s",
				have, have.Series(0), trial.Why))
		}
	case trial.Due(trial.Rejected):
		return nil
	case trial.Tries == 0 && s.refusesDatastore(): // its roll-back was never checked
		return s.Amend(func(m actions.Memory) actions.Memory { m.K3s.Excuse = "only it can open the datastore"; return m })
	default:
		return s.reportFailure(ctx, rolledBack.Errorf("%s", rejection(trial)))
	}
	return s.Amend(func(m actions.Memory) actions.Memory { m.K3s = actions.Trial{Trying: m.K3s.Trying}; return m })
}

// reportFailure tells the controller, and returns the failure.
func (s *Steps) reportFailure(ctx context.Context, failure error) error {
	return errors.Join(failure, s.Report(ctx, pillar.K3s, pillar.Failed, failure.Error()))
}

// topicAppears tells a topic that is late from that of a device whose k3s.version
// was never set. It is also true if ctx ends.
func (s *Steps) topicAppears(ctx context.Context) bool {
	waiting, cancel := actions.WithTimeout(ctx, s.Clock, topicGrace)
	defer cancel()
	defer actions.Waiting(ctx, "")
	return s.Await(waiting, topicGrace, func() string {
		_, err := s.FS.Stat(actions.K3sVersionTopic)
		return device.Missing("a k3s.version that pillar may yet publish", err)
	}) == nil || ctx.Err() != nil
}

func (s *Steps) stage(ctx context.Context, version actions.K3sVersion) error {
	if files.Present(s.FS, stagedBinary(version)) {
		return nil
	}
	if last, _ := pillar.ReadUpdateStatus(s.FS); last.Progress != pillar.DownloadFailed {
		s.Tolerate("a report of the update", s.Report(ctx, pillar.K3s, pillar.Downloading, ""))
	}
	err := errors.Join(files.Remove(s.FS, backupDir), s.pruneBundles(), s.checkRoom())
	if err == nil {
		err = s.download(ctx, version)
	}
	switch {
	case errors.Is(err, device.ErrWrongVersion): // downloading it again would not help
		return errors.Join(err, s.Amend(func(m actions.Memory) actions.Memory {
			m.K3s = actions.Trial{Rejected: string(version), Why: err.Error()}
			return m
		}))
	case err != nil && ctx.Err() == nil:
		return errors.Join(err, s.Report(ctx, pillar.K3s, pillar.DownloadFailed, err.Error()))
	}
	return err
}

// endUpdate tidies up when no other release is wanted.
func (s *Steps) endUpdate(ctx context.Context) error {
	if err := files.Remove(s.FS, stagedDir); err != nil {
		return err
	}
	if last, _ := pillar.ReadUpdateStatus(s.FS); last.Component != pillar.K3s {
		return nil
	}
	return s.Report(ctx, pillar.K3s, pillar.Completed, "")
}

// managedFromOutside reports whether the cluster upgrades k3s by itself, as one
// in base mode does. It asks the API only if that matters.
func (s *Steps) managedFromOutside(ctx context.Context, matters bool) (bool, error) {
	if !matters || s.InBaseMode() || !s.Memory().Stage.Clustered() {
		return s.InBaseMode(), nil
	}
	join, err := s.Join()
	if err != nil || join.Type != actions.UnspecifiedCluster {
		return join.Type != actions.ReplicatedCluster, err
	}
	registered, err := s.Registered(ctx)
	return registered || err != nil, err
}

// checkRoom fails before k3s is stopped for an update that could not fit. A
// roll-back holds the datastore three times: in use, saved and set aside.
func (s *Steps) checkRoom() error {
	need := leastRoom + (1+unpackedFactor)*s.sizeOf(actions.K3sBinary)
	if len(s.Memory().Peers) == 0 || !s.Memory().Stage.Clustered() {
		need += 2 * s.sizeOf(datastoreFiles()...)
	}
	space, err := s.FS.Space(device.VarLib)
	if err == nil && space.Free < uint64(need) {
		return &fs.PathError{Op: "update k3s in", Path: device.VarLib, Err: actions.DiskFull.Errorf("no space left for it: needs about %d MiB", need>>20+1)}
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
