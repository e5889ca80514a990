package k3s

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/kube"
)

const (
	// A holder renews the Lease every renewEvery. The others take it once they have seen it
	// unchanged for leaseLasts, on their own monotonic clocks.
	renewEvery, leaseLasts = 30 * time.Second, 2 * time.Minute

	roundKey  = "nodefsm.github.io/round"
	microTime = "2006-01-02T15:04:05.000000Z07:00"
)

// TurnLease is the one that a member holds during its turn.
func TurnLease() actions.Ref {
	return actions.Ref{Kind: "coordination.k8s.io/v1/Lease", Namespace: "kube-system", Name: "nodefsm-turn"}
}

// lease is [TurnLease] as it was read. The zero value is one that does not exist.
type lease struct {
	version, holder string
	minutes
}

// minutes is what the members tell each other, in the annotation roundKey.
type minutes struct {
	// Work is the holder's.
	Work actions.PlannedWork `json:"work,omitzero"`
	// Begun has the latest change of each kind that a turn was taken for.
	Begun []actions.PlannedWork `json:"begun,omitempty"`
	// RolledBack has each member's latest of each kind, until that change works on some member.
	RolledBack []rollBack `json:"rolledBack,omitempty"`
}

type rollBack struct {
	actions.PlannedWork
	By string `json:"by"`
	// Excused says that the change may not have been at fault.
	Excused bool `json:"excused,omitempty"`
}

func (s *Steps) readLease(ctx context.Context) (lease, error) {
	served, err := kube.Get[struct {
		Metadata struct {
			ResourceVersion string
			Annotations     map[string]string
		}
		Spec struct{ HolderIdentity string }
	}](ctx, s.Kubernetes, TurnLease())
	l := lease{version: served.Metadata.ResourceVersion, holder: served.Spec.HolderIdentity}
	if json.Unmarshal([]byte(served.Metadata.Annotations[roundKey]), &l.minutes) != nil {
		l.minutes = minutes{} // the next write replaces what someone has spoilt
	}
	return l, kube.IgnoreNotFound(err)
}

// createLease makes one that nobody holds, and changes nothing in one that exists.
func (s *Steps) createLease(ctx context.Context) error {
	ref := TurnLease()
	object, err := json.Marshal(map[string]any{
		"apiVersion": ref.Kind.APIVersion(), "kind": ref.Kind.Name(), "metadata": map[string]string{"namespace": ref.Namespace, "name": ref.Name},
	})
	return errors.Join(err, s.Kubernetes.Apply(ctx, ref, object))
}

// writeLease fails if anyone has written it since it was read.
func (s *Steps) writeLease(ctx context.Context, l lease) error {
	note, err := json.Marshal(l.minutes)
	if err != nil {
		return err
	}
	return kube.Set(ctx, s.Kubernetes, TurnLease(), map[string]any{
		"metadata": map[string]any{"resourceVersion": l.version, "annotations": map[string]string{roundKey: string(note)}},
		"spec": map[string]any{
			"holderIdentity": l.holder, "leaseDurationSeconds": int(leaseLasts.Seconds()), "renewTime": s.Clock.Now().UTC().Format(microTime),
		},
	})
}

// takenBy returns the lease as a member holds it for some work.
func (l lease) takenBy(member string, w actions.PlannedWork) lease {
	if l.holder, l.Work = member, w; w.Tried() {
		l.Begun = append(slices.DeleteFunc(slices.Clone(l.Begun), func(begun actions.PlannedWork) bool { return begun.Kind == w.Kind }), w)
	}
	return l
}

// halts returns the roll-backs that keep a member from trying a change. Whether it tries again
// what it has rolled back itself is for its own [actions.Trial] to say, unless it had an
// excuse and another member had none.
func (m minutes) halts(member string) []rollBack {
	return slices.DeleteFunc(slices.Clone(m.RolledBack), func(r rollBack) bool {
		return slices.ContainsFunc(m.RolledBack, func(own rollBack) bool {
			return own.By == member && own.PlannedWork == r.PlannedWork && (r.Excused || !own.Excused)
		})
	})
}

// verdict returns the roll-backs, with what has become of this member's turn so far.
func (s *Steps) verdict(before []rollBack) []rollBack {
	m, self := s.Memory(), s.Owner.NodeName()
	w, trial, inUse := m.Turn.PlannedWork, m.K3s, string(s.installed().version)
	if w.Kind == actions.OverrideWork {
		trial, inUse = m.Override, s.goodOverride()
	}
	own := rollBack{w, self, trial.Excuse != ""}
	switch after := slices.Clone(before); {
	case !w.Tried(), trial.Rejected == w.Change && slices.Contains(before, own):
	case trial.Rejected == w.Change:
		return append(slices.DeleteFunc(after, func(r rollBack) bool { return r.By == self && r.Kind == w.Kind }), own)
	case m.Turn.Over && inUse == w.Change:
		return slices.DeleteFunc(after, func(r rollBack) bool { return r.PlannedWork == w })
	}
	return before
}
