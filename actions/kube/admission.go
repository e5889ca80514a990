package kube

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nodefsm/nodefsm/actions"
)

// NotAdmitted is the remedy for a webhook or policy that keeps a node from working.
const NotAdmitted actions.Remedy = `Blocked by a webhook or policy: bring back what serves it, or delete it. ` +
	`"kubectl get validatingwebhookconfigurations,mutatingwebhookconfigurations,validatingadmissionpolicybindings" lists them.`

const (
	policyKind        actions.Kind = "admissionregistration.k8s.io/v1/ValidatingAdmissionPolicy"
	policyBindingKind actions.Kind = "admissionregistration.k8s.io/v1/ValidatingAdmissionPolicyBinding"
	endpointSliceKind actions.Kind = "discovery.k8s.io/v1/EndpointSlice"

	// admissionLag is how long an API server may take to act on a changed webhook or policy.
	admissionLag = 5 * time.Second
	// unreachable is in the API's words for a webhook that gives no answer.
	unreachable = "failed calling webhook"
)

// Admission finds the webhook or policy that blocks a node's Lease, Node or pods. It watches
// those that could, and rehearses the writes only when there is a reason to.
type Admission struct {
	last    gates
	refusal []actions.Fault
	// rehearsed is an uptime. A change is unconfirmed until a second rehearsal has followed it.
	rehearsed   time.Duration
	unconfirmed bool
}

// Check returns the refusal, if there is one. Troubled says that the node has other
// faults, which a refusal might explain. The host's API should be a [Cache].
func (a *Admission) Check(ctx context.Context, host actions.Host, node string, troubled bool) []actions.Fault {
	seen, err := readGates(ctx, host.Kubernetes)
	if err != nil {
		return a.refusal
	}
	now, changed := host.Clock.Uptime(), seen != a.last
	if a.last = seen; seen.state == "" {
		a.refusal, a.unconfirmed = nil, false
		return nil
	}
	doubted := a.unconfirmed || troubled || seen.unwatched || a.refusal != nil
	if changed || doubted && now >= a.rehearsed+admissionLag {
		a.refusal, a.rehearsed, a.unconfirmed = Refusal(ctx, host.Kubernetes, node, node), now, changed
	}
	return a.refusal
}

// Unconfirmed reports whether a change is so new that Check should be called again soon.
func (a *Admission) Unconfirmed() bool { return a.unconfirmed }

// gates are the webhooks and policies that have a say in a node's writes.
type gates struct {
	// state changes whenever one of them does, or what serves it. It is empty if there is none.
	state string
	// unwatched says that one fails closed, and is served from outside the cluster.
	unwatched bool
}

// revision tells one state of an object from another.
type revision struct {
	Metadata struct {
		UID        string
		Generation int
	}
}

type rule struct{ Operations, Resources []string }

// concernsNodes errs on the side of yes: a rehearsal has the last word.
func (r rule) concernsNodes() bool {
	writes := slices.ContainsFunc(r.Operations, func(op string) bool { return op == "*" || op == "CREATE" || op == "UPDATE" })
	return writes && slices.ContainsFunc(r.Resources, func(name string) bool {
		resource, part, _ := strings.Cut(name, "/")
		return slices.Contains([]string{"*", "leases", "nodes", "pods"}, resource) && slices.Contains([]string{"", "*", "status"}, part)
	})
}

type webhookConfiguration struct {
	revision
	Webhooks []struct {
		FailurePolicy string
		Rules         []rule
		ClientConfig  struct {
			Service struct{ Namespace, Name string }
		}
	}
}

type policy struct {
	revision
	Spec struct {
		MatchConstraints struct{ ResourceRules []rule }
	}
}

type endpointSlice struct {
	Endpoints []struct{ Conditions struct{ Ready bool } }
}

func readGates(ctx context.Context, api actions.Kubernetes) (g gates, err error) {
	validating, validatingErr := List[webhookConfiguration](ctx, api, actions.Query{Kind: ValidatingWebhook})
	mutating, mutatingErr := List[webhookConfiguration](ctx, api, actions.Query{Kind: MutatingWebhook})
	policies, policiesErr := List[policy](ctx, api, actions.Query{Kind: policyKind})
	errs := []error{validatingErr, mutatingErr, policiesErr}
	for _, configuration := range slices.Concat(validating, mutating) {
		for _, hook := range configuration.Webhooks {
			if !slices.ContainsFunc(hook.Rules, rule.concernsNodes) {
				continue
			}
			g.state += fmt.Sprint(configuration.revision)
			switch service := hook.ClientConfig.Service; {
			case hook.FailurePolicy == "Ignore":
			case service.Name == "":
				g.unwatched = true
			default:
				backends, err := List[endpointSlice](ctx, api, actions.Query{Kind: endpointSliceKind, Namespace: service.Namespace, Labels: "kubernetes.io/service-name=" + service.Name})
				g.state, errs = g.state+fmt.Sprint(backends), append(errs, err)
			}
		}
	}
	for _, p := range policies {
		if slices.ContainsFunc(p.Spec.MatchConstraints.ResourceRules, rule.concernsNodes) {
			bindings, err := List[revision](ctx, api, actions.Query{Kind: policyBindingKind})
			g.state, errs = g.state+fmt.Sprint(p.revision, bindings), append(errs, err)
		}
	}
	return g, errors.Join(errs...)
}

// Refusal rehearses the writes that a node depends on, and returns the first that a webhook
// or policy blocks. The kubelet's own are made in the name of kubelet, unless that is empty.
func Refusal(ctx context.Context, api actions.Kubernetes, node, kubelet string) []actions.Fault {
	api = uncached(api)
	rehearser, able := api.(actions.Rehearser)
	if !able {
		return nil
	}
	writes := append([]actions.Rehearsal{
		{Ref: NodeLease(node), Kubelet: kubelet}, {Ref: NodeRef(node), Status: true, Kubelet: kubelet}, {Ref: NodeRef(node), Kubelet: kubelet},
	}, podWrites(ctx, api, node, kubelet)...)
	for _, w := range writes {
		if err := rehearser.Rehearse(ctx, w); says(err, unreachable, "admission webhook", "ValidatingAdmissionPolicy") {
			return blocked(w, err)
		}
	}
	// A policy may well deny a pod that is made up, so only a webhook that gives no answer counts.
	ref := actions.Ref{Kind: PodKind, Namespace: "default", Name: "nodefsm-rehearsal"}
	w := actions.Rehearsal{Ref: ref, Create: NewItem(ref, map[string]any{"spec": json.RawMessage(`{"containers": [{"name": "none", "image": "none"}]}`)}).JSON}
	if err := rehearser.Rehearse(ctx, w); says(err, unreachable) {
		return blocked(w, err)
	}
	return nil
}

// podWrites reports on one of the node's system pods, and makes its like.
func podWrites(ctx context.Context, api actions.Kubernetes, node, kubelet string) []actions.Rehearsal {
	type pod struct {
		APIVersion string `json:"apiVersion"`
		Kind       string `json:"kind"`
		Metadata   struct {
			Name        string            `json:"name"`
			Labels      map[string]string `json:"labels"`
			Annotations map[string]string `json:"annotations"`
			Owners      json.RawMessage   `json:"ownerReferences"`
		} `json:"metadata"`
		Spec json.RawMessage `json:"spec"`
	}
	pods, _ := List[pod](ctx, api, PodsOn(node, "kube-system", "")) // the other writes still tell something
	i := slices.IndexFunc(pods, func(p pod) bool { return p.Metadata.Annotations["kubernetes.io/config.mirror"] == "" })
	if i < 0 {
		return nil
	}
	like, ref := pods[i], actions.Ref{Kind: PodKind, Namespace: "kube-system", Name: pods[i].Metadata.Name}
	like.Metadata.Name += "-rehearsal"
	encoded, _ := json.Marshal(like) // it has just been decoded
	return []actions.Rehearsal{{Ref: ref, Status: true, Kubelet: kubelet}, {Ref: ref, Create: encoded}}
}

// says goes by the API's words, since no code tells admission from other refusals.
func says(err error, phrases ...string) bool {
	return err != nil && slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(err.Error(), phrase) })
}

func blocked(w actions.Rehearsal, err error) []actions.Fault {
	if cause := errors.Unwrap(err); cause != nil {
		err = cause
	}
	return []actions.Fault{NotAdmitted.Faultf("A webhook or policy blocks writes to %ss: %.500v", w.Kind.Name(), err)}
}
