package k3s

import "github.com/nodefsm/nodefsm/actions"

// firstBootExcuse marks a release that first boot has passed over. It gets a trial once the node runs.
const firstBootExcuse = "it failed during first boot, which was no trial"

// doubtFirstRelease is for a node with no data yet whose k3s keeps crashing. It passes over the wanted release,
// if an update leads there from the default one, and returns to it if that one does no better.
func (s *Steps) doubtFirstRelease(wanted, have actions.K3sVersion) error {
	fallback := s.Source.Default
	if wanted == fallback || !fallback.MayBecome(wanted) || !s.keepsCrashing() || !s.blank() {
		return nil
	}
	var trial actions.Trial
	switch passed := s.passedOver(wanted); {
	case have == wanted && !passed:
		trial = actions.Trial{Rejected: string(wanted), Why: s.last().cause.text, Excuse: firstBootExcuse}
	case have != fallback || !passed:
		return nil
	}
	return s.Amend(func(m actions.Memory) actions.Memory { m.K3s = trial; return m })
}

// passedOver reports whether the default release stands in for this one.
func (s *Steps) passedOver(wanted actions.K3sVersion) bool {
	trial := s.Memory().K3s
	return trial.Rejected == string(wanted) && trial.Excuse == firstBootExcuse && s.blank()
}

// blank is false of an agent too, which never has a datastore.
func (s *Steps) blank() bool { return s.Memory().Stage == actions.StageStandalone && !s.holdsData() }
