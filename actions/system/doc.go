// Package system implements the edges of package actions for a Linux host.
//
//	host := system.New(system.Config{RunDir: "/run/nodefsm"})
//
// The files that a Config names need not exist yet.
package system
