package cloud

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/cloud/internal/pods"
	"github.com/nodefsm/nodefsm/actions/kube"
)

const (
	// probeLimit is how long a daemon on this host may take to answer.
	probeLimit = 5 * time.Second
	// uninitialized is the taint that a cloud controller removes.
	uninitialized = "node.cloudprovider.kubernetes.io/uninitialized"
)

// Health is how a node was doing at the last look. Its lists hold sentences.
type Health struct {
	// Ready says that there has been a look, and that it found no Faults.
	Ready bool
	// Faults say why the API takes no write, the Node is not Ready, or a daemon does not answer.
	Faults []actions.Fault
	// Lacks say what a ready node does without, and Lost which writes are gone.
	Lacks, Lost []string
	// WaitingFor completes those words if the node can take no pods until something else acts.
	WaitingFor string
	// Problems name the settings that have no effect.
	Problems []actions.Problem

	serving bool
	// began is the uptime of the look.
	began time.Duration
}

// Health is quick, and touches nothing.
func (n *Node) Health() Health {
	k := n.instance.know()
	h := k.health
	h.Lacks = slices.Clone(h.Lacks)
	if env := k.env(); env != nil && env.Flaw != nil {
		h.Lacks = append(h.Lacks, fmt.Sprintf("The stored kube-env runs without what would be refused in a new one: %v.", env.Flaw))
	}
	for _, ssd := range k.unmounted {
		h.Lacks = append(h.Lacks, fmt.Sprintf("The node runs without the local SSD for %s: %v.", ssd.Dir, ssd.err))
	}
	return h
}

// CheckHealth implements [actions.CloudHealth].
func (n *instance) CheckHealth(ctx context.Context) error {
	k := n.know()
	c := components{Env: k.env(), node: n.name(k.env())}
	h := Health{began: n.host.Clock.Uptime(), Lost: n.aside.Losses(), Problems: n.notInEffect(c.Env)}
	if err := n.host.Kubernetes.Ready(ctx); err != nil {
		h.fault("The API server does not serve: %v", err)
	} else {
		h.serving = true
		h.Faults = n.checkKubelet(ctx, c)
		n.checkTaints(ctx, c, &h)
		n.checkAddOns(ctx, k.workloads, &h)
	}
	for _, daemon := range c.probes() {
		if err := n.answers(ctx, daemon.Probe); err != nil {
			h.fault("%s does not answer: %v", daemon.name, err)
		}
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	h.Ready = len(h.Faults) == 0
	n.learn(func(k *known) {
		if h.began >= k.health.began {
			k.health = h
		}
	})
	if c.Server == nil && h.serving {
		return n.noticeRestore(ctx)
	}
	return nil
}

func (h *Health) fault(format string, args ...any) {
	h.Faults = append(h.Faults, actions.Fault{Sentence: fmt.Sprintf(format+".", args...)})
}

func (n *instance) checkKubelet(ctx context.Context, c components) []actions.Fault {
	faults := slices.Concat(kube.CheckNode(ctx, n.host.Kubernetes, c.node, n.text(actions.BootIDFile)), n.vitals.CheckWrites(ctx, n.host, c.node))
	if len(faults) == 0 {
		return nil
	}
	kubelet := c.node
	if c.Server == nil { // a worker has no other credentials
		kubelet = ""
	}
	return append(kube.Refusal(ctx, n.host.Kubernetes, c.node, kubelet), faults...)
}

func (n *instance) checkTaints(ctx context.Context, c components, h *Health) {
	ref := kube.NodeRef(c.node)
	node, _ := kube.Get[taintedNode](ctx, n.host.Kubernetes, ref) // one that cannot be read is a fault already
	if stale := node.staleTaints(c.Kubelet.Taints); len(stale) > 0 {
		h.Problems = append(h.Problems, ineffective(fmt.Sprintf(`NODE_TAINTS: a kubelet sets taints only as it creates its Node; run "kubectl taint node %s %s"`,
			c.node, strings.Join(stale, " "))))
	}
	if node.has(uninitialized) {
		h.WaitingFor = "a cloud controller to initialize " + ref.String()
		h.Lacks = append(h.Lacks, fmt.Sprintf("%v waits for a cloud controller, which needs GCE itself. Until then it is tainted uninitialized and takes "+
			"no ordinary pods. Run one as an add-on, or make the node anew without --cloud-provider=external in KUBELET_ARGS.", ref))
	}
}

type taint struct{ Key, Value, Effect string }

type taintedNode struct {
	kube.Object
	Spec struct{ Taints []taint }
}

// has takes a key, or a whole taint as kube-env has it.
func (n taintedNode) has(text string) bool {
	return slices.ContainsFunc(n.Spec.Taints, func(t taint) bool {
		return text == t.Key || text == t.Key+"="+t.Value+":"+t.Effect || t.Value == "" && text == t.Key+":"+t.Effect
	})
}

// staleTaints returns the changes to kube-env's taints that the Node has not followed, as kubectl takes them.
func (n taintedNode) staleTaints(wanted []string) (changes []string) {
	noted, known := n.Annotations[taintsKey]
	first := strings.Fields(noted)
	for _, t := range first {
		if !slices.Contains(wanted, t) && n.has(t) {
			changes = append(changes, t+"-")
		}
	}
	for _, t := range wanted {
		if known && !slices.Contains(first, t) && !n.has(t) {
			changes = append(changes, t)
		}
	}
	return changes
}

func (n *instance) checkAddOns(ctx context.Context, workloads []actions.Ref, h *Health) {
	var down []string
	for _, ref := range workloads {
		w, err := kube.Get[kube.Workload](ctx, n.host.Kubernetes, ref)
		if err != nil || !w.Up() && (ref.Kind == kube.Deployment || w.Status.DesiredNumberScheduled > 0) {
			down = append(down, kube.Explain(ref.String(), err))
		}
	}
	if len(down) > 0 {
		h.Lacks = append(h.Lacks, fmt.Sprintf("These add-ons do not run: %s.", kube.All(down...)))
	}
}

func (n *instance) answers(ctx context.Context, p pods.Probe) error {
	ctx, cancel := actions.WithTimeout(ctx, n.host.Clock, probeLimit)
	defer cancel()
	// Such a daemon signs its own certificate, and the request holds no secret.
	body, err := n.host.Network.Fetch(ctx, actions.Request{URL: p.URL(), TLS: actions.TLS{Unverified: true}})
	if err != nil {
		return err
	}
	return body.Close()
}

// awaitHealth takes a look, so that a node is known to be ready as it comes to rest. A
// push has to pass that look.
func (n *instance) awaitHealth(ctx context.Context) error {
	k := n.know()
	return kube.Await(ctx, n.host, actions.Forever, func() string {
		err := n.CheckHealth(ctx)
		if faults := n.know().health.Faults; len(faults) > 0 && k.proven != nil && k.trial != nil {
			return "the node to be healthy: " + faults[0].Sentence
		}
		if err != nil {
			return kube.Explain("a look at the node's health", err)
		}
		return ""
	})
}
