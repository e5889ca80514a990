package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/lab"
	"github.com/nodefsm/nodefsm/runner/cli/cmdline"
)

const usageHint = `
The lab is up in %s. As root:

  %[2]s exec node1 -- kubectl get nodes,pods -A
  %[2]s exec node1 -- noderunner status
  %[2]s down
`

type upFlags struct {
	lab.Options
	noWait  bool
	timeout time.Duration
}

func upCommand() *cobra.Command {
	var f upFlags
	cmd := labCommand("up", "Boot node1..nodeN and wait until they are running", 0,
		func(l lab.Lab, _ []string) error { return f.up(l) })
	cmd.Example = `  nodelab up --nodes 3
  nodelab up --profile cloud --nodes 2
  nodelab up --overlay ./my-rootfs --k3s ./k3s
  nodelab up --no-wait --entrypoint 'sleep infinity'`
	cmd.PreRunE = func(*cobra.Command, []string) error { return f.check() }
	flags := cmd.Flags()
	flags.IntVar(&f.Nodes, "nodes", 1, "how many nodes to boot")
	flags.StringVar((*string)(&f.Profile), "profile", string(lab.EVE), "the kind of node: eve, linux, or cloud with node1 as the server")
	flags.StringVar(&f.Overlay, "overlay", "", "`directory` to copy over each node's root at every boot")
	flags.StringVar(&f.Entrypoint, "entrypoint", "", "shell `command` to run in place of \"noderunner run\"")
	flags.StringVar(&f.K3s, "k3s", "", "`path` of a real k3s to use in place of the stand-in")
	flags.BoolVar(&f.Sealed, "sealed", false, "keep each vault sealed until \"nodelab vault unseal\"")
	flags.BoolVar(&f.ProxyOff, "proxy-off", false, "keep each management proxy unbound until \"nodelab proxy on\"")
	flags.BoolVar(&f.Confined, "confined", false, "run the entrypoint in the cpuset of EVE's kube container, which has one CPU")
	flags.BoolVar(&f.Systemd, "systemd", false, "boot linux hosts with systemd as their init and nothing installed, and do not wait")
	flags.IntVar(&f.Link.Megabits, "mbit", 0, "limit all downloads and pulls together to this many Mbit/s")
	flags.DurationVar(&f.Link.RoundTrip, "round-trip", 0, "delay each answer of the release server and the registries")
	flags.BoolVar(&f.noWait, "no-wait", false, "return once the nodes are powered on")
	flags.DurationVar(&f.timeout, "timeout", 15*time.Minute, "how long to wait")
	return cmd
}

func (f upFlags) check() error {
	if f.Nodes < 1 || f.Nodes > lab.MaxNodes {
		return cmdline.UsageErrorf("--nodes is %d; it must be from 1 to %d", f.Nodes, lab.MaxNodes)
	}
	if !f.Profile.Known() {
		return cmdline.UsageErrorf("--profile is %q; it must be eve, linux or cloud", f.Profile)
	}
	switch {
	case f.Link.Megabits < 0 || f.Link.RoundTrip < 0:
		return cmdline.UsageErrorf("--mbit and --round-trip cannot be negative")
	case !f.Profile.HasPillar() && (f.Sealed || f.ProxyOff || f.Confined):
		return cmdline.UsageErrorf("--sealed, --proxy-off and --confined are for the eve profile")
	case f.K3s != "" && !f.Profile.HasK3s():
		return cmdline.UsageErrorf("--k3s is for the eve and linux profiles")
	case f.Systemd && (!f.Profile.Installs() || f.Entrypoint != ""):
		return cmdline.UsageErrorf("--systemd is for the linux profile, and leaves no place for --entrypoint")
	}
	return nil
}

// up takes the lab down again if interrupted, but leaves one whose nodes fail
// to come up, to be looked at.
func (f upFlags) up(l lab.Lab) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	if err := l.Up(ctx, f.Options, os.Stdout); err != nil {
		return err
	}
	if !f.noWait && !f.Systemd {
		waiting, cancel := context.WithTimeoutCause(ctx, f.timeout, fmt.Errorf("gave up after %s", f.timeout))
		defer cancel()
		if err := l.Await(waiting, os.Stdout); ctx.Err() != nil {
			return errors.Join(errors.New("interrupted"), l.Down(context.Background()))
		} else if err != nil {
			return fmt.Errorf("%w\nThe lab is still up; `nodelab down` removes it", err)
		}
	}
	fmt.Printf(usageHint, l.Dir, os.Args[0])
	return nil
}
