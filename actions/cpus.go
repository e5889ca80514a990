package actions

import "context"

// CPULender lifts EVE's limit on the CPUs of its services, for a time. What it
// has lent is known to every runner of the same boot.
type CPULender interface {
	LendCPUs(context.Context) error
	ReturnCPUs(context.Context) error
}
