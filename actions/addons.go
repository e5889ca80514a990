package actions

import "context"

// AddOnMender lets a node run without the add-ons that first boot could not get
// to work, and goes on trying. It also keeps what has no version as the image has it.
type AddOnMender interface {
	DeferAddOns(context.Context) error
	KeepAddOns(context.Context) error
	ResumeFirstBoot(context.Context) error
	KeepRoles(context.Context) error
}
