package controller

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

func TestMetrics_ShufflesStartAtZero(t *testing.T) {
	b := newBench(t, round, noHook)
	owned := func(name, kind, owner string) metav1.ObjectMeta {
		return metav1.ObjectMeta{Namespace: "ns", Name: name, OwnerReferences: []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: kind, Name: owner}}}
	}
	hashed := owned("a", "ReplicaSet", "shop-5d8f")
	hashed.Labels = labels{appsv1.DefaultDeploymentUniqueLabelKey: "5d8f"}
	for _, object := range []runtime.Object{
		&appsv1.ReplicaSet{ObjectMeta: owned("web-1", "Deployment", "web")},
		&appsv1.ReplicaSet{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "bare"}},
	} {
		require.NoError(t, b.api.Tracker().Add(object))
	}
	for _, meta := range []metav1.ObjectMeta{
		hashed, owned("b", "ReplicaSet", "web-1"), owned("c", "ReplicaSet", "bare"), owned("d", "StatefulSet", "db"), owned("e", "DaemonSet", "agent"), owned("f", "Job", "once"),
	} {
		require.NoError(t, b.api.Tracker().Add(&corev1.Pod{ObjectMeta: meta, Spec: corev1.PodSpec{NodeName: "n1"}}))
	}
	b.add("n1", "os", nil)
	b.settle("n1")
	metrics := b.get("/metrics")
	for _, owner := range []string{"deployment_shop", "deployment_web", "replica_set_bare", "stateful_set_db", "daemon_set_agent"} {
		assert.Contains(t, metrics, "\nmaintenance_controller_pod_shuffle_count{owner=\""+owner+"\",profile=\"os\"} 0\n")
		assert.Contains(t, metrics, "\nmaintenance_controller_pod_shuffles_per_replica{owner=\""+owner+"\",profile=\"os\"} 0\n")
	}
	assert.NotContains(t, metrics, `owner=""`)
	assert.Contains(t, metrics, "\nnodemaint_notification_failures_total{notifier=\"chat\"} 0\n")
}

func TestMetrics_CountNodesByProfileAndState(t *testing.T) {
	b := newBench(t, round, noHook)
	for _, name := range []string{"n1", "n2", "n3"} {
		b.add(name, "os", labels{"due": ""})
		b.settle(name)
	}
	assert.Contains(t, b.get("/metrics"), `
nodemaint_nodes{profile="os",state="in-maintenance"} 1
nodemaint_nodes{profile="os",state="maintenance-required"} 2
nodemaint_nodes{profile="os",state="operational"} 0
`)
	b.current.Store(nil)
	assert.NotContains(t, b.get("/metrics"), "nodemaint_nodes{", "a sum over the replicas would count them twice")
}

func TestMetrics_TheLastShufflesAreWaitedFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBench(t, round, noHook)
		b.LastScrape = time.Minute
		require.NoError(t, b.api.Tracker().Add(&appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "agent"}}))
		b.addPod("agent", metav1.OwnerReference{APIVersion: "apps/v1", Kind: "DaemonSet", Name: "agent"})
		b.current.Store(nil)
		waited := func() time.Duration {
			began := time.Now()
			b.awaitScrape()
			return time.Since(began).Round(time.Second)
		}
		shuffle := func() { require.NoError(t, b.metrics.shuffles.count(t.Context(), b.api, "n1", "os")) }

		shuffle()
		assert.Zero(t, waited(), "nobody scrapes")
		b.get("/metrics")
		assert.Zero(t, waited(), "nothing is new")
		shuffle()
		assert.Equal(t, time.Minute, waited())
		time.AfterFunc(10*time.Second, func() { b.get("/metrics") })
		assert.Equal(t, 10*time.Second, waited())
	})
}
