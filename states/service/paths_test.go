package service_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/fsm/fsmtest"
	. "github.com/nodefsm/nodefsm/states/service" //nolint:revive // a path reads better with bare names
)

func TestPaths(t *testing.T) {
	assert.Empty(t, fsmtest.Follow(t, Machine(), paths()), "rules that no path takes")
}

func paths() fsmtest.Paths {
	var (
		run, alive, gone = fsm.Is(DemandRun), fsm.Is(Alive), fsm.Is(Gone)
		dead, unwanted   = fsm.Is(Gone, Remains), fsm.Is(DemandStop, DemandHold)

		down      = fsmtest.From(Stopped).When(gone)
		preparing = down.When(run).To(Preparing)
		starting  = preparing.When(alive).To(Starting)
		healthy   = starting.To(Healthy)
		left      = fsmtest.From(Stopped).When(alive) // by an earlier runner
	)
	return fsmtest.Paths{
		"a daemon that is asked for starts, and is left alone": healthy.Stays(),
		"none starts unasked":                down.When(fsm.Is(DemandNone, DemandStop)).Stays(),
		"a launch that fails is tried again": preparing.Fails().Stays(),

		"a start that times out is not healthy": starting.TimesOut().To(BackOff).When(gone).To(Stopped, Preparing),
		"it dies as it starts":                  starting.When(dead).To(BackOff),
		"it dies at work":                       healthy.When(dead).To(BackOff).When(gone).To(Stopped, Preparing),
		"it stops answering, and recovers":      healthy.Fails().To(Starting, Healthy),
		"a watch that ends proves no health":    healthy.To(Starting).TimesOut().To(BackOff),

		"it is outdated as it starts": starting.When(Outdated.Yes()).To(Stopping).When(gone, Outdated.No()).To(Stopped, Preparing),
		"it is restarted on request":  healthy.When(Outdated.Yes()).To(Stopping).When(gone, Outdated.No()).To(Stopped, Preparing),

		"it is stopped":                    healthy.When(fsm.Is(DemandStop)).To(Stopping).When(gone).To(Stopped).Stays(),
		"it is stopped as it starts":       starting.When(unwanted).To(Stopping),
		"a stop does not wait for a pause": healthy.When(dead).To(BackOff).When(unwanted).To(Stopping),
		"a stop, once begun, is finished":  healthy.When(unwanted).To(Stopping).When(run).Stays().Fails().Stays(),
		"an operator holds it for a while": healthy.When(fsm.Is(DemandHold)).To(Stopping).When(gone).To(Stopped, Held).Stays().When(run).To(Stopped, Preparing),

		"one that an earlier runner left is adopted, not launched": left.When(fsm.Is(DemandNone, DemandRun)).To(Starting, Healthy),
		"or stopped, if it is not wanted":                          left.When(unwanted).To(Stopping),
		"a child that outlived it is ended before the next start":  left.When(run, fsm.Is(Remains)).To(Starting, BackOff).When(gone).To(Stopped, Preparing),
	}
}
