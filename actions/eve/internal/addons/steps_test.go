package addons

import "github.com/nodefsm/nodefsm/actions"

var _ interface {
	actions.AddOnInstaller
	actions.AddOnRemover
	actions.AddOnChores
} = (*Steps)(nil)
