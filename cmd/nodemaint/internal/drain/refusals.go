package drain

import (
	"cmp"
	"errors"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
)

// The pause after a refusal doubles from the first to the longest.
const (
	firstPause   = 2 * time.Second
	longestPause = 30 * time.Second
)

// refusals spaces out the requests that were refused. The pods of one budget share
// one pause, after which one of them asks for all. The zero value is empty.
type refusals struct {
	byPod map[podKey]refusal
	// pauses is by [refusal.cause].
	pauses map[string]pause
}

// podKey changes with whatever could change the answer to an eviction.
type podKey struct {
	uid                types.UID
	name               string
	ready, terminating bool
}

func keyOf(pod *corev1.Pod) podKey {
	ready := slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
	return podKey{pod.UID, pod.Namespace + "/" + pod.Name, ready, pod.DeletionTimestamp != nil}
}

type refusal struct {
	err    error
	at     time.Time
	budget string
	// cause is the budget, or else stands for the pod alone.
	cause string
}

type pause struct {
	length time.Duration
	until  time.Time
}

func (r *refusals) of(pod *corev1.Pod) refusal { return r.byPod[keyOf(pod)] }

// inTurn puts first the pods that have not asked for longest, since a budget may let
// one go and not another. It forgets the pods that are gone.
func (r *refusals) inTurn(pods []corev1.Pod) []*corev1.Pod {
	kept := refusals{map[podKey]refusal{}, map[string]pause{}}
	turns := make([]*corev1.Pod, len(pods))
	for i := range pods {
		turns[i] = &pods[i]
		if last := r.of(turns[i]); last.err != nil {
			kept.byPod[keyOf(turns[i])], kept.pauses[last.cause] = last, r.pauses[last.cause]
		}
	}
	*r = kept
	slices.SortStableFunc(turns, func(a, b *corev1.Pod) int { return r.of(a).at.Compare(r.of(b).at) })
	return turns
}

func (r *refusals) due(pod *corev1.Pod) bool {
	return !time.Now().Before(r.pauses[r.of(pod).cause].until)
}

// note takes the answer to a request. A success lets the budget's other pods ask at once.
func (r *refusals) note(pod *corev1.Pod, err error) {
	key, now := keyOf(pod), time.Now()
	if err == nil {
		delete(r.pauses, r.byPod[key].cause)
		delete(r.byPod, key)
		return
	}
	budget := budgetOf(pod.Namespace, err)
	cause := cmp.Or(budget, "pod "+key.name)
	r.byPod[key] = refusal{err, now, budget, cause}
	if last := r.pauses[cause]; !now.Before(last.until) {
		length := min(max(2*last.length, firstPause), longestPause)
		r.pauses[cause] = pause{length, now.Add(length)}
	}
}

var budgetName = regexp.MustCompile(`disruption budget (\S+)`)

// budgetOf returns the budget that an error names. To look it up would take a right
// that the chart of sapcc/maintenance-controller does not give.
func budgetOf(namespace string, err error) string {
	if cause, ok := apierrors.StatusCause(err, policyv1.DisruptionBudgetCause); ok {
		if match := budgetName.FindStringSubmatch(cause.Message); match != nil {
			return namespace + "/" + match[1]
		}
	}
	if status, ok := errors.AsType[*apierrors.StatusError](err); ok {
		if details := status.ErrStatus.Details; details != nil && details.Kind == "poddisruptionbudget" {
			return namespace + "/" + details.Name
		}
	}
	return ""
}

// WithoutRetries keeps a Kubernetes client from waiting out the Retry-After of a
// refused eviction, which would hold up every node and hide the budget's name.
func WithoutRetries(next http.RoundTripper) http.RoundTripper { return withoutRetries{next} }

type withoutRetries struct{ next http.RoundTripper }

func (w withoutRetries) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := w.next.RoundTrip(request)
	if err == nil && request.Method == http.MethodPost && strings.HasSuffix(request.URL.Path, "/eviction") {
		response.Header.Del("Retry-After")
	}
	return response, err
}
