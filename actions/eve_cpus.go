package actions

import "context"

// CPULender lifts EVE's limit on the CPUs of its services, for a time. What it
// has lent is known to every runner of the same boot.
type CPULender interface {
	// LendCPUs is a chore of first boot. It gives the services all CPUs, having first noted
	// which they had.
	LendCPUs(context.Context) error
	// ReturnCPUs is a chore at all later times. It undoes the loan if there is one, but leaves
	// a limit that someone else has set meanwhile.
	ReturnCPUs(context.Context) error
}
