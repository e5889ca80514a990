package controller

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"go.uber.org/zap"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/nodefsm/nodefsm/cmd/internal/maintconfig"
	"github.com/nodefsm/nodefsm/cmd/nodemaint/internal/check"
	"github.com/nodefsm/nodefsm/cmd/nodemaint/internal/cluster"
	"github.com/nodefsm/nodefsm/cmd/nodemaint/internal/drain"
)

// Explain evaluates a node's checks as a pass would, changes nothing, and tells
// what holds each transition back.
func Explain(ctx context.Context, out io.Writer, client kubernetes.Interface, config *maintconfig.Config, name string) error {
	nodes, err := client.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return fmt.Errorf("list the nodes: %w", err)
	}
	view := cluster.NewView()
	for i := range nodes.Items {
		view.Put(&nodes.Items[i])
	}
	node := view.Get(name)
	if node == nil {
		return fmt.Errorf("node %q does not exist", name)
	}
	if node.Unreadable != nil {
		return fmt.Errorf("node %s is left as it is: %w", name, node.Unreadable)
	}
	t := &term{Controller: &Controller{Client: client, Log: zap.NewNop()}, checks: check.NewEvaluator(client, view, cluster.NewPods(ctx, client))}
	now := time.Now().UTC()
	p := &pass{term: t, now: now, stored: node, draft: newDraft(node, config, now)}

	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	switch {
	case len(p.draft.cordoners) > 0:
		fmt.Fprintf(w, "%s is cordoned by %s\n", name, strings.Join(p.draft.cordoners, " and "))
	case p.draft.Spec.Unschedulable:
		fmt.Fprintf(w, "%s is cordoned by someone else, and no profile will uncordon it\n", name)
	default:
		fmt.Fprintf(w, "%s is schedulable\n", name)
	}
	for _, attached := range node.Profiles() {
		if profile, ok := config.Profile(attached); ok && p.draft.runs(attached) {
			p.explain(ctx, w, profile)
		} else {
			fmt.Fprintf(w, "\nprofile %s: not in the config, so skipped\n", attached)
		}
	}
	return w.Flush()
}

func (p *pass) explain(ctx context.Context, w io.Writer, profile *maintconfig.Profile) {
	stay := p.draft.Record.Profiles[profile.Name]
	fmt.Fprintf(w, "\nprofile %s: %s since %s\n", profile.Name, stay.Current, stay.Transition.UTC().Format(time.RFC3339))
	if profile.Held != "" {
		fmt.Fprintf(w, "  the profile is held: %s\n", profile.Held)
		return
	}
	state, seen := profile.States[stay.Current], p.observe(ctx, profile)
	if !seen.Entered {
		p.explainDrain(ctx, w, state.Enter)
	}
	for _, f := range seen.findings {
		value := strconv.FormatBool(f.Passed)
		if f.err != nil {
			value = "error"
		}
		fmt.Fprintf(w, "  %s\t%s\t%s\t%s\n", f.Name, value, f.Type, strings.Join(strings.Fields(f.Reason), " "))
	}
	for i, t := range state.Transitions {
		fmt.Fprintf(w, "  to %s if %s\n", t.Next, strings.Join(strings.Fields(t.If.String()), " "))
		var obstacles []string
		for _, obstacle := range profile.Machine.Obstacles(seen.Observation, i) {
			obstacles = append(obstacles, obstacle.Text)
		}
		if len(obstacles) > 0 {
			fmt.Fprintf(w, "    blocked: %s\n", strings.Join(obstacles, "; "))
		} else {
			fmt.Fprintln(w, "    passes")
			p.explainDrain(ctx, w, t.Triggers)
		}
	}
	if len(state.Transitions) == 0 {
		fmt.Fprintln(w, "  no transition leads out")
	}
}

// explainDrain names the pods that a drain among the triggers waits for.
func (p *pass) explainDrain(ctx context.Context, w io.Writer, triggers []*maintconfig.Trigger) {
	if !slices.ContainsFunc(triggers, (*maintconfig.Trigger).Drains) {
		return
	}
	pods, err := drain.Remaining(ctx, p.Client, p.stored.Name)
	if err != nil {
		fmt.Fprintf(w, "  the drain fails: %v\n", err)
	}
	for _, pod := range pods {
		status := "not evicted yet; a disruption budget may refuse it"
		if pod.DeletionTimestamp != nil {
			status = "terminating"
		}
		fmt.Fprintf(w, "  the drain waits for pod %s/%s (%s)\n", pod.Namespace, pod.Name, status)
	}
}
