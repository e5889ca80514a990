package actions

import "context"

// Maintainer reboots a node that needs it, when a maintenance profile approves.
type Maintainer interface {
	// RequestReboot asks for approval, and follows the answer until ctx ends.
	RequestReboot(context.Context) error
	// ReleaseReboot takes back the request and the approval, once the node is Ready.
	ReleaseReboot(context.Context) error
	// RebootForMaintenance returns nil only in a later boot than [Memory.BootID].
	RebootForMaintenance(context.Context) error
}

// Maintenance says whether a node takes part in maintenance.
type Maintenance struct {
	// Reboot makes the node ask for a reboot while the file Sentinel exists.
	Reboot   bool   `yaml:"reboot"`
	Sentinel string `yaml:"sentinel"`
}

// RebootRequest is how far a node's own wish for a reboot has come.
type RebootRequest struct {
	// Enabled is [Maintenance.Reboot]. Without it, the others are false.
	Enabled, Needed, Approved bool
}
