package addons

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"path"
	"slices"
	"sync/atomic"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/kube"
)

// An included add-on has a note in triedDir from when its state begins, and one in
// appliedDir from when its objects are durable. Each holds an [attempt].
const (
	triedDir   = device.OwnDir + "/addons/tried"
	appliedDir = device.OwnDir + "/addons/applied"
)

// included is an embedder's add-on. EVE's script has no marker for it, so it gets notes of ours.
type included struct {
	actions.AddOn
	s *Steps
	// lost says that its chore has last found it missing.
	lost atomic.Bool
	// triedIn stands in for a note that cannot be written.
	triedIn atomic.Pointer[attempt]
}

// attempt says in which [Steps.scope] an add-on was applied, and at which revision.
type attempt struct {
	scope    string
	revision int
}

func (a attempt) String() string { return fmt.Sprint(a.scope, " ", a.revision) }

func (s *Steps) noted(note device.Marker) (a attempt) {
	_, _ = fmt.Sscan(s.d.Text(string(note)), &a.scope, &a.revision) // what cannot be read counts as none
	return a
}

// IncludeAddOn implements [actions.AddOnKeeper].
func (s *Steps) IncludeAddOn(a actions.AddOn) {
	a.Loss = cmp.Or(a.Loss, "The add-on "+a.Name+" does not work.")
	s.included = append(s.included, &included{AddOn: a, s: s})
}

func noteOf(dir, name string) device.Marker { return device.Marker(dir + "/" + url.PathEscape(name)) }

func wanted(d *device.Device, a actions.AddOn) bool {
	return !d.InBaseMode() && (a.Wanted == nil || a.Wanted(d.Host))
}

// InUse reports whether an included add-on is wanted, and has been applied.
func InUse(d *device.Device, a actions.AddOn) bool {
	return d.Has(noteOf(appliedDir, a.Name)) && wanted(d, a)
}

// scope tells a cluster's API from the standalone one, whose objects a joiner leaves behind.
func (s *Steps) scope() string {
	if s.d.Memory().Stage.Clustered() {
		return "cluster"
	}
	return "standalone"
}

// Tried gives [actions.Observation.TriedAddOns]. It needs no add-on to be included.
func (s *Steps) Tried() map[string]int {
	revisions := map[string]int{}
	notes, _ := files.List(s.d.FS, triedDir) // an unreadable /var/lib is reported as such
	for _, note := range notes {
		name, err := url.PathUnescape(path.Base(note))
		if tried := s.noted(device.Marker(note)); err == nil && tried.scope == s.scope() {
			revisions[name] = tried.revision
		}
	}
	for _, i := range s.included {
		if tried := i.triedIn.Load(); tried != nil && tried.scope == s.scope() {
			revisions[i.Name] = tried.revision
		}
	}
	return revisions
}

func (i *included) addOn() addOn {
	a := addOn{AddOn: i.AddOn, supply: i.supply, tended: true}
	a.Wanted = when(func() bool { return wanted(i.s.d, i.AddOn) })
	a.Apply, a.Missing, a.Tend, a.Remove = onHost(i.apply), onHost(i.missing), onHost(i.keep), onHost(i.remove)
	if i.Refresh != nil {
		a.Refresh = onHost(i.refresh)
	}
	return a
}

func (i *included) applied() bool {
	last := i.s.noted(noteOf(appliedDir, i.Name))
	return last.scope == i.s.scope() && last.revision >= i.Revision
}

// apply lowers the notes of a later revision too, since it overwrites that one's objects.
func (i *included) apply(ctx context.Context) error {
	d, this := i.s.d, attempt{i.s.scope(), i.Revision}
	defer d.Changes.Notify() // its fact and its daemon go by the notes
	if err := d.Note(noteOf(triedDir, i.Name), this.String()); err != nil {
		i.triedIn.Store(&this)
		return err
	}
	if err := i.s.call(ctx, i.Apply); err != nil || i.s.noted(noteOf(appliedDir, i.Name)) == this {
		return err
	}
	if err := errors.Join(d.Sync(), d.FS.SyncAll(device.Vault), d.FS.SyncAll("/persist")); err != nil {
		return err
	}
	return d.Note(noteOf(appliedDir, i.Name), this.String())
}

func (i *included) supply(ctx context.Context) error {
	if i.applied() {
		return nil
	}
	return i.apply(ctx)
}

func (i *included) refresh(ctx context.Context) error {
	if !i.applied() {
		return nil
	}
	return i.Refresh(ctx, i.s.d.Host)
}

func (i *included) missing(ctx context.Context) (what string) {
	if !i.applied() {
		return i.Name + " to be applied"
	}
	if i.Missing != nil {
		what = i.Missing(ctx, i.s.d.Host)
	}
	if what == "" && i.lost.Swap(false) {
		i.s.changed.Notify()
	}
	return what
}

// keep applies the add-on again, and fails with the reason for as long as it is missing.
func (i *included) keep(ctx context.Context) error {
	if what := i.missing(ctx); what != "" && ctx.Err() == nil {
		news := !i.lost.Swap(true)
		i.s.changed.Notify()
		if err := i.apply(ctx); err != nil {
			return err
		}
		if news {
			actions.Announce(ctx, actions.AddOnPutBack, "the add-on %s is applied again; it waited for %s", i.Name, what)
		}
		if what := i.missing(ctx); what != "" {
			return errors.New("waiting for " + what)
		}
	}
	return i.s.call(ctx, i.Tend)
}

func (i *included) remove(ctx context.Context) error {
	i.triedIn.Store(nil)
	if err := i.s.d.Unmark(noteOf(appliedDir, i.Name), noteOf(triedDir, i.Name)); err != nil {
		return err
	}
	return i.s.call(ctx, i.Remove)
}

// AddAddOn implements [actions.AddOnKeeper].
func (s *Steps) AddAddOn(ctx context.Context, name string) error {
	at := slices.IndexFunc(s.included, func(i *included) bool { return i.Name == name })
	if at < 0 {
		return fmt.Errorf("there is no included add-on %q", name)
	}
	i := s.included[at]
	if err := i.apply(ctx); err != nil {
		return err
	}
	downloads := s.pulls()
	return kube.Await(ctx, s.d.Host, actions.Forever, func() string {
		what := i.missing(ctx)
		if what == "" {
			return ""
		}
		if downloads.advanced() {
			actions.Progressed(ctx)
		}
		return what + downloads.shown
	}, i.Watches...)
}
