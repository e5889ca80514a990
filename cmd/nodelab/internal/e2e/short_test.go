//go:build lab && !soak

package e2e

const (
	randomCuts = 3
	// crowdRounds is how many of a thousand waiting nodes go through maintenance.
	crowdRounds = 90
)
