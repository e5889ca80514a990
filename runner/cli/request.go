//go:build linux

package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/runner"
	"github.com/nodefsm/nodefsm/runner/node"
)

// request is work that an operator asks of the runner through a file.
type request struct {
	// work completes "to".
	work           string
	make, withdraw func() error
	// taken reports whether a runner that has stored this state has the work in hand.
	taken func(fsm.State) bool
}

// submit returns once the runner has stored the request, so that a power cut only delays it.
// A request that is not taken up in time is withdrawn.
func (s site) submit(ctx context.Context, r request) error {
	p, err := s.profile()
	if err != nil {
		return err
	}
	if err := r.make(); err != nil {
		return err
	}
	fsys, clock := s.files(), s.clock()
	patient, cancel := actions.WithTimeout(ctx, clock, actions.RestorePatience)
	defer cancel()
	var record runner.Record[json.RawMessage]
	for ; patient.Err() == nil; clock.Wait(patient, waitEvery, nil) {
		record, _ = runner.ReadRecord[json.RawMessage](fsys, p.StoreDir) // an unusable one has no state
		// A record can be read a moment before the runner has made it durable.
		if r.taken(record.State) && files.Sync(fsys, p.StoreDir) == nil {
			return nil
		}
	}
	unsynced := r.taken(record.State)
	withdrawn := r.withdraw()
	if shown, err := s.ask(ctx, node.AskStatus); err == nil && (unsynced || shown.State != record.State) {
		return errors.Join(fmt.Errorf(`the runner has yet to store its state %s, and may still go on to %s; `+
			`see "noderunner status" before you ask this of another node`, shown.State, r.work), withdrawn)
	}
	return errors.Join(fmt.Errorf(`the runner has not begun to %s; "noderunner status" says what it is doing`, r.work), withdrawn)
}
