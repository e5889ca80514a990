package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/lab"
	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/pillar"
	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/standin"
	"github.com/nodefsm/nodefsm/runner/cli/cmdline"
)

// playLabPart does not return if this process is a stand-in or a part of the lab.
func playLabPart() {
	standin.Main()
	lab.Main()
}

func labCommands() []*cobra.Command {
	return []*cobra.Command{
		upCommand(),
		execCommand(),
		labCommand("cut NODE", "Power a node off, losing its unsynced writes", 1,
			func(l lab.Lab, args []string) error { return l.Cut(args[0]) }),
		bootCommand(),
		group("cluster", "Do what EVE's controller and pillar would", clusterCreateCommand(),
			labCommand("delete", "Withdraw the cluster from every node", 0,
				func(l lab.Lab, _ []string) error { return l.DeleteCluster() })),
		group("vault", "Keep a node waiting for its vault",
			labCommand("seal NODE", "Keep the vault sealed from the node's next boot", 1,
				func(l lab.Lab, args []string) error { return l.Seal(args[0], true) }),
			labCommand("unseal NODE", "Unseal the vault", 1,
				func(l lab.Lab, args []string) error { return l.Seal(args[0], false) })),
		group("proxy", "Switch the management proxy of a node whose EVE has one",
			labCommand("on NODE", "Let it bind its port", 1,
				func(l lab.Lab, args []string) error { return l.SwitchProxy(args[0], true) }),
			labCommand("off NODE", "Keep its port unbound, also in later boots", 1,
				func(l lab.Lab, args []string) error { return l.SwitchProxy(args[0], false) })),
		group("releases", "Switch the release server",
			labCommand("on", "Serve $NODELAB_DIR/releases", 0,
				func(l lab.Lab, _ []string) error { return l.SwitchReleases(true) }),
			labCommand("off", "Drop every download", 0,
				func(l lab.Lab, _ []string) error { return l.SwitchReleases(false) })),
		labCommand("down", "Remove the lab, leaving no process, mount, cgroup or loop device", 0,
			func(l lab.Lab, _ []string) error { return l.Down(context.Background()) }),
	}
}

func labCommand(use, short string, args int, do func(lab.Lab, []string) error) *cobra.Command {
	return &cobra.Command{
		Use: use, Short: short, Args: cobra.ExactArgs(args),
		RunE: func(_ *cobra.Command, args []string) error {
			l, err := lab.Open()
			if err != nil {
				return err
			}
			return do(l, args)
		},
	}
}

func execCommand() *cobra.Command {
	cmd := labCommand("exec NODE -- CMD...", "Run a command in a node", 0, func(l lab.Lab, args []string) error {
		if status, err := l.Exec(args[0], args[1:]); status != 0 {
			return cmdline.ExitError{Status: status, Err: err}
		}
		return nil
	})
	cmd.Args = cobra.MinimumNArgs(2)
	cmd.Example = `  nodelab exec node1 -- noderunner status
  nodelab exec node2 -- kubectl apply -f - <pod.yaml`
	return cmd
}

func bootCommand() *cobra.Command {
	var opts lab.BootOptions
	cmd := labCommand("boot NODE", "Power a node on", 1,
		func(l lab.Lab, args []string) error { return l.Boot(args[0], opts) })
	cmd.Example = `  nodelab cut node1 && nodelab boot node1
  nodelab boot node1 --entrypoint 'ip route del default && exec noderunner run'`
	cmd.Flags().StringVar(&opts.Entrypoint, "entrypoint", "", "shell `command` to run in place of the lab's entrypoint, until the next cut")
	cmd.Flags().StringVar(&opts.Overlay, "overlay", "", "`directory` to use in place of the lab's overlay, in this and all later boots")
	return cmd
}

func clusterCreateCommand() *cobra.Command {
	var kind, tieBreaker string
	kinds := map[string]pillar.ClusterType{"replicated": pillar.Replicated, "base": pillar.Base}
	cmd := labCommand("create", "Ask every node to join a cluster founded by node1", 0, func(l lab.Lab, _ []string) error {
		id, err := l.CreateCluster(kinds[kind], tieBreaker)
		if err == nil {
			fmt.Printf("Asked for cluster %s.\n", id)
		}
		return err
	})
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if _, ok := kinds[kind]; !ok {
			return cmdline.UsageErrorf("--type is %q; it must be replicated or base", kind)
		}
		return nil
	}
	cmd.Example = `  nodelab cluster create --tie-breaker node3
  nodelab cluster create --type base`
	cmd.Flags().StringVar(&kind, "type", "replicated", "replicated or base")
	cmd.Flags().StringVar(&tieBreaker, "tie-breaker", "", "the `node` that only votes")
	return cmd
}
