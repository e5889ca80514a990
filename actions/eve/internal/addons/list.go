package addons

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
)

// addOn is an [actions.AddOn] with what ties it to EVE's script and updater. Its
// Wanted and Missing are never nil.
type addOn struct {
	actions.AddOn
	// supply applies it, unless the cluster shows that to have been done. It defaults to Apply.
	supply func(context.Context) error
	// tended says that a chore of its own supplies it after first boot.
	tended bool
	// marker, if any, is set once all add-ons that share it work.
	marker device.Marker
	// release, if any, is what a component update goes by.
	release func() component
	// footprint has no manifests for one that is not put back from any.
	footprint
}

// addOns lists the stock add-ons and then the included ones, in the order of their installation.
func (s *Steps) addOns() []addOn {
	all := []addOn{s.multus(), s.debugUser(), s.bootImage(), s.kubeVirt(), s.cdi(), s.nvidia(), s.longhorn(), s.descheduler()}
	for _, i := range s.included {
		all = append(all, i.addOn())
	}
	return all
}

func (s *Steps) wantedAddOns() []addOn {
	return slices.DeleteFunc(s.addOns(), func(a addOn) bool { return !a.Wanted(s.d.Host) })
}

func (s *Steps) addOn(name string) (addOn, error) {
	for _, a := range s.addOns() {
		if a.Name == name {
			return a, nil
		}
	}
	return addOn{}, fmt.Errorf("there is no add-on %q", name)
}

// onHost and when fit a method of [Steps], which has its host, into an [actions.AddOn].
func onHost[T any](f func(context.Context) T) func(context.Context, actions.Host) T {
	return func(ctx context.Context, _ actions.Host) T { return f(ctx) }
}

func when(wanted func() bool) func(actions.Host) bool {
	return func(actions.Host) bool { return wanted() }
}

func always(actions.Host) bool { return true }

// unless returns an [actions.AddOn.Missing] that needs no API.
func unless(done func() bool, what string) func(context.Context, actions.Host) string {
	return func(context.Context, actions.Host) string {
		if done() {
			return ""
		}
		return what
	}
}

// call calls one of an add-on's optional functions.
func (s *Steps) call(ctx context.Context, f func(context.Context, actions.Host) error) error {
	if f == nil {
		return nil
	}
	return f(ctx, s.d.Host)
}

// ApplyAddOn implements [actions.AddOnKeeper].
func (s *Steps) ApplyAddOn(ctx context.Context, name string) error {
	a, err := s.addOn(name)
	if err != nil || !a.Wanted(s.d.Host) {
		return err
	}
	return s.call(ctx, a.Apply)
}

// TendAddOn implements [actions.AddOnKeeper].
func (s *Steps) TendAddOn(ctx context.Context, name string) error {
	a, err := s.addOn(name)
	if err != nil || !a.Wanted(s.d.Host) {
		return err
	}
	return s.call(ctx, a.Tend)
}

// RemoveAddOn implements [actions.AddOnKeeper]. One that is not wanted now may have been before.
func (s *Steps) RemoveAddOn(ctx context.Context, name string) error {
	a, err := s.addOn(name)
	if err != nil {
		return err
	}
	if err := s.mark(device.ClusterMode); err != nil {
		return err
	}
	return s.call(ctx, a.Remove)
}

// RefreshAddOns implements [actions.AddOnKeeper].
func (s *Steps) RefreshAddOns(ctx context.Context) (err error) {
	for _, a := range s.wantedAddOns() {
		err = errors.Join(err, s.call(ctx, a.Refresh))
	}
	return err
}

// ImageFiles lists, as patterns, what the image must hold to install the wanted add-ons.
func (s *Steps) ImageFiles() (needed []string) {
	for _, a := range s.wantedAddOns() {
		needed = append(needed, a.Files...)
	}
	return needed
}
