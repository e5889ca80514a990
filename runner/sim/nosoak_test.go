//go:build !soak

package sim_test

const soaking = false
