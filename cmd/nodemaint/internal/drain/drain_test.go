package drain

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/client-go/tools/events"
)

func TestStep(t *testing.T) {
	deleted := func(ago time.Duration) *metav1.Time { return &metav1.Time{Time: time.Now().Add(-ago)} }
	for name, c := range map[string]struct {
		deletion *metav1.Time
		force    bool
		refusal  error
		requests []string
		want     string
	}{
		"evicted":              {nil, false, nil, []string{"list", "create"}, "waits for ns/web (terminating)"},
		"force spares budgets": {nil, true, apierrors.NewTooManyRequests("", 0), []string{"list", "create"}, "refused for now"},
		"two budgets":          {nil, false, apierrors.NewInternalError(assert.AnError), []string{"list", "create"}, "remove pod ns/web: "},
		"late, not forced":     {deleted(time.Hour), false, nil, []string{"list"}, "terminating"},
		"forced, not late":     {deleted(30 * time.Second), true, nil, []string{"list"}, "terminating"},
		"forced and late":      {deleted(90 * time.Second), true, nil, []string{"list", "delete"}, "terminating"},
	} {
		api := fake.NewSimpleClientset(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{
			Namespace: "ns", Name: "web", DeletionTimestamp: c.deletion, DeletionGracePeriodSeconds: new(int64(60)),
		}})
		api.PrependReactor("create", "pods", func(clienttesting.Action) (bool, runtime.Object, error) { return true, nil, c.refusal })
		_, err := (&Drain{Client: api, Events: &events.FakeRecorder{}, Node: "n1"}).Step(t.Context(), c.force)
		assert.ErrorContains(t, err, c.want, name)
		var requests []string
		for _, action := range api.Actions() {
			requests = append(requests, action.GetVerb())
		}
		assert.Equal(t, c.requests, requests, name)
	}
}

func TestStep_SpacesOutWhatIsRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		budget := func(name string) error {
			err := apierrors.NewTooManyRequests("", 0)
			err.ErrStatus.Details.Causes = []metav1.StatusCause{{Type: policyv1.DisruptionBudgetCause, Message: "The disruption budget " + name + " is still being processed by the server."}}
			return err
		}
		answers := map[string]error{
			"a1": budget("a"), "a2": budget("a"), "a3": budget("a"), "hooked": apierrors.NewBadRequest("denied by a webhook"),
			"b1": apierrors.NewForbidden(policyv1.Resource("poddisruptionbudget"), "b", assert.AnError),
		}
		api := fake.NewSimpleClientset()
		for name := range answers {
			require.NoError(t, api.Tracker().Add(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: name}}))
		}
		var asked []string
		api.PrependReactor("create", "pods", func(action clienttesting.Action) (bool, runtime.Object, error) {
			name := action.(clienttesting.CreateAction).GetObject().(*policyv1.Eviction).Name
			asked = append(asked, name)
			return true, nil, answers[name]
		})
		d := &Drain{Client: api, Events: &events.FakeRecorder{}}
		after := func(pause time.Duration, want ...string) (budgets []string) {
			time.Sleep(pause)
			asked = nil
			pods, err := d.Step(t.Context(), false)
			assert.ErrorContains(t, err, "remove pod ns/hooked: denied by a webhook")
			assert.ElementsMatch(t, want, asked)
			for _, pod := range pods {
				budgets = append(budgets, pod.Budget)
			}
			return budgets
		}
		assert.Equal(t, []string{"ns/a", "ns/a", "ns/a", "ns/b", ""}, after(0, "a1", "a2", "a3", "b1", "hooked"))
		after(firstPause, "a1", "b1", "hooked")
		after(firstPause)
		after(firstPause, "a2", "b1", "hooked")
		answers["a3"] = nil
		after(longestPause, "a3", "a1", "b1", "hooked")
	})
}
