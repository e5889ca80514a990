package device

import (
	"context"
	"net/netip"

	"github.com/nodefsm/nodefsm/actions/internal/k3sapi"
)

// AuthorityOf returns the server CA, in PEM, that a peer's k3s says that it has.
func (d *Device) AuthorityOf(ctx context.Context, peer netip.Addr) ([]byte, error) {
	return k3sapi.Authority(ctx, d.Host, peer)
}
