package cluster

import (
	"context"
	"fmt"
	"math"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/nodefsm/nodefsm/cmd/internal/maintconfig"
)

// claimAnnotation on a Lease says what its holder took it for.
const claimAnnotation = "nodefsm.github.io/claim"

// Lease is a Lease as it was read. One that does not exist yet has expired.
type Lease struct {
	client kubernetes.Interface
	object *coordinationv1.Lease
	exists bool
}

// GetLease reads a lease.
func GetLease(ctx context.Context, client kubernetes.Interface, ref maintconfig.Lease) (Lease, error) {
	object, err := client.CoordinationV1().Leases(ref.Namespace).Get(ctx, ref.Name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return Lease{client, &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: ref.Namespace, Name: ref.Name}}, false}, nil
	case err != nil:
		return Lease{}, fmt.Errorf("read Lease %s: %w", ref, err)
	}
	return Lease{client, object, true}, nil
}

// Expiry returns when the lease ends.
func (l Lease) Expiry() time.Time {
	spec := l.object.Spec
	if spec.RenewTime == nil || spec.LeaseDurationSeconds == nil {
		return time.Time{}
	}
	return spec.RenewTime.Add(time.Duration(*spec.LeaseDurationSeconds) * time.Second)
}

// Holder returns who has the lease and what for, or nothing once it has expired.
func (l Lease) Holder(now time.Time) (holder, claim string) {
	if l.object.Spec.HolderIdentity == nil || now.After(l.Expiry()) {
		return "", ""
	}
	return *l.object.Spec.HolderIdentity, l.object.Annotations[claimAnnotation]
}

// Take writes the lease. It fails if the lease has changed since it was read.
func (l Lease) Take(ctx context.Context, holder, claim string, now time.Time, d time.Duration) (err error) {
	object := l.object.DeepCopy()
	metav1.SetMetaDataAnnotation(&object.ObjectMeta, claimAnnotation, claim)
	object.Spec.HolderIdentity = &holder
	object.Spec.AcquireTime, object.Spec.RenewTime = &metav1.MicroTime{Time: now}, &metav1.MicroTime{Time: now}
	object.Spec.LeaseDurationSeconds = new(int32(min(max(1, math.Ceil(d.Seconds())), math.MaxInt32)))
	if leases := l.client.CoordinationV1().Leases(object.Namespace); l.exists {
		_, err = leases.Update(ctx, object, metav1.UpdateOptions{})
	} else {
		_, err = leases.Create(ctx, object, metav1.CreateOptions{})
	}
	if err != nil {
		return fmt.Errorf("take Lease %s/%s: %w", object.Namespace, object.Name, err)
	}
	return nil
}
