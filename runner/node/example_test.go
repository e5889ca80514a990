package node_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/runner/node"
	"github.com/nodefsm/nodefsm/states/lifecycle"
)

// A program adds a state of its own to first boot. The state is stored, retried,
// shown in status and checked for dead ends like any other.
func Example_ownState() {
	// On a device, the host comes from system.New.
	clock := new(actionstest.Scheduler).NewClock(time.Now())
	host := actions.Host{
		FS: actionstest.NewFS(clock, actionstest.NewDisk()), Clock: clock, Arch: "arm64",
	}

	createNamespace := func(node actions.EVE, ctx context.Context) error {
		return node.Host.Kubernetes.Apply(ctx, actions.Ref{Kind: "v1/Namespace", Name: "plant"},
			[]byte(`{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "plant"}}`))
	}
	profile := node.EVE().With(node.Extension[actions.EVE]{Extend: func(b *fsm.Builder[actions.EVE]) {
		b.Redirect(lifecycle.AddOnsReady, "plant-namespace")
		b.State("plant-namespace").In(lifecycle.AddOns).Do(createNamespace).
			Doc("Make the namespace of the plant's applications.").
			On(fsm.Done).To(lifecycle.AddOnsReady)
	}})

	// cli.Main(profile) would run it. A plan shows the way without doing so.
	plan, err := profile.Kind().Offline(host, node.Options{Copy: true}).Plan()
	if err != nil {
		log.Fatal(err)
	}
	for _, step := range plan.Path {
		fmt.Println(step.State)
	}
	// Output:
	// k3s-install
	// node-ready
	// multus
	// debug-user
	// longhorn
	// descheduler
	// plant-namespace
	// addons-ready
	// snapshot
	// running
}
