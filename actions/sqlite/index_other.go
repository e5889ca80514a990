//go:build !linux

package sqlite

import "io"

// Only Linux runs k3s, and so leaves an index.

func leftIndex(string) []byte { return nil }

func guardIndex(string) (io.Closer, error) { return io.NopCloser(nil), nil }
