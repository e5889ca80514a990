package controller

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	appsv1 "k8s.io/client-go/kubernetes/typed/apps/v1"

	"github.com/nodefsm/nodefsm/cmd/nodemaint/internal/cluster"
)

// shuffles counts the pods that maintenance moves, by their owners.
type shuffles struct {
	pods, perReplica *prometheus.CounterVec
	// scraped says that anyone collects the metrics, and fresh that they have yet to see a count.
	scraped, fresh atomic.Bool

	mu sync.Mutex
	// labels remembers the label of each owner that had pods at the last scrape.
	labels map[cluster.Owner]string
}

func (s *shuffles) count(ctx context.Context, client kubernetes.Interface, node, profile string) error {
	pods, failures := cluster.PodsOn(ctx, client, node)
	for _, pod := range pods {
		label, replicas, err := workload(ctx, client.AppsV1(), cluster.OwnerOf(&pod))
		if failures = errors.Join(failures, err); err != nil || label == "" {
			continue
		}
		share := 1.0
		if replicas != nil && *replicas > 0 {
			share /= float64(*replicas)
		}
		s.pods.WithLabelValues(label, profile).Inc()
		s.perReplica.WithLabelValues(label, profile).Add(share)
		s.fresh.Store(true)
	}
	return failures
}

// start makes the series of each owner that has a pod under a profile, so that its
// first shuffle is an increase. What it cannot do in time is left to the next scrape.
func (s *shuffles) start(ctx context.Context, t *term) {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	if _, err := t.pods.Sync(ctx); err != nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	labels := map[cluster.Owner]string{}
	for pod := range t.pods.All {
		label, known := labels[pod.Owner]
		if !known {
			label = s.label(ctx, t.Client, pod.Owner)
			labels[pod.Owner] = label
		}
		if label == "" {
			continue
		}
		for _, profile := range t.board.Get(pod.Node).Profiles {
			s.pods.WithLabelValues(label, profile.Name)
			s.perReplica.WithLabelValues(label, profile.Name)
		}
	}
	s.labels = labels
}

// label asks the API only about a ReplicaSet, which may be a Deployment's, and only once.
func (s *shuffles) label(ctx context.Context, client kubernetes.Interface, owner cluster.Owner) string {
	if owner.Kind != "ReplicaSet" {
		return ownerLabel(owner)
	}
	if label := s.labels[owner]; label != "" {
		return label
	}
	set, err := client.AppsV1().ReplicaSets(owner.Namespace).Get(ctx, owner.Name, metav1.GetOptions{})
	if err != nil {
		return ""
	}
	if parent := cluster.OwnerOf(set); parent.Kind == "Deployment" {
		owner = parent
	}
	return ownerLabel(owner)
}

// ownerLabel is empty for a kind that is not counted.
func ownerLabel(owner cluster.Owner) string {
	prefixes := map[string]string{"DaemonSet": "daemon_set_", "StatefulSet": "stateful_set_", "Deployment": "deployment_", "ReplicaSet": "replica_set_"}
	if prefix, counted := prefixes[owner.Kind]; counted {
		return prefix + owner.Name
	}
	return ""
}

// workload returns the label and size of a pod's owner. The typed clients return an
// empty object beside an error.
func workload(ctx context.Context, apps appsv1.AppsV1Interface, owner cluster.Owner) (label string, replicas *int32, err error) {
	switch label = ownerLabel(owner); owner.Kind {
	case "DaemonSet":
		set, err := apps.DaemonSets(owner.Namespace).Get(ctx, owner.Name, metav1.GetOptions{})
		return label, &set.Status.NumberReady, err
	case "StatefulSet":
		set, err := apps.StatefulSets(owner.Namespace).Get(ctx, owner.Name, metav1.GetOptions{})
		return label, set.Spec.Replicas, err
	case "Deployment":
		deployment, err := apps.Deployments(owner.Namespace).Get(ctx, owner.Name, metav1.GetOptions{})
		return label, deployment.Spec.Replicas, err
	case "ReplicaSet":
		set, err := apps.ReplicaSets(owner.Namespace).Get(ctx, owner.Name, metav1.GetOptions{})
		if parent := cluster.OwnerOf(set); parent.Kind == "Deployment" {
			return workload(ctx, apps, parent)
		}
		return label, set.Spec.Replicas, err
	}
	return "", nil, nil
}
