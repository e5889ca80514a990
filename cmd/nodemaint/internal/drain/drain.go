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

const requestTimeout = 3 * time.Second

// Pod is a pod that a drain waits for.
type Pod struct {
	// Name and Budget begin with the namespace. Budget is the one that refuses its eviction.
	Name   string `json:"pod"`
	Budget string `json:"budget,omitempty"`
	Status string `json:"status"`
}

// Unfinished is the error of a step after which pods remain.
type Unfinished struct{ Pods []Pod }

func (u Unfinished) Error() string {
	const shown = 5
	var pods []string
	for _, pod := range u.Pods[:min(shown, len(u.Pods))] {
		pods = append(pods, fmt.Sprintf("%s (%s)", pod.Name, pod.Status))
	}
	text := "the drain waits for " + strings.Join(pods, ", ")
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

// Drain is the drain of one node, which is cordoned already. Between its steps it
// remembers what was refused.
type Drain struct {
	Client kubernetes.Interface
	Events events.EventRecorder
	Node   string

	refusals refusals
}

// Step asks the remaining pods to leave, except those refused a moment ago, and
// returns them. Its error is nil if there are none, and else [Unfinished] or what
// went wrong. With force, it deletes a pod that is still there one grace period
// after it should have gone.
func (d *Drain) Step(ctx context.Context, force bool) ([]Pod, error) {
	pods, err := Remaining(ctx, d.Client, d.Node)
	if err != nil || len(pods) == 0 {
		return nil, err
	}
	for _, pod := range d.refusals.inTurn(pods) {
		if d.refusals.due(pod) {
			d.refusals.note(pod, d.remove(ctx, pod, force))
		}
	}
	var left []Pod
	var failures []error
	for _, pod := range pods {
		entry := Pod{Name: pod.Namespace + "/" + pod.Name, Status: "terminating"}
		switch refusal := d.refusals.of(&pod); {
		case refusal.budget != "":
			entry.Budget, entry.Status = refusal.budget, "refused by the disruption budget "+refusal.budget
		case apierrors.IsTooManyRequests(refusal.err) || errors.Is(refusal.err, context.DeadlineExceeded):
			entry.Status = "eviction refused for now"
		case refusal.err != nil:
			entry.Status = refusal.err.Error()
			failures = append(failures, fmt.Errorf("remove pod %s: %w", entry.Name, refusal.err))
		}
		left = append(left, entry)
	}
	if len(failures) > 0 {
		return left, errors.Join(failures...)
	}
	return left, Unfinished{left}
}

func (d *Drain) remove(ctx context.Context, pod *corev1.Pod, force bool) (err error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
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
	} else if apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
		return nil
	}
	return err
}

// overdue is false for a pod with no grace left: only a finalizer keeps that one.
func overdue(pod *corev1.Pod) bool {
	grace := pod.DeletionGracePeriodSeconds
	return grace != nil && *grace > 0 && time.Since(pod.DeletionTimestamp.Time) > time.Duration(*grace)*time.Second
}
