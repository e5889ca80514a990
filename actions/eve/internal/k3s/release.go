package k3s

import (
	"context"
	"errors"
	"io/fs"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
	"github.com/nodefsm/nodefsm/actions/eve/internal/pillar"
	"github.com/nodefsm/nodefsm/actions/files"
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
	version, current := s.NotedK3s()
	s.mu.Lock()
	last := s.answer
	s.mu.Unlock()
	_, err := s.FS.Stat(actions.K3sBinary)
	switch fresh := last.stamp == s.K3sStamp(); {
	case errors.Is(err, fs.ErrNotExist), fresh && last.failures >= lostAfter:
		return installed{version: version, lost: true}
	case fresh && last.version != "":
		return installed{version: last.version}
	}
	return installed{version: version, unasked: !current}
}

// askInstalled is [Steps.installed] that runs the binary, once after each change,
// and notes its answer.
func (s *Steps) askInstalled(ctx context.Context) (installed, error) {
	s.mu.Lock()
	last := s.answer
	s.mu.Unlock()
	var err error
	if stamp := s.K3sStamp(); last.stamp != stamp || last.version == "" {
		if last.stamp != stamp {
			last = answer{stamp: stamp}
		}
		if last.version, err = s.AskK3sVersion(ctx, actions.K3sBinary); err != nil && ctx.Err() == nil {
			last.failures++
		} else {
			last.failures = 0
		}
		s.mu.Lock()
		s.answer = last
		s.mu.Unlock()
	}
	if last.version != "" {
		s.Tolerate("a note of the installed release", s.NoteK3s(last.version))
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
func (s *Steps) choose(wish device.ReleaseWish, have installed) choice {
	c := choice{wanted: wish.From(have.version)}
	if s.holdsData() {
		c.refusal = refusal(have.version, c.wanted)
	}
	trial := s.Memory().K3s
	stays := c.refusal != nil || wish.Unknown() || !trial.Due(string(c.wanted))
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
	for _, marker := range []device.Marker{device.MultusDone, device.Initialized, device.AddOnsMissing} {
		if set, err := files.Exists(s.FS, string(marker)); set || err != nil {
			return true
		}
	}
	return false
}

func refusal(have, wanted actions.K3sVersion) error {
	switch {
	case have.MayBecome(wanted):
		return nil
	case wanted.Minor() < have.Minor():
		return releaseRefused.Errorf("k3s %s is refused, since Kubernetes cannot go back a minor version: set k3s.version to %s, which this node runs, or to another release of %s or %s",
			wanted, have, have.Series(0), have.Series(1))
	}
	return releaseRefused.Errorf("k3s %s is refused, since Kubernetes cannot skip a minor version: this node runs %s, so set k3s.version to a release of %s first",
		wanted, have, have.Series(1))
}

// Releases gives [actions.Observation.WantedK3s] and StagedK3s. Its error says why
// the wanted release will not be used.
func (s *Steps) Releases() (wanted, staged actions.K3sVersion, err error) {
	wish, err := s.ReleaseWish()
	if err != nil || !s.Mounted() {
		return wish.Version, "", err
	}
	have := s.installed()
	if have.unasked && !s.Copied {
		return wish.From(have.version), "", nil
	}
	c := s.choose(wish, have)
	if c.next != "" && files.Present(s.FS, stagedBinary(c.next)) {
		staged = c.next
	}
	if c.refusal != nil && !wish.Unknown() && !s.seemsManagedFromOutside() {
		err = pillar.Unusable(actions.K3sVersionTopic, "%v", c.refusal)
	} else if skew := s.watching().skew; skew != "" {
		err = pillar.Unusable(actions.K3sVersionTopic, "k3s %s waits for %s", c.wanted, skew)
	}
	return c.wanted, staged, err
}

// seemsManagedFromOutside is [Steps.managedFromOutside] as far as files tell.
func (s *Steps) seemsManagedFromOutside() bool {
	if s.InBaseMode() || !s.Memory().Stage.Clustered() {
		return s.InBaseMode()
	}
	join, _ := s.Join() // without them, a registration decides
	return join.Type == actions.BaseCluster || join.Type == actions.UnspecifiedCluster && files.Present(s.FS, actions.RegistrationFile)
}
