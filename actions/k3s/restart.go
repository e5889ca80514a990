package k3s

import (
	"context"

	"go.uber.org/zap"

	"github.com/nodefsm/nodefsm/actions"
)

// wantRestart asks for a planned restart.
func (s *Steps) wantRestart(r actions.Restart) {
	s.mu.Lock()
	s.restarts = s.restarts.With(r)
	s.mu.Unlock()
	s.Changes.Notify()
}

// dropRestart says that a reason for one is gone.
func (s *Steps) dropRestart(reason actions.RestartReason) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.restarts = s.restarts.Without(reason)
}

// wantedRestarts gives [actions.K3sObservation.Restarts].
func (s *Steps) wantedRestarts() actions.Restarts {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.restarts
}

// PrepareRestart implements [actions.Restarter].
func (s *Steps) PrepareRestart(context.Context) error {
	r := s.Memory().Restarts.Last()
	s.Log.Info("restarting k3s as planned", zap.String("for", string(r.For)), zap.String("about", r.About))
	s.dropRestart(r.For)
	return s.discardCertificates() // a start would go on without
}
