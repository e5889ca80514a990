// Package drain empties a node one step at a time. It never waits for a pod, so
// that one node's drain does not hold up the others' passes.
package drain

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/events"

	"github.com/nodefsm/nodefsm/cmd/nodemaint/internal/cluster"
)

// evictTimeout cuts short the client's own retries after a Retry-After.
const evictTimeout = 3 * time.Second

// Unfinished is the error of a step after which pods remain.
type Unfinished struct {
	// Pods names them, each with what it waits for.
	Pods []string
}

func (u Unfinished) Error() string {
	const shown = 5
	text := "the drain waits for " + strings.Join(u.Pods[:min(shown, len(u.Pods))], ", ")
	if len(u.Pods) > shown {
		text += fmt.Sprintf(" and %d more", len(u.Pods)-shown)
	}
	return text
}

// Remaining lists the pods that a drain has to remove: all but mirror pods and
// those of DaemonSets.
func Remaining(ctx context.Context, client kubernetes.Interface, node string) ([]corev1.Pod, error) {
	pods, err := cluster.PodsOn(ctx, client, node)
	return slices.DeleteFunc(pods, func(pod corev1.Pod) bool {
		_, mirror := pod.Annotations[corev1.MirrorPodAnnotationKey]
		return mirror || slices.ContainsFunc(pod.OwnerReferences, func(o metav1.OwnerReference) bool { return o.Kind == "DaemonSet" })
	}), err
}

// Drainer drains nodes that are cordoned already.
type Drainer struct {
	Client kubernetes.Interface
	Events events.EventRecorder
}

// Step asks each remaining pod to leave. It returns nil if there is none, and
// else [Unfinished] or what went wrong. With force, it deletes a pod that is still
// there one grace period after it should have gone.
func (d Drainer) Step(ctx context.Context, node string, force bool) error {
	pods, err := Remaining(ctx, d.Client, node)
	if err != nil || len(pods) == 0 {
		return err
	}
	var unfinished Unfinished
	var failures []error
	for _, pod := range pods {
		name, status := pod.Namespace+"/"+pod.Name, "terminating"
		switch err := d.remove(ctx, &pod, force); {
		case apierrors.IsTooManyRequests(err) || errors.Is(err, context.DeadlineExceeded):
			status = "eviction refused for now"
		case err != nil && !apierrors.IsNotFound(err) && !apierrors.IsConflict(err):
			failures = append(failures, fmt.Errorf("remove pod %s: %w", name, err))
		}
		unfinished.Pods = append(unfinished.Pods, fmt.Sprintf("%s (%s)", name, status))
	}
	if len(failures) > 0 {
		return errors.Join(failures...)
	}
	return unfinished
}

func (d Drainer) remove(ctx context.Context, pod *corev1.Pod, force bool) (err error) {
	ctx, cancel := context.WithTimeout(ctx, evictTimeout)
	defer cancel()
	// A StatefulSet gives the same name to a successor on another node.
	options := metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(pod.UID))}
	pods := d.Client.CoreV1().Pods(pod.Namespace)
	var reason, note string
	switch {
	case pod.DeletionTimestamp == nil:
		reason, note = "Evicting", "Evicting the pod to drain node %s"
		err = pods.EvictV1(ctx, &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name}, DeleteOptions: &options})
	case force && overdue(pod):
		reason, note = "ForceDeleting", "Deleting the pod, which has outstayed its grace period, to drain node %s"
		options.GracePeriodSeconds = new(int64(0))
		err = pods.Delete(ctx, pod.Name, options)
	default:
		return nil
	}
	if err == nil {
		d.Events.Eventf(pod, nil, corev1.EventTypeNormal, reason, "Drain", note, pod.Spec.NodeName)
	}
	return err
}

// overdue is false for a pod with no grace left: only a finalizer keeps that one.
func overdue(pod *corev1.Pod) bool {
	grace := pod.DeletionGracePeriodSeconds
	return grace != nil && *grace > 0 && time.Since(pod.DeletionTimestamp.Time) > time.Duration(*grace)*time.Second
}
