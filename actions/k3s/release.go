package k3s

import (
	"context"
	"errors"
	"io/fs"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/internal/input"
)

// lostAfter is how often a binary must fail to name its version to count as lost.
const lostAfter = 3

// answer is what the binary with this stamp last said of itself.
type answer struct {
	stamp    string
	version  actions.K3sVersion
	failures int
}

// installed is what is known of the binary.
type installed struct {
	// version is the last that it was seen to have, or "".
	version actions.K3sVersion
	// lost says that it is missing or does not run, and unasked that it has
	// changed since it last named its version.
	lost, unasked bool
}

// installed runs no program.
func (s *Steps) installed() installed {
	version, current := s.Layout.Noted(s.FS)
	s.mu.Lock()
	last := s.answer
	s.mu.Unlock()
	_, err := s.FS.Stat(s.Layout.Binary)
	switch fresh := last.stamp == stampOf(s.FS, s.Layout.Binary); {
	case errors.Is(err, fs.ErrNotExist), fresh && last.failures >= lostAfter:
		return installed{version: version, lost: true}
	case fresh && last.version != "":
		return installed{version: last.version}
	}
	return installed{version: version, unasked: !current && !s.Copy}
}

// askInstalled is [Steps.installed] that runs the binary, once after each change,
// and notes its answer.
func (s *Steps) askInstalled(ctx context.Context) (installed, error) {
	s.mu.Lock()
	last := s.answer
	s.mu.Unlock()
	var err error
	if stamp := stampOf(s.FS, s.Layout.Binary); last.stamp != stamp || last.version == "" {
		if last.stamp != stamp {
			last = answer{stamp: stamp}
		}
		if last.version, err = s.AskVersion(ctx, s.Layout.Binary); err != nil && ctx.Err() == nil {
			last.failures++
		} else {
			last.failures = 0
		}
		s.mu.Lock()
		s.answer = last
		s.mu.Unlock()
	}
	if last.version != "" {
		s.tolerate("a note of the installed release", s.noteVersion(last.version))
	}
	if have := s.installed(); err == nil || have.lost {
		return have, nil
	}
	return installed{}, err
}

// choice is the release that the node is to run.
type choice struct {
	// wanted is what the wish comes to on this node.
	wanted actions.K3sVersion
	// next is the release to change to, or "".
	next actions.K3sVersion
	// refusal says why that is not the wanted one.
	refusal error
}

// choose never moves the datastore to a release that Kubernetes does not support
// on it. A lost binary is replaced in any case, if need be by its own release.
func (s *Steps) choose(wish releaseWish, have installed) choice {
	c := choice{wanted: wish.from(have.version)}
	if s.holdsData() {
		c.refusal = s.refusal(have.version, c.wanted)
	} else if s.passedOver(c.wanted) {
		c.wanted = s.Source.Default
	}
	trial := s.Memory().K3s
	stays := c.refusal != nil || wish.unknown() || !trial.Due(string(c.wanted))
	switch {
	case have.lost && stays && have.version != "":
		c.next = have.version
	case have.lost, !stays && c.wanted != have.version:
		c.next = c.wanted
	}
	return c
}

// holdsData reports whether the datastore has anything that k3s did not put there itself.
func (s *Steps) holdsData() bool {
	holds, err := s.Past.HoldsData()
	return holds || err != nil
}

func (s *Steps) refusal(have, wanted actions.K3sVersion) error {
	switch {
	case have.MayBecome(wanted):
		return nil
	case wanted.Minor() < have.Minor():
		return s.Terms.fill(releaseRefused).Errorf("k3s %s is refused, since Kubernetes cannot go back a minor version: set %s to %s, which this node runs, or to another release of %s or %s",
			wanted, s.Terms.version(), have, have.Series(0), have.Series(1))
	}
	return s.Terms.fill(releaseRefused).Errorf("k3s %s is refused, since Kubernetes cannot skip a minor version: this node runs %s, so set %s to a release of %s first",
		wanted, have, s.Terms.version(), have.Series(1))
}

// releases gives [actions.K3sObservation.WantedK3s] and StagedK3s. Its error says why
// the wanted release will not be used.
func (s *Steps) releases() (wanted, staged actions.K3sVersion, err error) {
	wish, err := s.releaseWish()
	if err != nil {
		return wish.version, "", err
	}
	have := s.installed()
	if have.unasked {
		return wish.from(have.version), "", nil
	}
	c := s.choose(wish, have)
	if c.next != "" && files.Present(s.FS, s.stagedBinary(c.next)) {
		staged = c.next
	}
	if c.refusal != nil && !wish.unknown() && !s.Controller.SeemsDelegated() {
		err = input.Unusable(s.Layout.VersionFile, "%v", c.refusal)
	} else if behind := s.watching().behind; behind != nil {
		err = input.Unusable(s.Layout.VersionFile, "k3s %s waits for %v", c.wanted, behind)
	}
	return c.wanted, staged, err
}
