package k3s

import "github.com/nodefsm/nodefsm/actions"

const (
	stoppedByOperator actions.Remedy = `k3s stopped by an operator: run "noderunner k3s start".`
	duplicateName     actions.Remedy = `Duplicate node name: another device has it in the cluster. ` +
		`If that one is gone for good, delete its Node from a live member; if not, change this one's in the controller.`
	tokenRefused   actions.Remedy = `Wrong token: give this device the cluster's token in the controller. The node goes on as soon as it has it.`
	settingDiffers actions.Remedy = `Setting differs from the cluster's: remove that setting from this device's k3s.config.override, ` +
		`or give it the cluster's value.`
	versionMisfit actions.Remedy = `Version does not fit the cluster: change k3s.version in the controller as the message says, ` +
		`one minor version at a time.`
	rolledBack actions.Remedy = `Change rolled back: the node runs as it did before. ` +
		`Ask the controller for something else, or run "noderunner retry" to try the same again.`
	releaseRefused  actions.Remedy = `Release refused: set k3s.version in the controller as the message says. The node keeps the release that it has.`
	overrideInvalid actions.Remedy = `Override not valid: correct k3s.config.override in the controller. k3s keeps the last one that worked.`
)
