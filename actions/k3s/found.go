package k3s

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/internal/input"
)

// k3s gets a few attempts before it is restarted, and many once it has been.
const fewAttempts, manyAttempts, rotatePause = 3, 120, 5 * time.Second

// rotation is a change of the token that may have stopped halfway, so that either
// token could be the one which opens the datastore.
type rotation struct {
	Old Token `json:"old"`
	New Token `json:"new"`
	// Done is when a member knew the rotation to be whole, for people. It has yet to restart k3s.
	Done string `json:"done,omitempty"`
}

// RotateToken has a standalone k3s take its cluster's token. It fails only if k3s keeps
// refusing, which a restart may cure.
//
// k3s rotates in four steps with no way back, and changes its token file before
// its datastore. So both tokens are written down first, k3s is started with each
// in turn for as long as that note exists, and only k3s's "OK" removes it.
func (s *Steps) RotateToken(ctx context.Context) error {
	attempts := fewAttempts
	if s.configuredToken() != "" && files.Present(s.FS, s.Layout.Rotation) {
		attempts = manyAttempts
	}
	var tokens rotation
	if err := s.await(ctx, rotatePause, func() (missing string) {
		var err error
		tokens, err = s.noteRotation()
		return input.Missing("the token rotation to be written down", err)
	}); err != nil || tokens.Old == tokens.New {
		return err
	}

	for attempt := 1; ; attempt++ {
		err := s.ownCluster(netip.AddrFrom4([4]byte{127, 0, 0, 1}), tokens.Old).RotateToken(ctx, string(tokens.New))
		if err == nil {
			break
		}
		actions.Waiting(ctx, fmt.Sprintf("k3s to rotate its token (%v)", err))
		if paused := actions.Sleep(ctx, s.Clock, rotatePause); paused != nil || attempt == attempts {
			return fmt.Errorf("rotate the token: %w", err)
		}
	}
	if err := s.sync(); err != nil {
		return err
	}
	return files.Remove(s.FS, s.Layout.Rotation)
}

func (s *Steps) noteRotation() (rotation, error) {
	join, err := s.Cluster.Join()
	if err != nil {
		return rotation{}, err
	}
	earlier, err := input.ReadJSON[rotation](s.FS, s.Layout.Rotation)
	if files.IgnoreMissing(err) != nil {
		return rotation{}, err
	}
	// The token that this k3s started with is the only one that it accepts.
	tokens := rotation{Old: cmp.Or(s.configuredToken(), earlier.Old, WrittenToken(s.FS)), New: join.Token.Password()}
	switch tokens.Old {
	case "":
		return tokens, fmt.Errorf("%s is empty", TokenFile)
	case tokens.New:
		return tokens, nil
	}
	return tokens, s.writeRotation(tokens)
}

// ConfirmFounding returns once a founder's data is in etcd. k3s renames the SQLite file
// then, and serves nothing before. It calls record, which must leave k3s's data durable,
// before it forgets the standalone token.
func (s *Steps) ConfirmFounding(ctx context.Context, record func() error) error {
	if err := s.await(ctx, time.Second, func() string {
		sqlite, err := files.Exists(s.FS, SQLiteFile)
		if sqlite || err != nil || !files.Present(s.FS, EtcdWAL) {
			return "k3s to move its data from SQLite to etcd"
		}
		return ""
	}); err != nil {
		return err
	}
	// It has copied the keys one by one, so their revisions have begun anew.
	if err := s.noteRewind(); err != nil {
		return err
	}
	if err := record(); err != nil {
		return err
	}
	return files.Remove(s.FS, s.Layout.Rotation)
}
