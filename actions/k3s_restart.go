package actions

import (
	"context"
	"slices"
)

// Restarter has its part in a planned restart of k3s.
type Restarter interface {
	// PrepareRestart is called with k3s stopped for the last of [Memory.Restarts]. It does
	// whatever that needs beyond a start.
	PrepareRestart(context.Context) error
}

// RestartReason is a kind of reason to restart a k3s that works.
type RestartReason string

// The reasons.
const (
	// ForCertificates says that a certificate is near its end. k3s renews them only at a start.
	ForCertificates RestartReason = "certificates"
	// ForToken says that the cluster's token has changed. k3s accepts only the one that it started with.
	ForToken RestartReason = "token"
)

// Restart is one planned restart.
type Restart struct {
	For RestartReason `json:"for"`
	// About names the occasion, for people. No occasion gets two restarts in a row.
	About string `json:"about"`
}

// Restarts holds at most one for each reason.
type Restarts []Restart

// Last returns the latest, or the zero value.
func (r Restarts) Last() Restart {
	if len(r) == 0 {
		return Restart{}
	}
	return r[len(r)-1]
}

// With returns the list with one more at its end, in place of any for the same reason.
func (r Restarts) With(next Restart) Restarts { return append(r.Without(next.For), next) }

// Without returns the list less the one for a reason.
func (r Restarts) Without(reason RestartReason) Restarts {
	return slices.DeleteFunc(slices.Clone(r), func(made Restart) bool { return made.For == reason })
}
