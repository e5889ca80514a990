package k3s

import (
	"context"
	"encoding/json"
	"path"
	"slices"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/internal/input"
)

// toldTokens has each token that a member was told to change to, until it has settled on one.
// Its etcd may hold one that the owner has replaced since, and opens with no other.
func (l Layout) toldTokens() string { return path.Join(path.Dir(l.Rotation), "told-tokens.json") }

type toldFile struct {
	Tokens []Token `json:"tokens"`
}

// tell adds to the tokens that the member was told, and returns them all. A new one
// begins the count of refusals again, since k3s has yet to be offered it.
func (s *Steps) tell(tokens ...Token) (told []Token) {
	s.noteStart(func(last *start) {
		for _, t := range tokens {
			if !slices.Contains(last.told, t) {
				last.told, last.refusals = append(slices.Clip(last.told), t), 0
			}
		}
		told = last.told
	})
	return told
}

// keepTold merges the tokens that this runner was told with those on the disk.
func (s *Steps) keepTold() error {
	if s.keyring().kept == "" {
		return s.forgetTold()
	}
	saved, _ := input.ReadJSON[toldFile](s.FS, s.Layout.toldTokens()) // one that is damaged is written anew
	told := s.tell(saved.Tokens...)
	if len(told) == len(saved.Tokens) {
		return nil
	}
	content, err := json.Marshal(toldFile{told})
	if err != nil {
		return err
	}
	s.tolerate("noting the secrets", s.rememberSecrets())
	return files.Write(s.FS, s.Layout.toldTokens(), content, 0o600)
}

func (s *Steps) forgetTold() error {
	s.noteStart(func(last *start) { last.told = nil })
	if !files.Present(s.FS, s.Layout.toldTokens()) {
		return nil
	}
	return files.Remove(s.FS, s.Layout.toldTokens())
}

// resignIfLockedOut takes a member that cannot open its etcd out of a cluster whose servers run with
// a token that it was never told. They put off their restarts for the wanted one while they miss it.
func (s *Steps) resignIfLockedOut(ctx context.Context) error {
	for _, peer := range s.Memory().Peers {
		if !s.missedToken(ctx, peer) { // or else the others have quorum
			continue
		}
		members, err := s.Etcd.At(peer).Members(ctx)
		if i := slices.IndexFunc(members, func(m actions.EtcdMember) bool { return s.ownsMember(m.Name) }); i >= 0 {
			return s.Etcd.At(peer).Remove(ctx, members[i].ID)
		}
		return err
	}
	return nil
}
