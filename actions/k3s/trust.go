package k3s

import (
	"context"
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
	return k3sapi.Meet(ctx, s.Host, address, string(token), s.ownAuthority())
}

// publishProof has the running k3s show that it holds the token which it accepts.
func (s *Steps) publishProof() error {
	return files.Update(s.FS, ServerDir+k3sapi.ProofPath, k3sapi.Proof(s.FS, s.ownAuthority(), string(configuredToken(s.FS))), 0o644)
}
