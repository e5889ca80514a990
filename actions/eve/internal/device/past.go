package device

import (
	"errors"

	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/k3s"
)

// HoldsData implements [k3s.Past].
func (d *Device) HoldsData() (bool, error) {
	for _, marker := range []Marker{MultusDone, Initialized, AddOnsMissing} {
		if set, err := files.Exists(d.FS, string(marker)); set || err != nil {
			return set, err
		}
	}
	return false, nil
}

// EnteredCluster implements [k3s.Past]. An etcd on a node that was never installed is no operator's.
func (d *Device) EnteredCluster() (bool, error) {
	var errs []error
	has := func(m Marker) bool {
		found, err := files.Exists(d.FS, string(m))
		errs = append(errs, err)
		return found
	}
	entered := has(ClusterMode) || has(Member) || has(Transition) || has(JoinFile) && !has(LabelsDone) || !has(Initialized) && !has(AddOnsMissing)
	return entered, errors.Join(errs...)
}

// Converted implements [k3s.Past].
func (d *Device) Converted() bool { return d.Has(ClusterMode) }

// Datastore returns what k3s has on disk.
func (d *Device) Datastore() (k3s.Datastore, error) { return k3s.ReadDatastore(d.FS, d, d) }
