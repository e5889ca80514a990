//go:build race

package sim_test

// The race detector never frees what it keeps for an iter.Pull coroutine, and a
// whole sweep makes enough of those to fill any machine's memory.
const underRace = true
