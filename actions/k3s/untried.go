package k3s

import (
	"context"
	"time"

	"go.uber.org/zap"

	"github.com/nodefsm/nodefsm/actions"
)

// correctionAfter is for how long a join must be in vain before its release is given up.
const correctionAfter = 5 * time.Minute

// takeUntried installs a release with no way back, for a node that has no working k3s to lose. k3s must be stopped.
func (s *Steps) takeUntried(ctx context.Context, release actions.K3sVersion, why string) error {
	if release == "" {
		return nil
	}
	s.Log.Warn("installing a release without a trial", zap.String("version", string(release)), zap.String("why", why))
	return s.switchTo(ctx, release)
}

// correction returns the wanted release if it may replace one that does not join. It must be
// of the same minor version, for which alone the cluster has admitted the node.
func (s *Steps) correction() actions.K3sVersion {
	have := s.installed().version
	wish, err := s.releaseWish()
	wanted := wish.from(have)
	if err != nil || wish.unknown() || wanted == have || wanted.Minor() != have.Minor() || !s.Memory().K3s.Due(string(wanted)) {
		return ""
	}
	return wanted
}

// joinsInVain reports whether the release may be why the node has not joined, since the host and the cluster give no reason.
func (s *Steps) joinsInVain(ctx context.Context) bool {
	if s.last().obstructed || s.hostFault() != nil {
		return false
	}
	return s.keepsCrashing() || s.alive() && !s.mayLackQuorum(ctx)
}

// offerCorrection has a k3s that does not join start again as the wanted release. No trial begins during a join.
func (s *Steps) offerCorrection(ctx context.Context) error {
	wanted, now := s.correction(), s.Clock.Uptime()
	if wanted == "" || !s.joinsInVain(ctx) {
		s.noteStart(func(last *start) { last.correctionDue = 0 })
		return nil
	}
	due := s.last().correctionDue
	if now < due {
		return nil
	}
	if s.noteStart(func(last *start) { last.correctionDue = now + correctionAfter }); due == 0 {
		return nil
	}
	if err := s.download(ctx, wanted); err != nil {
		return err
	}
	if _, missing := s.joinProgress(ctx, s.Owner.NodeName()); missing != "" { // the download may have been slow
		s.noteStart(func(last *start) { last.correction = wanted })
		s.outdate("it does not join, and another release is wanted")
	}
	return nil
}

// takeCorrection installs what has been offered, unless the wish has changed since.
func (s *Steps) takeCorrection(ctx context.Context) error {
	offered := s.last().correction
	s.noteStart(func(last *start) { last.correction = "" })
	if offered == "" || offered != s.correction() {
		return nil
	}
	return s.takeUntried(ctx, offered, "the installed one does not join")
}
