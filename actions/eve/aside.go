package eve

import (
	"errors"

	"github.com/nodefsm/nodefsm/actions/k3s"
)

// CheckVault fails while the vault cannot be read, when it would seem to be empty.
func (s Support) CheckVault() error {
	if !s.d.Mounted() {
		return errors.New("the vault is not open yet")
	}
	return nil
}

// Shared returns the steps that are not EVE's own, which know what is set aside.
func (s Support) Shared() *k3s.Steps { return s.server.K3s }
