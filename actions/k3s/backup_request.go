package k3s

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/internal/input"
)

// A request for a backup has the first name while it is carried out, so that a runner
// which dies meanwhile leaves it to the next. The second holds a backupAnswer.
const backupBegun, backupAnswered = actions.BackupRequest + ".begun", actions.BackupRequest + ".answer"

const answerEvery = 50 * time.Millisecond

type backupAnswer struct {
	Name    string `json:"name,omitempty"`
	Failure string `json:"failure,omitempty"`
}

// AskBackup has the runner take a backup, and returns its name. alive is asked while
// that takes, and ends the wait with its error.
func (s *Steps) AskBackup(ctx context.Context, alive func() error) (string, error) {
	if err := files.Write(s.FS, actions.BackupRequest, nil, 0o600); err != nil {
		return "", err
	}
	for asked := s.Clock.Uptime(); ; {
		waiting := files.Present(s.FS, actions.BackupRequest)
		begun := files.Present(s.FS, backupBegun)
		if !waiting && !begun {
			break
		}
		err := errors.Join(alive(), actions.Sleep(ctx, s.Clock, answerEvery))
		if err == nil && !begun && s.Clock.Uptime()-asked > actions.RestorePatience {
			err = errors.New(`the node is too busy for a backup; "noderunner status" says what it is doing`)
		}
		if err != nil {
			return "", errors.Join(err, files.Remove(s.FS, actions.BackupRequest))
		}
	}
	answer, err := input.ReadJSON[backupAnswer](s.FS, backupAnswered)
	if answer.Failure != "" {
		err = errors.New(answer.Failure)
	}
	return answer.Name, err
}

// AnswerBackupRequest implements [actions.BackupKeeper].
func (s *Steps) AnswerBackupRequest(ctx context.Context) error {
	if files.Present(s.FS, actions.BackupRequest) {
		if err := s.FS.Rename(actions.BackupRequest, backupBegun); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	if !files.Present(s.FS, backupBegun) {
		return nil
	}
	var backup actions.Aside
	failure := s.unbackable()
	if failure == nil {
		backup, failure = s.takeBackup(ctx, "as an operator asked", actions.Aside{Asked: true, Volumes: s.newestBackup().Volumes})
	}
	answer := backupAnswer{Name: backup.Name}
	if failure != nil {
		answer = backupAnswer{Failure: s.Redact(failure.Error())}
	}
	content, _ := json.Marshal(answer) // strings always encode
	if err := files.Write(s.FS, backupAnswered, content, 0o600); err != nil {
		return err
	}
	return files.Remove(s.FS, backupBegun)
}
