package k3s

import (
	"bytes"
	"context"
	"net/netip"
	"slices"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/internal/k3sapi"
)

// A search is slow and narrow, since the cluster may share its network.
const (
	searchStride = 4 // addresses at a time
	searchLimit  = 2 * time.Second
	searchBits   = 8 // of the largest prefix's host part
)

// search is how far a member has come in looking for peers that moved while it could not hear of it.
type search struct {
	last  netip.Addr
	found []netip.Addr
}

// searchPrefix asks the next few addresses of the cluster's prefix for their CA, which takes no
// secret. Those that claim this node's are canvassed from then on, and have to prove it.
func (s *Steps) searchPrefix(ctx context.Context, own netip.Prefix) {
	prefix, authority := own.Masked(), s.ownAuthority()
	if hostBits := own.Addr().BitLen() - own.Bits(); hostBits < 2 || hostBits > searchBits || len(authority) == 0 {
		return
	}
	at := s.searched()
	for range searchStride {
		// The first and the last address of a prefix are no host's.
		if at.last = at.last.Next(); !prefix.Contains(at.last) || !prefix.Contains(at.last.Next()) {
			at.last = prefix.Addr().Next()
		}
		if at.last != own.Addr() && !slices.Contains(at.found, at.last) && s.claims(ctx, at.last, authority) {
			at.found = append(slices.Clip(at.found), at.last)
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.contact.search = at
}

func (s *Steps) claims(ctx context.Context, address netip.Addr, authority []byte) bool {
	ctx, cancel := actions.WithTimeout(ctx, s.Clock, searchLimit)
	defer cancel()
	claimed, err := k3sapi.Authority(ctx, s.Host, address)
	return err == nil && bytes.Equal(claimed, authority)
}

func (s *Steps) searched() search {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.contact.search
}
