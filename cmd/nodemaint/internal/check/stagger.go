package check

import (
	"context"
	"fmt"
	"time"

	"github.com/nodefsm/nodefsm/cmd/internal/maintconfig"
	"github.com/nodefsm/nodefsm/cmd/nodemaint/internal/cluster"
)

// claim names the transition out of the subject's present stay. If the lease is
// taken and the node's patch then fails, the next pass knows the lease as its own.
func (s Subject) claim() string {
	return fmt.Sprintf("%s, leaving %s of %s", s.Profile, s.stay().Current, s.stay().Transition.UTC().Format(time.RFC3339Nano))
}

// slot is the lease that a subject may have, if there is one.
type slot struct {
	ref        maintconfig.Lease
	lease      cluster.Lease
	free, held bool
	// reopens is when the first lease expires.
	reopens time.Time
}

func (e *Evaluator) findSlot(ctx context.Context, c maintconfig.Stagger, s Subject) (found slot, err error) {
	for i := range c.Parallel {
		ref := maintconfig.Lease{Namespace: c.Lease.Namespace, Name: fmt.Sprintf("%s-%d", c.Lease.Name, i)}
		lease, err := e.leases.get(ref, func() (cluster.Lease, error) { return cluster.GetLease(ctx, e.client, ref) })
		if err != nil {
			return slot{}, err
		}
		switch holder, claim := lease.Holder(s.Now); {
		case holder == s.Node.Name && claim == s.claim():
			return slot{ref: ref, held: true}, nil
		case found.free:
		case s.Now.After(lease.Expiry()):
			found = slot{ref: ref, lease: lease, free: true}
		case found.reopens.IsZero() || lease.Expiry().Before(found.reopens):
			found.reopens = lease.Expiry()
		}
	}
	return found, nil
}

func (e *Evaluator) stagger(ctx context.Context, c maintconfig.Stagger, s Subject) (Result, error) {
	if c.Parallel < 1 {
		return result(false, "parallel is %d", c.Parallel), nil
	}
	found, err := e.findSlot(ctx, c, s)
	if found.free || found.held {
		return result(true, "Lease %s is available", found.ref), nil
	}
	return result(false, "taken until %s", found.reopens.UTC().Format(time.RFC3339)), err
}

// Claim takes the lease on which a check has passed. It fails if someone else was quicker.
func (e *Evaluator) Claim(ctx context.Context, c maintconfig.Stagger, s Subject) error {
	found, err := e.findSlot(ctx, c, s)
	switch {
	case err != nil || found.held:
		return err
	case !found.free:
		return fmt.Errorf("the leases %s-* have just been taken", c.Lease)
	}
	delete(e.leases, found.ref)
	return found.lease.Take(ctx, s.Node.Name, s.claim(), s.Now, c.Duration)
}
