package actions

import (
	"context"
	"time"
)

// Service is all that the states of one supervised daemon can do. Package
// daemon implements it for a [Program].
type Service interface {
	// Launch prepares the daemon's surroundings and starts it.
	Launch(context.Context) error
	// AwaitHealth follows Launch, and returns once the daemon answers. It changes nothing.
	AwaitHealth(context.Context) error
	// WatchHealth returns an error once the daemon no longer answers.
	WatchHealth(context.Context) error
	// Stop returns when every process of the daemon is gone.
	Stop(context.Context) error
	// Recover is Stop for a daemon that has failed, followed by its back-off.
	Recover(context.Context) error
}

// Program declares a daemon. Only Name and Prepare are required. All but
// Prepare and Health must be quick.
type Program struct {
	Name string
	// Prepare puts in place what a start needs, and returns what to start.
	Prepare func(context.Context) (Command, error)
	// Health returns nil if the daemon works. Without it, alive is healthy.
	Health func(context.Context) error
	// HealthOnce says that Health is asked only until it first succeeds.
	HealthOnce bool
	// Grace is the time from SIGTERM to SIGKILL.
	Grace time.Duration

	// Enabled says whether there is any use for the daemon.
	Enabled func() bool
	// Hold says what an operator keeps the daemon down for, in words that follow
	// "waiting for", or is nil.
	Hold func() error
	// Config sums up the configuration that a start would get. When it changes, a
	// daemon that is not healthy is restarted at once.
	Config func() string
	// Hint sums up other things whose change ends a back-off.
	Hint func() string
	// Stale says that the running daemon is to be restarted, healthy or not.
	// Prepare must make it false.
	Stale func() bool

	// Diagnose says why the last start has failed or hangs, or is nil if it cannot tell.
	Diagnose func() error
	// Crashed is told of each failed start, with the number of restarts so far.
	Crashed func(restarts int)
	// Stopped is told whenever the daemon has been stopped on purpose.
	Stopped func()
}
