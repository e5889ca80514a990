package node

import (
	"maps"
	"slices"

	"github.com/nodefsm/nodefsm/actions"
)

// The remedies for what the node can tell of itself.
const (
	RunnerStalled actions.Remedy = `Runner stalled: look for a hung disk in dmesg. ` +
		`If there is none, send "noderunner bundle" to support and reboot the node; it keeps its place.`
	RunnerDies actions.Remedy = `Runner dies: the services go on, and each new runner adopts them. ` +
		`The runner's log has the trace of a crash, and dmesg any kill for memory.`
	WritesLost actions.Remedy = `Writes lost: make those changes again. ` +
		`"noderunner backup --list" shows what is set aside, and "noderunner restore" brings it back.`
	writesLostByHand actions.Remedy = `Writes lost: make those changes again. ` +
		`"noderunner backup --list" shows what is set aside; on this kind of node, those files can only be moved back by hand.`

	configInvalid actions.Remedy = `Configuration not valid: correct the file, which the runner then takes up by itself. ` +
		`Until then the node runs what it has installed, and changes nothing.`
	paused    actions.Remedy = `Paused: "noderunner history" shows since when. Run "noderunner resume" to go on.`
	crashLoop actions.Remedy = `Crash loop: read the end of that service's log; "noderunner bundle" collects it. ` +
		`Once the cause is gone, "noderunner retry" skips the back-off.`
)

// Remedies returns the remedy for each trouble in the status whose cause is known, once each.
func (s Status) Remedies() (remedies []actions.Remedy) {
	add := func(applies bool, r actions.Remedy) {
		if applies && r != "" && !slices.Contains(remedies, r) {
			remedies = append(remedies, r)
		}
	}
	add(s.Stalled, RunnerStalled)
	add(s.Quorum.Lost(), actions.QuorumLost)
	add(!s.Stalled, s.Remedy)
	for _, name := range slices.Sorted(maps.Keys(s.Services)) {
		add(true, s.Services[name].Remedy)
	}
	for _, name := range slices.Sorted(maps.Keys(s.Chores)) {
		add(true, s.Chores[name].Remedy)
	}
	for _, remedy := range s.DegradedRemedies {
		add(true, remedy)
	}
	for _, problem := range s.Problems {
		add(true, problem.Remedy)
	}
	add(len(s.Lost) > 0, s.LossRemedy())
	add(s.Deaths.CrashLoop(), RunnerDies)
	return remedies
}

// LossRemedy returns what to do about [Status.Lost].
func (s Status) LossRemedy() actions.Remedy {
	if s.RestoreByHand {
		return writesLostByHand
	}
	return WritesLost
}
