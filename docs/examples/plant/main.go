//go:build linux

// Command plant is an EVE runner with three extensions: a state in first boot, a
// state that a fact of its own leads to, and a step that does more than the stock one.
package main

import (
	"context"
	"os"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/kube"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/runner/cli"
	"github.com/nodefsm/nodefsm/runner/node"
	"github.com/nodefsm/nodefsm/states/lifecycle"
)

var namespace = actions.Ref{Kind: "v1/Namespace", Name: "plant"}

func makeNamespace(steps actions.EVE, ctx context.Context) error {
	return kube.Manifest{kube.Bare(namespace)}.Apply(ctx, steps.Host)
}

var firstBoot = node.Extension[actions.EVE]{
	Extend: func(b *fsm.Builder[actions.EVE]) {
		b.Redirect(lifecycle.AddOnsReady, "plant-namespace")
		b.State("plant-namespace").In(lifecycle.AddOns).Do(makeNamespace).
			Doc("Make the namespace of the plant's applications.").
			On(fsm.Done).To(lifecycle.AddOnsReady)
	},
}

const (
	offer, recipe = "/persist/plant/offered-recipe", "/persist/plant/recipe"

	offered fsm.Flag = "recipe-offered"
)

func takeRecipe(steps actions.EVE, _ context.Context) error {
	return files.IgnoreMissing(files.Rename(steps.Host.FS, offer, recipe))
}

var recipes = node.Extension[actions.EVE]{
	Extend: func(b *fsm.Builder[actions.EVE]) {
		b.State(lifecycle.Running).On(fsm.Changed).If(offered.Yes()).Otherwise().To("take-recipe")
		b.State("take-recipe").Resumable().Retry(time.Second, time.Minute).Do(takeRecipe).Expects(offered.No()).
			Doc("Put the offered recipe in force.").
			On(fsm.Done).To(lifecycle.Running)
	},
	Observe: func(host actions.Host, facts fsm.Facts) { fsm.SetFlag(facts, offered, files.Present(host.FS, offer)) },
	Inputs:  []string{offer},
}

const noDriver actions.Remedy = "No CAN driver: build the kernel with CONFIG_CAN."

// canBooter is the stock Booter, but for one step.
type canBooter struct {
	actions.Booter
	host actions.Host
}

func (b canBooter) PrepareHost(ctx context.Context) error {
	if _, err := b.host.Launcher.Run(ctx, actions.Command{Path: "modprobe", Args: []string{"can"}}); err != nil {
		return noDriver.Errorf("load the CAN driver: %w", err)
	}
	return b.Booter.PrepareHost(ctx)
}

var canBus = node.Extension[actions.EVE]{
	Replace: func(steps *actions.EVE) { steps.Booter = canBooter{steps.Booter, steps.Host} },
}

var plant = node.EVE().With(firstBoot, recipes, canBus)

func main() { os.Exit(cli.Main(plant)) }
