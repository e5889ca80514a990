package eve

import (
	"errors"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/k3s"
)

// CheckVault fails while the vault cannot be read, when it would seem to be empty.
func (s Support) CheckVault() error {
	if !s.d.Mounted() {
		return errors.New("the vault is not open yet")
	}
	return nil
}

// SetAside lists the entries, oldest first.
func (s Support) SetAside() ([]actions.ListedAside, error) { return s.d.Aside().Listed() }

// ObserveRestore returns what a runner would see if it were asked for an entry.
// The error is [actions.ErrNotFound] if there is none of that name.
func (s Support) ObserveRestore(name string) (seen actions.Observation, err error) {
	seen = observeOnce(s.d)
	seen.Restore, err = s.server.K3s.RestoreWish(name)
	return seen, err
}

// AskRestore asks the runner to bring an entry back. The request lapses unless
// the runner takes it up within [actions.RestorePatience].
func (s Support) AskRestore(name string) error {
	return files.Write(s.d.FS, k3s.RestoreRequest, []byte(name), 0o600)
}

// WithdrawRestore takes back a request that the runner has not taken up.
func (s Support) WithdrawRestore() error { return files.Remove(s.d.FS, k3s.RestoreRequest) }
