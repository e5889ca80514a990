//go:build linux

package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/runner"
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
	if err := s.askRecovery(ctx, snapshot.Name); err != nil {
		return err
	}
	_, err := fmt.Fprintln(out, `This member is becoming the whole cluster. "noderunner wait --for running" shows how far it is.`)
	return err
}

// askRecovery returns once the runner has stored the request, so that a power cut only delays it.
func (s site) askRecovery(ctx context.Context, snapshot string) error {
	p, err := s.profile()
	if err != nil {
		return err
	}
	fsys, clock := s.files(), s.clock()
	if err := files.Write(fsys, actions.RecoveryRequest, []byte(snapshot), 0o600); err != nil {
		return err
	}
	ctx, cancel := actions.WithTimeout(ctx, clock, actions.RestorePatience)
	defer cancel()
	for ; ctx.Err() == nil; clock.Wait(ctx, waitEvery, nil) {
		// A runner shows a state before it has stored it. An unusable record has none.
		record, _ := runner.ReadRecord[json.RawMessage](fsys, p.StoreDir)
		if record.State == k3sflow.KeepEtcd || record.State == k3sflow.ResetEtcd || !files.Present(fsys, actions.RecoveryRequest) {
			return nil
		}
	}
	return errors.Join(errors.New(`the runner has not begun; the quorum may be back, and "noderunner status" says what it is doing`), files.Remove(fsys, actions.RecoveryRequest))
}
