// Package e2e tests the built binaries in real labs, as a user would drive them.
//
// The tests need root and the binaries in bin/, so they have the build tag lab,
// and the long ones also soak: run them with `make e2e` and `make soak`. None
// of them skips: whatever is missing is a failure.
package e2e
