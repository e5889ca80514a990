//go:build linux

package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/nodefsm/nodefsm/runner/cli/cmdline"
	"github.com/nodefsm/nodefsm/runner/control"
	"github.com/nodefsm/nodefsm/runner/node"
	"github.com/nodefsm/nodefsm/states/lifecycle"
	"github.com/nodefsm/nodefsm/states/service"
)

// k3sScript returns the command that stands in for EVE's program of this name, or
// nil. Like that, it answers wrong usage with status 1.
func k3sScript(s site, program string) *cobra.Command {
	name := path.Base(program)
	verbs, answer := "start|stop|status|restart", k3sControl.asScript
	switch name {
	case "k3s-control", "k3s-start", "k3s-stop", "k3s-status":
	case "k3s-sctl":
		verbs, answer = "restart|status|stop", k3sControl.asDaemon
	default:
		return nil
	}
	cmd := k3sCommand(s)
	cmd.Use, cmd.Args, cmd.Version = name, cobra.ArbitraryArgs, cmdline.Version()
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		known, verb := strings.Split(verbs, "|"), strings.TrimPrefix(name, "k3s-")
		if !slices.Contains(known, verb) && len(args) > 0 {
			verb = args[0]
		}
		if !slices.Contains(known, verb) {
			fmt.Fprintf(cmd.OutOrStdout(), "Usage: %s {%s}\n", name, verbs)
			return cmdline.ExitError{Status: 1}
		}
		k, err := s.k3sControl(cmd)
		if err != nil {
			return err
		}
		return answer(k, cmd.Context(), k3sVerb(verb))
	}
	return cmd
}

// asScript is k3s-control, which beside EVE's daemon only calls k3s-sctl.
func (k k3sControl) asScript(ctx context.Context, verb k3sVerb) error {
	if eve, ok := k.K3sControl.(interface{ HasDaemon() bool }); ok && eve.HasDaemon() {
		return k.asDaemon(ctx, verb)
	}
	if verb == k3sStart {
		if err := k.restart(ctx); err != nil && !errors.Is(err, control.ErrNotRunning) {
			return err
		}
	}
	return k.do(ctx, verb)
}

// asDaemon is k3s-sctl. Its stop is that of k3s alone, so that a restart undoes it.
func (k k3sControl) asDaemon(ctx context.Context, verb k3sVerb) error {
	switch verb {
	case k3sStop:
		return k.say(k.stop(ctx), "OK: stopping")
	case k3sStart, k3sRestart:
		return k.say(k.restart(ctx), "OK: restart scheduled")
	}
	status, err := k.ask(ctx, node.AskStatus)
	k3s, process := status.Services[string(lifecycle.K3s)], "not-started"
	switch {
	case k3s.State == service.Stopping:
		process = "stopping"
	case k3s.PID != 0:
		process = fmt.Sprint("pid:", k3s.PID)
	case k3s.State == service.BackOff:
		process = "dead"
	}
	line := fmt.Sprintf("OK: state=%s k3s=%s restarts=%d", strings.ToUpper(string(status.State)), process, k3s.Restarts)
	if failure := cmp.Or(status.LastError, k3s.LastError); failure != "" {
		line += fmt.Sprintf(" last-error=%q", failure)
	}
	return k.say(err, line)
}
