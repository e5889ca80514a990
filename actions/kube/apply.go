package kube

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/nodefsm/nodefsm/actions"
)

// The waits of [Manifest.Apply] poll, since a new kind can be written to some
// seconds before it can be watched. Most are short, so they look often at first.
const (
	quickLimit, quickRecheck = 2 * time.Second, 25 * time.Millisecond
	applyLimit, applyRecheck = 2 * time.Minute, 500 * time.Millisecond
)

// touchStamp is the annotation that is changed only to make an update of a definition.
const touchStamp = "nodefsm.github.io/touched"

// Apply applies the objects in order, and returns once the definitions among
// them are established. It waits for a kind that is not served yet, and for a
// namespace or definition that is still being deleted, since what it put there
// would be deleted too.
func (m Manifest) Apply(ctx context.Context, host actions.Host) error {
	for _, item := range m {
		if err := poll(ctx, host, func() (string, error) { return item.tryApply(ctx, host) }); err != nil {
			return err
		}
	}
	for _, ref := range m.Refs(CRD) {
		err := poll(ctx, host, func() (string, error) {
			crd, err := Get[container](ctx, host.Kubernetes, ref)
			if err != nil || !crd.establishing() {
				return "", err
			}
			return ref.String() + " to be established", nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// poll repeats try until it fails or has nothing to wait for.
func poll(ctx context.Context, host actions.Host, try func() (missing string, err error)) error {
	var failure error
	check := func() (missing string) {
		missing, failure = try()
		return missing
	}
	err := await(ctx, host, quickLimit, quickRecheck, check)
	if errors.Is(err, ErrOverdue) {
		err = await(ctx, host, applyLimit, applyRecheck, check)
	}
	return cmp.Or(err, failure)
}

// container is a namespace or a definition, which other objects depend on.
type container struct {
	Object
	Status struct{ Conditions Conditions }
}

// establishing reports whether a definition is not served yet, but is going to be.
func (c container) establishing() bool {
	return !c.Status.Conditions.Hold("Established") && c.Status.Conditions.Status("NamesAccepted") != "False"
}

// tryApply applies the object, or says what it has to wait for.
func (i Item) tryApply(ctx context.Context, host actions.Host) (missing string, err error) {
	api := host.Kubernetes
	if i.Kind == Namespace || i.Kind == CRD {
		switch old, err := Get[container](ctx, api, i.Ref); {
		case errors.Is(err, actions.ErrNotFound):
		case err != nil:
			return "", err
		case old.Deleting():
			return i.String() + " to finish terminating", nil
		case i.Kind == CRD && old.establishing():
			// An API server establishes a definition only on seeing it updated. If it
			// was stopped just before that, the next one waits 5 minutes for a resync.
			now := host.Clock.Now().UTC().Format(time.RFC3339Nano)
			if err := Set(ctx, api, i.Ref, now, "metadata", "annotations", touchStamp); err != nil {
				return "", err
			}
		}
	}
	if err = api.Apply(ctx, i.Ref, i.JSON); errors.Is(err, actions.ErrNotFound) {
		return "the API to serve the kind and namespace of " + i.String(), nil
	}
	return "", err
}
