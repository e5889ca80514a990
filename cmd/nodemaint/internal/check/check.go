// Package check evaluates the checks of a profile.
package check

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/nodefsm/nodefsm/cmd/internal/maintconfig"
	"github.com/nodefsm/nodefsm/cmd/nodemaint/internal/cluster"
)

// Subject is one profile on one node, at one time.
type Subject struct {
	// Node has the edits that the pass has made so far.
	Node    *cluster.Node
	Profile string
	Now     time.Time
}

func (s Subject) stay() cluster.Stay { return s.Node.Record.Profiles[s.Profile] }

// Result is the value of a check, and what it rests on.
type Result struct {
	Passed bool
	Reason string
}

func result(passed bool, format string, args ...any) Result {
	return Result{passed, fmt.Sprintf(format, args...)}
}

// Evaluator evaluates checks, for one goroutine. What does not depend on the
// node it works out once for all of them, so a sweep takes linear time.
type Evaluator struct {
	client kubernetes.Interface
	view   *cluster.View
	pods   *cluster.Pods

	sizes    memo[struct{}, int]
	labelled memo[maintconfig.Match, string]
	newest   memo[versionScope, string]
	queues   memo[string, queue]
	leases   recent[maintconfig.Lease, cluster.Lease]
	samples  recent[query, float64]
}

// NewEvaluator returns an evaluator for a cluster.
func NewEvaluator(client kubernetes.Interface, view *cluster.View, pods *cluster.Pods) *Evaluator {
	return &Evaluator{client: client, view: view, pods: pods}
}

// Evaluate evaluates one check. It writes nothing.
func (e *Evaluator) Evaluate(ctx context.Context, check maintconfig.CheckOptions, s Subject) (Result, error) {
	switch c := check.(type) {
	case maintconfig.HasLabel:
		return has(c.Match, s.Node.Labels), nil
	case maintconfig.HasAnnotation:
		return has(c.Match, s.Node.Annotations), nil
	case maintconfig.Condition:
		return condition(c, s.Node.Status.Conditions), nil
	case maintconfig.TimeWindow:
		return result(c.Open(s.Now), "it is %s", s.Now.UTC().Format("Mon Jan 2 15:04 MST")), nil
	case maintconfig.Wait:
		elapsed := c.Elapsed(s.stay().Transition, s.Now)
		return result(elapsed > c.Duration, "waited %s of %s", elapsed.Truncate(time.Second), c.Duration), nil
	case maintconfig.AnyLabel:
		return e.anyLabel(c), nil
	case maintconfig.NodeCount:
		return e.nodeCount(c), nil
	case maintconfig.MaxMaintenance:
		return e.maxMaintenance(c, s), nil
	case maintconfig.ClusterSemver:
		return e.clusterSemver(c, s)
	case maintconfig.Affinity:
		return e.affinity(ctx, c, s)
	case maintconfig.Stagger:
		return e.stagger(ctx, c, s)
	case maintconfig.Prometheus:
		return e.prometheus(ctx, c)
	default:
		return Result{}, fmt.Errorf("%T is not a check", check)
	}
}

func has(m maintconfig.Match, entries map[string]string) Result {
	if value, ok := entries[m.Key]; ok {
		return result(m.In(entries), "%s is %.80q", m.Key, value)
	}
	return result(false, "%s is absent", m.Key)
}

func condition(c maintconfig.Condition, conditions []corev1.NodeCondition) Result {
	for _, have := range conditions {
		if string(have.Type) == c.Type {
			return result(string(have.Status) == c.Status, "%s is %s", c.Type, have.Status)
		}
	}
	return result(false, "%s is absent", c.Type)
}
