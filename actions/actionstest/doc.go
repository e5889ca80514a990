// Package actionstest implements the clock, the file system, the launcher and the
// API server of package actions in memory, for unit tests and for simulation.
//
// A [Scheduler] runs tasks one at a time in virtual time, so an hour costs
// microseconds and every run is the same. An [FS] knows which of its changes
// have been synced, so a test can cut the power and look at what is left:
//
//	actionstest.Run(t, func(ctx context.Context, clock *actionstest.Clock) {
//		files := actionstest.NewFS(clock, actionstest.NewDisk())
//		require.NoError(t, save(ctx, files))
//		files.Cut(actionstest.LoseAll())
//		require.NoError(t, load(ctx, files))
//	})
//
// Nothing here is safe for use by several goroutines, except that a [Volume]
// which nobody changes may be cloned by many. The tasks of one Scheduler count
// as one goroutine.
package actionstest
