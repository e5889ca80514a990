package k3s

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/internal/input"
)

// k3s stores its keys under this prefix and the start of its password's digest.
const bootstrapPrefix = "/bootstrap/"

// TokenKeeper is a [Cluster] whose token can change. Without it, a member keeps the one that it has.
type TokenKeeper interface {
	// WantedToken returns the one that the cluster is to have, or "" if that is not known. It is quick.
	WantedToken() Token
	// KeepToken is called once k3s runs with another token, and the datastore has it too. From
	// then on, [Cluster.Join] must give that one, also after a power cut.
	KeepToken(Token) error
}

// keyring is all the tokens that a member's datastore may have.
type keyring struct {
	// kept is the last that was known to be in force.
	kept, wanted Token
	// written is from the token file. It is another than kept if the token changed while
	// some other program ran the node.
	written Token
	// spare is the owner's, if that is only to be tried. See [Config.FollowsToken].
	spare Token
	// note is zero unless a rotation has been begun here, or was seen.
	note rotation
	// told has the earlier wanted ones, too.
	told []Token
	// asked says that wanted is the owner's word, and no guess for want of that.
	asked bool
}

func (s *Steps) keyring() (k keyring) {
	keeper, changes := s.Cluster.(TokenKeeper)
	if !changes || !s.isMember() {
		return k
	}
	join, _ := s.Cluster.Join() // without it, k3s does not start
	k.note, _ = input.ReadJSON[rotation](s.FS, s.Layout.Rotation)
	if k.wanted = keeper.WantedToken(); s.FollowsToken {
		k.spare, k.wanted = k.wanted, ""
	}
	k.asked = k.wanted != ""
	k.kept, k.wanted = join.Token, cmp.Or(k.wanted, k.note.New, join.Token)
	k.written, k.told = WrittenToken(s.FS), s.tell()
	if k.asked && k.wanted != k.kept {
		k.told = s.tell(k.wanted)
	}
	return k
}

// tokens has the likeliest first.
func (k keyring) tokens() (tokens []Token) {
	order := []Token{k.kept, k.note.New, k.wanted, k.note.Old, k.written, k.spare}
	if k.note.Done != "" {
		order[0], order[1] = order[1], order[0]
	}
	for _, t := range append(order, k.told...) {
		if t != "" && !slices.ContainsFunc(tokens, t.Matches) {
			tokens = append(tokens, t)
		}
	}
	return tokens
}

func (k keyring) unfinished() bool { return k.note.New != "" && k.note.Done == "" }

// outdates reports whether a datastore with that token is to be rotated.
func (k keyring) outdates(held Token) bool {
	return k.unfinished() || k.asked && !held.Matches(k.wanted)
}

// join is [Cluster.Join] with the token to try next. A member that has missed a rotation
// needs the old one to catch up with etcd, which k3s then refuses, and the new one afterwards.
func (s *Steps) join() (Join, error) {
	join, err := s.Cluster.Join()
	if tokens := s.keyring().tokens(); len(tokens) > 0 {
		join.Token = tokens[s.last().refusals%len(tokens)]
	}
	return join, err
}

// countRefusal is called before each start.
func (s *Steps) countRefusal() {
	s.noteStart(func(last *start) {
		if last.cause.text == wrongToken {
			last.refusals++
		}
	})
}

// missedToken reports whether k3s has refused each token of a member's twice, while one of them opens a peer's data.
func (s *Steps) missedToken(ctx context.Context, peer netip.Addr) bool {
	last, k := s.last(), s.keyring()
	if k.kept == "" || last.cause.text != wrongToken || last.refusals < 2*len(k.tokens()) {
		return false
	}
	_, err := s.tokenIn(ctx, s.Etcd.At(peer), k)
	return err == nil
}

// tokenInput is the token's part in what makes a start outdated. For a member it changes only
// while k3s refuses its token, since any other restart for a new one waits for its turn.
func (s *Steps) tokenInput(join Join) Token {
	k := s.keyring()
	if k.kept == "" {
		return join.Token
	}
	s.noteStart(func(last *start) {
		if last.cause.text == wrongToken {
			last.offered = cmp.Or(k.spare, k.wanted)
		}
	})
	return s.last().offered
}

// heldToken returns the one that the datastore has.
func (s *Steps) heldToken(ctx context.Context, k keyring) (Token, error) {
	return s.tokenIn(ctx, s.Etcd, k)
}

func (s *Steps) tokenIn(ctx context.Context, member actions.Etcd, k keyring) (Token, error) {
	keys, err := member.Keys(ctx, bootstrapPrefix)
	if err != nil {
		return "", fmt.Errorf("etcd to say which token it has (%w)", err)
	}
	if len(keys) == 0 {
		return k.kept, nil // k3s saves its keys under whichever it is given
	}
	for _, t := range append([]Token{k.wanted}, k.tokens()...) {
		if slices.Contains(keys, fmt.Sprintf("%s%.6x", bootstrapPrefix, sha256.Sum256([]byte(t.Password())))) {
			return t, nil
		}
	}
	return "", s.Terms.fill(tokenRefused).Errorf("the token that another member has given the cluster, without which k3s would not start again")
}

// tokenFault completes "waiting for" if k3s could not be started again for want of the token.
func (s *Steps) tokenFault(ctx context.Context) error {
	k := s.keyring()
	if k.kept == "" {
		return nil
	}
	_, err := s.heldToken(ctx, k)
	return err
}

// tokenChange gives [actions.K3sObservation.Token].
func (s *Steps) tokenChange() actions.TokenChange {
	k := s.keyring()
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case k.kept == k.wanted && k.note.New == "" && (k.written == "" || k.written.Matches(k.kept)):
		return actions.TokenSettled
	case s.toRotate:
		return actions.TokenToRotate
	}
	return actions.TokenChanging
}

func (s *Steps) noteToRotate(due bool) {
	s.mu.Lock()
	changed := s.toRotate != due
	s.toRotate = due
	s.mu.Unlock()
	if changed {
		s.Changes.Notify()
	}
}

// WatchToken implements [actions.TokenFollower].
func (s *Steps) WatchToken(ctx context.Context) error {
	defer s.noteToRotate(false)
	defer s.dropRestart(actions.ForToken)
	for began := s.Clock.Uptime(); ctx.Err() == nil; {
		actions.Waiting(ctx, s.Redact(actions.Obstacle(ctx, s.followToken(ctx))))
		s.Clock.Wait(ctx, min(lookEvery/2+(s.Clock.Uptime()-began)/20, time.Minute), nil)
	}
	return context.Cause(ctx)
}

// followToken takes the next step that stops nothing, and completes "waiting for".
func (s *Steps) followToken(ctx context.Context) error {
	s.tolerate("noting the wanted token", s.keepTold())
	before := s.keyring()
	held, err := s.heldToken(ctx, before)
	k := s.keyring()
	if !reflect.DeepEqual(k, before) {
		return nil // a rotation has come between
	}
	due := err == nil && !s.FollowsToken && k.outdates(held)
	s.noteToRotate(due)
	switch {
	case err != nil:
		return err
	case due:
		s.dropRestart(actions.ForToken) // one restart will do for both changes
		return errors.New("its turn to rotate the cluster's token")
	case held.Matches(s.configuredToken()):
		defer s.Changes.Notify()
		if err := s.Cluster.(TokenKeeper).KeepToken(held); err != nil {
			return fmt.Errorf("the token to be saved (%w)", err)
		}
		s.noteStart(func(last *start) { last.refusals = 0 })
		return errors.Join(s.forgetTold(), files.Remove(s.FS, s.Layout.Rotation))
	case !held.Matches(k.note.New):
		if err := s.writeRotation(rotation{Old: k.kept, New: held, Done: s.timestamp()}); err != nil {
			return fmt.Errorf("the new token to be written down (%w)", err)
		}
		return s.followToken(ctx)
	default:
		s.wantRestart(actions.Restart{For: actions.ForToken, About: "the cluster's token has changed, as seen at " + k.note.Done})
	}
	return errors.New("a restart of k3s with the cluster's new token")
}

func (s *Steps) timestamp() string { return s.Clock.Now().UTC().Format(time.RFC3339) }

// RotateClusterToken implements [actions.TokenFollower]. A rotation that was cut short here
// is made again, since k3s saves its password file only in the last step.
func (s *Steps) RotateClusterToken(ctx context.Context) error {
	k := s.keyring()
	held, err := s.heldToken(ctx, k)
	if err != nil {
		return err
	}
	if k.outdates(held) {
		note := rotation{Old: held, New: k.wanted}
		if err := errors.Join(s.writeRotation(note), s.matchPasswd(held)); err != nil {
			return err
		}
		// The token that this k3s started with is the only one that it accepts.
		own := s.ownCluster(netip.AddrFrom4([4]byte{127, 0, 0, 1}), s.configuredToken())
		if err := own.RotateToken(ctx, string(note.New.Password())); err != nil {
			return fmt.Errorf("rotate the token: %w", err)
		}
		note.Done = s.timestamp()
		if err := s.writeRotation(note); err != nil {
			return err
		}
	}
	s.noteToRotate(false)
	return nil
}

// matchPasswd gives k3s's password file the datastore's token, since a rotation takes the old
// one from there. It has another after a rotation elsewhere, or after one that has failed.
func (s *Steps) matchPasswd(held Token) error {
	content, err := files.Read(s.FS, passwdFile, 1<<20)
	if err != nil {
		return err
	}
	for line := range strings.Lines(string(content)) {
		if password, _, found := strings.Cut(line, ",server,server,"); found && password != "" {
			content = bytes.ReplaceAll(content, []byte(password+","), []byte(held.Password()+","))
		}
	}
	return files.Update(s.FS, passwdFile, content, 0o600)
}

// writeRotation makes k3s's own files durable first.
func (s *Steps) writeRotation(note rotation) error {
	content, err := json.Marshal(note)
	if err := errors.Join(err, s.sync()); err != nil {
		return err
	}
	s.noteStart(func(last *start) { last.refusals = 0 })
	return files.Update(s.FS, s.Layout.Rotation, content, 0o600)
}
