// Package runner executes any [fsm.Machine].
//
// A [Runner] repeats four steps: observe the facts, fire a trigger, make the
// new state durable, and run its action off the loop. It sleeps until it is
// notified of a change, and it never gives up: a failed or panicking action is
// retried, and a [Store] that cannot be written holds the machine where it is.
// The machine's chores run beside its states, and a [Journal] keeps its history.
//
// A resumable state is on disk before its action starts, and the action's work is
// synced before the state is left. Resuming after a power cut is therefore nothing
// more than running the stored state's action again, which a runner does by itself.
// It asks only that actions be safe to repeat.
//
// Most callers want a [Program], of which package command makes an executable and
// which package runnertest sweeps with power cuts.
package runner
