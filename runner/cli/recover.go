//go:build linux

package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/runner/control"
	"github.com/nodefsm/nodefsm/runner/node"
	"github.com/nodefsm/nodefsm/states/k3sflow"
	"github.com/nodefsm/nodefsm/states/lifecycle"
)

func recoverCommand(s site) *cobra.Command {
	var yes bool
	cmd := &cobra.Command{
		Use: "recover", Short: "Make this member the whole of a cluster that has lost its quorum", Args: cobra.NoArgs,
		Long: `Make this member the whole cluster, when too many of the others are gone for good. It
keeps its data and its volumes. A former peer that returns sets its own etcd aside, and
joins. Run it on one member only. It refuses while the cluster has quorum. Without
--yes it only says what it would do.`,
		Example: "  noderunner recover\n  noderunner recover --yes && noderunner wait --for running",
		RunE: func(cmd *cobra.Command, _ []string) error {
			status, err := s.ask(cmd.Context(), node.AskStatus)
			if errors.Is(err, control.ErrNotRunning) {
				return fmt.Errorf("a recovery needs the runner: %w", err)
			} else if err != nil {
				return err
			}
			return s.recover(cmd.Context(), cmd.OutOrStdout(), status, actions.Aside{}, yes)
		},
	}
	cmd.Flags().BoolVar(&yes, "yes", false, "go ahead")
	return cmd
}

// recover makes the member the cluster, on its own data or else on the snapshot's.
func (s site) recover(ctx context.Context, out io.Writer, status node.Status, snapshot actions.Aside, yes bool) error {
	verb := "recover"
	if snapshot.Name != "" {
		verb = "restore " + snapshot.Name
	}
	switch refusal := status.Quorum.Refusal(snapshot.Name != ""); {
	case status.Mode != lifecycle.Cluster:
		return fmt.Errorf("will not %s: this node is no member of a cluster", verb)
	case refusal != "":
		return fmt.Errorf("will not %s: %s", verb, refusal)
	case !yes:
		return screen(out, s.clock().Now()).Recovery(out, status.Quorum, snapshot)
	case status.Paused:
		return errors.New(`the machine is paused: run "noderunner resume" first`)
	}
	if err := s.submit(ctx, s.recovery(verb, snapshot.Name)); err != nil {
		return err
	}
	_, err := fmt.Fprintln(out, `This member is becoming the whole cluster. "noderunner wait --for running" shows how far it is.`)
	return err
}

func (s site) recovery(work, snapshot string) request {
	fsys := s.files()
	return request{
		work:     work,
		make:     func() error { return files.Write(fsys, actions.RecoveryRequest, []byte(snapshot), 0o600) },
		withdraw: func() error { return files.Remove(fsys, actions.RecoveryRequest) },
		taken: func(stored fsm.State) bool {
			return slices.Contains([]fsm.State{k3sflow.KeepEtcd, k3sflow.ResetEtcd, k3sflow.ReturnToSnapshot}, stored) ||
				!files.Present(fsys, actions.RecoveryRequest)
		},
	}
}
