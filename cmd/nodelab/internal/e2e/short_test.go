//go:build lab && !soak

package e2e

const randomCuts = 3
