//go:build !linux

package standin

// Main returns at once: the stand-ins run only on Linux.
func Main() {}
