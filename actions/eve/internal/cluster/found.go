package cluster

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
	"github.com/nodefsm/nodefsm/actions/eve/internal/k3s"
	"github.com/nodefsm/nodefsm/actions/eve/internal/pillar"
	"github.com/nodefsm/nodefsm/actions/files"
)

// k3s gets a few attempts before it is restarted, and many once it has been.
const fewAttempts, manyAttempts, rotatePause = 3, 120, 5 * time.Second

// RotateToken implements [actions.Founder]. It fails only if k3s keeps refusing,
// which a restart may cure.
//
// k3s rotates in four steps with no way back, and changes its token file before
// its datastore. So both tokens are written down first, k3s is started with each
// in turn for as long as that note exists, and only k3s's "OK" removes it.
func (s Steps) RotateToken(ctx context.Context) error {
	attempts := fewAttempts
	if k3s.ConfiguredToken(s.FS) != "" && files.Present(s.FS, device.RotationFile) {
		attempts = manyAttempts
	}
	var rotation device.Rotation
	if err := s.Await(ctx, rotatePause, func() (missing string) {
		var err error
		rotation, err = s.noteRotation()
		return device.Missing("the token rotation to be written down", err)
	}); err != nil || rotation.Old == rotation.New {
		return err
	}

	for attempt := 1; ; attempt++ {
		err := k3s.New(s.Device).Rotate(ctx, rotation)
		if err == nil {
			break
		}
		actions.Waiting(ctx, fmt.Sprintf("k3s to rotate its token (%v)", err))
		if paused := actions.Sleep(ctx, s.Clock, rotatePause); paused != nil || attempt == attempts {
			return fmt.Errorf("rotate the token: %w", err)
		}
	}
	if err := s.Sync(); err != nil {
		return err
	}
	return files.Remove(s.FS, device.RotationFile)
}

func (s Steps) noteRotation() (device.Rotation, error) {
	join, err := s.Join()
	if err != nil {
		return device.Rotation{}, err
	}
	earlier, err := pillar.ReadJSON[device.Rotation](s.FS, device.RotationFile)
	if files.IgnoreMissing(err) != nil {
		return device.Rotation{}, err
	}
	// The token that this k3s started with is the only one that it accepts.
	rotation := device.Rotation{Old: cmp.Or(k3s.ConfiguredToken(s.FS), earlier.Old, s.Token()), New: join.Token.Password()}
	switch rotation.Old {
	case "":
		return rotation, fmt.Errorf("%s is empty", device.TokenFile)
	case rotation.New:
		return rotation, nil
	}
	content, err := json.Marshal(rotation)
	if err != nil {
		return rotation, err
	}
	if err := s.Sync(); err != nil {
		return rotation, err
	}
	return rotation, files.Update(s.FS, device.RotationFile, content, 0o600)
}

// ConfirmFounding implements [actions.Founder]. k3s renames the SQLite file once
// all of it is in etcd, and serves nothing before.
func (s Steps) ConfirmFounding(ctx context.Context) error {
	if err := s.Await(ctx, time.Second, func() string {
		sqlite, err := files.Exists(s.FS, device.SQLiteFile)
		if sqlite || err != nil || !files.Present(s.FS, device.EtcdWAL) {
			return "k3s to move its data from SQLite to etcd"
		}
		return ""
	}); err != nil {
		return err
	}
	// It has copied the keys one by one, so their revisions have begun anew.
	if err := s.NoteRewind(); err != nil {
		return err
	}
	if err := s.Mark(device.StaleLeases, device.ClusterMode); err != nil {
		return err
	}
	return files.Remove(s.FS, device.RotationFile)
}
