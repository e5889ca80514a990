//go:build lab && !soak

package e2e

const (
	randomCuts = 1
	// conformanceNodes leaves the cases of clusters to the long form. The model passes those in any case.
	conformanceNodes = 1
	// Of crowdSize nodes that ask for maintenance at once, crowdRounds go through it.
	crowdSize, crowdRounds = 250, 90
)
