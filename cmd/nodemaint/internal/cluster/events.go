package cluster

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/events"
)

// NewEventSink returns a sink that writes through events.k8s.io, or through the core
// group where that is forbidden. Both hold the same Events, and each version of the
// chart of sapcc/maintenance-controller grants only one.
func NewEventSink(client kubernetes.Interface) events.EventSink {
	return eventSink{&events.EventSinkImpl{Interface: client.EventsV1()}, client}
}

type eventSink struct {
	events.EventSink
	client kubernetes.Interface
}

func (s eventSink) Create(ctx context.Context, e *eventsv1.Event) (*eventsv1.Event, error) {
	if created, err := s.EventSink.Create(ctx, e); !apierrors.IsForbidden(err) {
		return created, err
	}
	_, err := s.client.CoreV1().Events(e.Namespace).Create(ctx, &corev1.Event{
		ObjectMeta: e.ObjectMeta, InvolvedObject: e.Regarding, Related: e.Related,
		Type: e.Type, Reason: e.Reason, Action: e.Action, Message: e.Note, EventTime: e.EventTime,
		ReportingController: e.ReportingController, ReportingInstance: e.ReportingInstance,
	}, metav1.CreateOptions{})
	return e, err
}

// Patch counts a repetition, which has the same form in both groups.
func (s eventSink) Patch(ctx context.Context, e *eventsv1.Event, patch []byte) (*eventsv1.Event, error) {
	if patched, err := s.EventSink.Patch(ctx, e, patch); !apierrors.IsForbidden(err) {
		return patched, err
	}
	_, err := s.client.CoreV1().Events(e.Namespace).Patch(ctx, e.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{})
	return e, err
}
