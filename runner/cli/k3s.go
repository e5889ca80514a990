//go:build linux

package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/runner/control"
	"github.com/nodefsm/nodefsm/runner/node"
	"github.com/nodefsm/nodefsm/states/lifecycle"
	"github.com/nodefsm/nodefsm/states/service"
)

// stopLimit allows for k3s's grace after SIGTERM, and as long after SIGKILL.
const stopLimit = 40 * time.Second

// k3sVerb is what an operator asks of k3s.
type k3sVerb string

const (
	k3sStart   k3sVerb = "start"
	k3sStop    k3sVerb = "stop"
	k3sStatus  k3sVerb = "status"
	k3sRestart k3sVerb = "restart"
)

func k3sCommand(s site) *cobra.Command {
	return &cobra.Command{
		Use: "k3s {start|stop|status|restart}", Short: "Keep k3s down, let it start, restart it, or see if it runs",
		Long: `Stop k3s and keep it down, let it start again at once, restart it, or see whether
it runs. Pods and containerd go on meanwhile.

Linked as k3s-control, k3s-stop, k3s-start, k3s-status or k3s-sctl, noderunner
is that command of EVE's. There, start also restarts a k3s that runs.`,
		Example: `  noderunner k3s stop
  noderunner k3s start && noderunner wait --for running`,
		ValidArgs: []string{string(k3sStart), string(k3sStop), string(k3sStatus), string(k3sRestart)},
		Args:      cobra.MatchAll(cobra.ExactArgs(1), cobra.OnlyValidArgs),
		RunE: func(cmd *cobra.Command, args []string) error {
			k, err := s.k3sControl(cmd)
			if err != nil {
				return err
			}
			return k.do(cmd.Context(), k3sVerb(args[0]))
		},
	}
}

// k3sControl carries out a [k3sVerb], through the flags that a runner watches.
type k3sControl struct {
	site
	node.K3sControl
	clock actions.Clock
	out   io.Writer
}

func (s site) k3sControl(cmd *cobra.Command) (k3sControl, error) {
	p := s.likelyProfile()
	open := s.offline(p, node.Options{}).K3s
	if open == nil {
		return k3sControl{}, fmt.Errorf("a %s node has no k3s", p.Name)
	}
	tools, err := open()
	return k3sControl{site: s, K3sControl: tools, clock: s.clock(), out: cmd.OutOrStdout()}, err
}

// do answers in the words of EVE's script.
func (k k3sControl) do(ctx context.Context, verb k3sVerb) error {
	switch verb {
	case k3sStop:
		if err := k.stop(ctx); err != nil {
			fmt.Fprintln(k.out, "Failed to stop k3s")
			return err
		}
		return k.say(nil, "k3s stopped")
	case k3sStart:
		return k.say(k.ReleaseK3s(), "k3s start requested (monitor status with k3s-status)")
	case k3sRestart:
		return k.say(k.restart(ctx), "k3s restart requested (monitor status with k3s-status)")
	}
	process, flag := k.K3sStatus()
	state, held := "Stopped", "Absent"
	if process.PID != 0 {
		state = fmt.Sprintf("Running (PIDs: %d)", process.PID)
	}
	if flag != "" {
		held = "Present (" + flag + ")"
	}
	return k.say(nil, "Status: "+state+"\nStop Flag: "+held)
}

// say prints a line, unless what it tells of has failed.
func (k k3sControl) say(err error, line string) error {
	if err == nil {
		_, err = fmt.Fprintln(k.out, line)
	}
	return err
}

// restart leaves no request for a later runner, whose start it would surprise.
func (k k3sControl) restart(ctx context.Context) error {
	if _, err := k.ask(ctx, node.AskStatus); err != nil {
		return err
	}
	return k.RestartK3s()
}

// stop leaves the signals to the runner for as long as there is one.
func (k k3sControl) stop(ctx context.Context) error {
	if err := k.HoldK3s(); err != nil {
		return err
	}
	for began := k.clock.Uptime(); ctx.Err() == nil; k.clock.Wait(ctx, waitEvery, nil) {
		status, err := k.ask(ctx, node.AskStatus)
		switch k3s := status.Services[string(lifecycle.K3s)]; {
		case errors.Is(err, control.ErrNotRunning):
			return k.StopK3s(ctx)
		case k3s.PID == 0 && (k3s.State == service.Held || k3s.State == service.Stopped):
			return nil
		case k.clock.Uptime()-began > stopLimit:
			return errors.Join(fmt.Errorf("the runner has not stopped k3s in %v", stopLimit), err)
		}
	}
	return context.Cause(ctx)
}
