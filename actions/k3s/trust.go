package k3s

import (
	"context"
	"errors"
	"net/netip"

	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/internal/k3sapi"
)

// ownAuthority returns the server CA in PEM, or nothing.
func (s *Steps) ownAuthority() []byte {
	ca, _ := files.Read(s.FS, serverCA+".crt", 1<<20) // without it, no server counts as known
	return ca
}

// ownCluster returns a server that has the same CA as this node.
func (s *Steps) ownCluster(address netip.Addr, token Token) k3sapi.Server {
	return k3sapi.Server{Host: s.Host, Address: address, Authority: s.ownAuthority(), Password: string(token.Password())}
}

// meet returns a server that the token may be sent to.
func (s *Steps) meet(ctx context.Context, address netip.Addr, token Token) (k3sapi.Server, error) {
	return k3sapi.Server{Host: s.Host, Address: address}.Meet(ctx, string(token), s.ownAuthority())
}

// publishProof has the running k3s show that it holds the token which it accepts.
func (s *Steps) publishProof() error {
	return files.Update(s.FS, ServerDir+k3sapi.ProofPath, k3sapi.Proof(s.FS, s.ownAuthority(), string(s.configuredToken())), 0o644)
}

// AskServer returns nil if a server has quorum, takes the token, and has a member's own CA.
func (s *Steps) AskServer(ctx context.Context, address netip.Addr) error {
	_, _, err := s.nodesAt(ctx, address)
	return err
}

// DeleteNodeAt deletes this node's Node through another server. It reports whether that is gone.
func (s *Steps) DeleteNodeAt(ctx context.Context, address netip.Addr) (gone bool, err error) {
	admin, nodes, err := s.nodesAt(ctx, address)
	for _, node := range nodes {
		if node.Metadata.Name == s.Owner.NodeName() {
			return false, admin.Delete(ctx, node)
		}
	}
	return err == nil, err
}

func (s *Steps) nodesAt(ctx context.Context, address netip.Addr) (admin k3sapi.Admin, nodes []k3sapi.Node, err error) {
	if admin, err = s.adminAt(ctx, address); err == nil {
		nodes, err = admin.Nodes(ctx)
	}
	return admin, nodes, s.explainRefusal(err)
}

func (s *Steps) adminAt(ctx context.Context, address netip.Addr) (k3sapi.Admin, error) {
	join, err := s.join()
	if err != nil {
		return k3sapi.Admin{}, err
	}
	server, err := s.meet(ctx, address, join.Token)
	if own := s.ownAuthority(); err == nil && s.isMember() && isPEM(own) && string(own) != string(server.Authority) {
		err = errors.New("it serves another cluster")
	}
	if err != nil {
		return k3sapi.Admin{}, err
	}
	return server.Admin(ctx)
}

// explainRefusal gives an error of [k3sapi.Server.Meet] its remedy.
func (s *Steps) explainRefusal(err error) error {
	switch {
	case refusesToken(err):
		return obstacle{s.Terms.fill(tokenRefused).Errorf("%s: %w", wrongToken, err)}
	case errors.Is(err, k3sapi.ErrUnproven):
		return obstacle{s.Terms.fill(serverUnproven).Errorf("%w", err)}
	}
	return err
}

func refusesToken(err error) bool {
	return errors.Is(err, k3sapi.ErrWrongToken) || errors.Is(err, k3sapi.ErrWrongAuthority)
}
