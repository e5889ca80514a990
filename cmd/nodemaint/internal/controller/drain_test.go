package controller

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/prometheus/common/expfmt"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clienttesting "k8s.io/client-go/testing"
)

// overBudget is the API server's answer to an eviction that a budget refuses.
func overBudget(budget string) error {
	err := apierrors.NewTooManyRequests("Cannot evict pod as it would violate the pod's disruption budget.", 0)
	err.ErrStatus.Details.Causes = []metav1.StatusCause{{
		Type: policyv1.DisruptionBudgetCause, Message: "The disruption budget " + budget + " needs 60 healthy pods and has 60 currently",
	}}
	return err
}

func TestDrain_BacksOffFromABudgetAndNamesIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBench(t, round, noHook)
		b.add("n1", "os", labels{"due": ""})
		for i := range 60 {
			b.addPod(fmt.Sprint("web-", i))
		}
		evictions, refusal := 0, overBudget("web")
		b.api.PrependReactor("create", "pods", func(action clienttesting.Action) (bool, runtime.Object, error) {
			if evictions++; refusal != nil {
				return true, nil, refusal
			}
			name := action.(clienttesting.CreateAction).GetObject().(*policyv1.Eviction).Name
			return true, nil, b.api.Tracker().Delete(corev1.SchemeGroupVersion.WithResource("pods"), "ns", name)
		})
		run := func(d time.Duration) {
			for range d / drainPause {
				b.pass("n1")
				time.Sleep(drainPause)
			}
		}
		run(2 * time.Minute)
		assert.Less(t, evictions, 60+10, "each pod once, and then one for the budget now and then")
		assert.Equal(t, 1, strings.Count(b.takeEvents(), "Warning DrainBlocked The drain waits for the disruption budget ns/web"))
		assert.Equal(t, 1, b.logs.FilterField(zap.String("budget", "ns/web")).Len())
		const gauge = "nodemaint_drain_blocked_pods"
		metrics, err := testutil.CollectAndFormat(b.metrics.registry, expfmt.TypeTextPlain, gauge)
		require.NoError(t, err)
		assert.Contains(t, string(metrics), gauge+`{budget="ns/web",node="n1"} 60`)

		refusal = nil
		run(40 * time.Second)
		assert.Contains(t, b.nodes["n1"].Annotations, "approved")
		assert.Zero(t, testutil.CollectAndCount(b.metrics.registry, gauge))
	})
}
