package actions

import "context"

// Follower keeps k3s in step with what ages or moves under it. Its methods are chores.
type Follower interface {
	// KeepCertificates is called while k3s is healthy. It asks for a planned restart if one of
	// k3s's certificates is near its end, and fails for one that no restart renews.
	KeepCertificates(context.Context) error
	// RescueCertificates is called while k3s is not healthy. It has k3s restarted, once, if a
	// certificate that a start would replace is not valid by the clock.
	RescueCertificates(context.Context) error
	// FollowNetwork runs until its context ends. It has a standalone k3s restarted when that
	// needs another address, and keeps Services within reach while there is no default route.
	FollowNetwork(context.Context) error
}
