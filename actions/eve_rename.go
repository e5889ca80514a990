package actions

import "context"

// Renamer leaves a device that has been renamed with one Node, which has the new name. It
// gives [Observation.Rename].
type Renamer interface {
	// CheckName finds out whether the device has had another Node. It changes nothing.
	CheckName(context.Context) error
	// InheritNode gives the Node the labels and taints of the earlier one, and notes in the
	// API what else is to move.
	InheritNode(context.Context) error
	// RetireNode deletes the earlier Node, but not its etcd member. It returns once the pods
	// and local volumes that were tied to it are tied to the new one.
	RetireNode(context.Context) error
	// FinishRename returns once Longhorn has moved its replicas, and knows only the new name.
	FinishRename(context.Context) error
	// PostponeRename starts a pause. It does not fail.
	PostponeRename(context.Context) error
}
