package controller

import (
	"context"
	"errors"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	appsv1 "k8s.io/client-go/kubernetes/typed/apps/v1"

	"github.com/nodefsm/nodefsm/cmd/nodemaint/internal/cluster"
)

type metrics struct {
	registry                     *prometheus.Registry
	transitionFailures           *prometheus.CounterVec
	shuffles, shufflesPerReplica *prometheus.CounterVec
	notificationFailures         *prometheus.CounterVec
	configValid                  prometheus.Gauge
}

func newMetrics() *metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	factory := promauto.With(registry)
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return factory.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	return &metrics{
		registry: registry,
		transitionFailures: counter("maintenance_controller_transition_failure_count",
			"Passes in which a check or trigger failed.", "profile"),
		shuffles: counter("maintenance_controller_pod_shuffle_count",
			"Pods that were on a node when it entered maintenance.", "owner", "profile"),
		shufflesPerReplica: counter("maintenance_controller_pod_shuffles_per_replica",
			"Pods that were on a node when it entered maintenance, each divided by its owner's replicas.", "owner", "profile"),
		notificationFailures: counter("nodemaint_notification_failures_total",
			"Failed attempts to render or send a message.", "notifier"),
		configValid: factory.NewGauge(prometheus.GaugeOpts{
			Name: "nodemaint_config_valid", Help: "1 if the config file is valid. No node moves while it is 0.",
		}),
	}
}

func (m *metrics) notificationFailed(notifier string) {
	m.notificationFailures.WithLabelValues(notifier).Inc()
}

func (m *metrics) countShuffles(ctx context.Context, client kubernetes.Interface, node, profile string) error {
	pods, failures := cluster.PodsOn(ctx, client, node)
	for _, pod := range pods {
		for _, owner := range pod.OwnerReferences {
			name, replicas, err := workload(ctx, client.AppsV1(), pod.Namespace, owner)
			if failures = errors.Join(failures, err); err != nil || name == "" {
				continue
			}
			share := 1.0
			if replicas != nil && *replicas > 0 {
				share /= float64(*replicas)
			}
			m.shuffles.WithLabelValues(name, profile).Inc()
			m.shufflesPerReplica.WithLabelValues(name, profile).Add(share)
		}
	}
	return failures
}

// workload returns the label and size of a pod's owner, or no name for a kind that
// is not counted. The typed clients return an empty object beside an error.
func workload(ctx context.Context, apps appsv1.AppsV1Interface, namespace string, owner metav1.OwnerReference) (name string, replicas *int32, err error) {
	if owner.APIVersion != "apps/v1" {
		return "", nil, nil
	}
	switch owner.Kind {
	case "DaemonSet":
		set, err := apps.DaemonSets(namespace).Get(ctx, owner.Name, metav1.GetOptions{})
		return "daemon_set_" + owner.Name, &set.Status.NumberReady, err
	case "StatefulSet":
		set, err := apps.StatefulSets(namespace).Get(ctx, owner.Name, metav1.GetOptions{})
		return "stateful_set_" + owner.Name, set.Spec.Replicas, err
	case "Deployment":
		deployment, err := apps.Deployments(namespace).Get(ctx, owner.Name, metav1.GetOptions{})
		return "deployment_" + owner.Name, deployment.Spec.Replicas, err
	case "ReplicaSet":
		set, err := apps.ReplicaSets(namespace).Get(ctx, owner.Name, metav1.GetOptions{})
		for _, parent := range set.OwnerReferences {
			if parent.Kind == "Deployment" {
				return workload(ctx, apps, namespace, parent)
			}
		}
		return "replica_set_" + owner.Name, set.Spec.Replicas, err
	}
	return "", nil, nil
}
