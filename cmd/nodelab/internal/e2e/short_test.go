//go:build lab && !soak

package e2e

const (
	randomCuts = 3
	// Of crowdSize nodes that ask for maintenance at once, crowdRounds go through it.
	crowdSize, crowdRounds = 250, 90
)
