//go:build linux

package cli

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/runner"
	"github.com/nodefsm/nodefsm/runner/cli/cmdline"
	"github.com/nodefsm/nodefsm/runner/cli/report"
	"github.com/nodefsm/nodefsm/runner/control"
	"github.com/nodefsm/nodefsm/runner/node"
)

const watchEvery = 500 * time.Millisecond

func statusCommand(s site) *cobra.Command {
	var asJSON, watch bool
	var root string
	cmd := &cobra.Command{
		Use: "status", Short: "Show the state, what it waits for, and what to do about it", Args: cobra.NoArgs,
		Long: `Show where the node is and for how long, what it waits for, what holds back each
way out, its services and chores, and a remedy if one is known.

If no runner is running, show what its store says and exit with status 1.`,
		Example: `  noderunner status
  noderunner status --watch
  noderunner status --json | jq -r .waitingFor`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			s, err := s.at(root)
			if err != nil {
				return err
			}
			if watch {
				return s.watch(cmd.Context(), cmd.OutOrStdout(), asJSON)
			}
			l, err := s.look(cmd.Context())
			if err != nil {
				return err
			}
			if asJSON {
				err = printJSON(cmd.OutOrStdout(), l)
			} else {
				err = l.print(cmd.OutOrStdout(), screen(cmd.OutOrStdout(), s.clock().Now()))
			}
			if err == nil && !l.Live {
				return cmdline.ExitError{Status: 1}
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	cmd.Flags().BoolVarP(&watch, "watch", "w", false, "go on showing each change; with --json, one line for each")
	addRootFlag(cmd, &root)
	return cmd
}

// look is a status. With no runner, its state is the stored one, and it has no services.
type look struct {
	Live bool `json:"live"`
	node.Status
	Remedies []remedy       `json:"remedies"`
	Store    *report.Stored `json:"store,omitempty"`

	machine *fsm.Table
}

// remedy is an [actions.Remedy] in its two parts.
type remedy struct {
	Cause  string `json:"cause"`
	Advice string `json:"advice"`
}

func remedies(list ...actions.Remedy) []remedy {
	parted := []remedy{}
	for _, r := range list {
		parted = append(parted, remedy{r.Cause(), r.Advice()})
	}
	return parted
}

func (s site) look(ctx context.Context) (look, error) {
	status, err := s.ask(ctx, node.AskStatus)
	if !errors.Is(err, control.ErrNotRunning) {
		return s.liveLook(status), s.explainSilence(err)
	}
	p, err := s.profile()
	if err != nil {
		return look{}, err
	}
	return s.storedLook(p), nil
}

func (s site) liveLook(status node.Status) look {
	return look{machine: s.machineNamed(status.Machine), Live: true, Status: status, Remedies: remedies(status.Remedies()...)}
}

func (s site) storedLook(p profile) look {
	stored, table := s.stored(p), p.machine()
	state, _ := table.Spec(stored.State)
	var since time.Time
	if stored.Last != nil {
		since = stored.Last.Time
	}
	l := look{Store: stored, Remedies: remedies(stored.Remedy()), Status: node.Status{
		Machine: table.Name(), Paused: stored.Paused,
		Services: map[string]node.ServiceStatus{}, Degraded: []string{}, Problems: []actions.Problem{}, Deaths: stored.Deaths,
		Status: runner.Status{
			State: stored.State, In: append([]fsm.State{}, state.In...), Since: since,
			WaitingFor: "a runner: the daemon is not running", Chores: map[string]runner.ChoreStatus{},
		},
	}}
	s.offline(p, node.Options{}).Describe(&l.Status)
	return l
}

func (s site) stored(p profile) *report.Stored {
	record, recordErr := runner.ReadRecord[json.RawMessage](s.files(), p.StoreDir)
	entries, journalErr := s.journal(p).Read()
	stored := &report.Stored{Dir: p.StoreDir, State: record.State, Paused: s.offline(p, node.Options{}).Paused(), Rival: p.rival(s.files()), Deaths: s.deaths()}
	if err := errors.Join(files.IgnoreMissing(recordErr), journalErr); err != nil {
		stored.Flaw = err.Error()
	}
	for _, e := range slices.Backward(entries) {
		if e.Machine == p.machine().Name() && e.To != "" {
			stored.Last = &e
			break
		}
	}
	return stored
}

func (l look) print(w io.Writer, screen report.Screen) error {
	if !l.Live {
		return screen.Stored(w, *l.Store)
	}
	return screen.Status(w, l.Status, l.machine)
}

// gist is what differs between two looks only if something has happened.
func (l look) gist() []byte {
	l.Since, l.NextRetry, l.Services = time.Time{}, time.Time{}, maps.Clone(l.Services)
	for name, d := range l.Services {
		d.Since, d.NextRetry = time.Time{}, time.Time{}
		l.Services[name] = d
	}
	gist, _ := json.Marshal(l) // it came as JSON
	return gist
}

// watch redraws a terminal, and elsewhere adds each change. It outlasts the runner.
func (s site) watch(ctx context.Context, w io.Writer, asJSON bool) error {
	var shown []byte
	for clock := s.clock(); ctx.Err() == nil; clock.Wait(ctx, watchEvery, nil) {
		l, err := s.look(ctx)
		if err != nil && (shown == nil || ctx.Err() != nil) {
			return err
		}
		var frame bytes.Buffer
		_, height, isTerminal := terminal(w)
		switch to := screen(w, clock.Now()); {
		case err != nil: // the runner is on its way down or up
		case isTerminal && !asJSON:
			to.Height = height - 1 // or the first line would scroll away
			frame.WriteString("\x1b[H\x1b[2J")
			shown, err = l.gist(), l.print(&frame, to)
		case bytes.Equal(shown, l.gist()):
		case asJSON:
			shown, err = l.gist(), cmdline.PrintJSON(&frame, l, "")
		default:
			shown, err = l.gist(), l.print(&frame, to)
			fmt.Fprintln(&frame)
		}
		if _, writeErr := frame.WriteTo(w); writeErr != nil {
			return errors.Join(writeErr, err)
		}
	}
	return nil
}
