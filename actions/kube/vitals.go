package kube

import (
	"context"
	"strings"
	"sync"
	"time"

	"github.com/nodefsm/nodefsm/actions"
)

// The remedies for what [Vitals] finds.
const (
	NodeNotReady actions.Remedy = `Node not ready: "kubectl describe node" and the kubelet's log say why; ` +
		`with k3s, that is k3s's log.`
	NoWrites actions.Remedy = `No writes: either the kubelet is stuck, or the datastore refuses writes, as a full one does. ` +
		`"noderunner status" names any cause that the node can see.`
	UnderPressure actions.Remedy = `Node under pressure: free the disk space, memory or processes that it is short of. ` +
		`Until then the kubelet evicts pods, and takes no new ones.`
)

// renewEvery is how often a kubelet renews its Lease.
const renewEvery = 10 * time.Second

// NodeLease returns the reference to the Lease of a Node's kubelet.
func NodeLease(node string) actions.Ref {
	return actions.Ref{Kind: "coordination.k8s.io/v1/Lease", Namespace: "kube-node-lease", Name: node}
}

// Vitals tells, from what a kubelet writes anyway, whether it works and whether the API
// takes writes. The zero value is ready for use, also by several tasks at once.
type Vitals struct {
	mu sync.Mutex
	// renewTime is the last one that the Lease has shown.
	renewTime time.Time
	// The rest are uptimes: of that renewal, of the last reading, and of the Lease's end.
	renewed, read, ends time.Duration
}

// CheckNode returns what keeps a Node from being Ready in this boot, and from taking pods.
func CheckNode(ctx context.Context, api actions.Kubernetes, name, bootID string) (faults []actions.Fault) {
	ref := NodeRef(name)
	node, err := Get[struct {
		Status struct {
			Conditions Conditions
			NodeInfo   struct{ BootID string }
		}
	}](ctx, api, ref)
	switch conditions := node.Status.Conditions; {
	case err != nil:
		return append(faults, NodeNotReady.Faultf("%v cannot be read: %v", ref, err))
	case node.Status.NodeInfo.BootID != bootID:
		return append(faults, NodeNotReady.Faultf("The kubelet has not updated %v in this boot", ref))
	case !conditions.Hold("Ready"):
		faults = append(faults, NodeNotReady.Faultf("%v is not Ready%s", ref, conditions.find("Ready").because()))
	}
	for _, c := range node.Status.Conditions {
		if strings.HasSuffix(c.Type, "Pressure") && c.Status == "True" {
			faults = append(faults, UnderPressure.Faultf("%v has %s%s", ref, c.Type, c.because()))
		}
	}
	return faults
}

func (c Condition) because() string {
	if c.Message == "" {
		return ""
	}
	return ": " + c.Message
}

// CheckWrites makes no write of its own. The kubelet renews its Lease, and that has to pass
// all that any other write does.
func (v *Vitals) CheckWrites(ctx context.Context, host actions.Host, node string) []actions.Fault {
	if v.justProven(host.Clock.Uptime()) {
		return nil
	}
	lease, err := Get[struct {
		Spec struct {
			RenewTime            time.Time
			LeaseDurationSeconds int
		}
	}](ctx, uncached(host.Kubernetes), NodeLease(node))
	if err != nil {
		return []actions.Fault{NoWrites.Faultf("The API shows no write from the kubelet: %v", err)}
	}
	if !v.holds(host.Clock, lease.Spec.RenewTime, time.Duration(lease.Spec.LeaseDurationSeconds)*time.Second) {
		return []actions.Fault{NoWrites.Faultf("The API has taken no write from the kubelet since %s", lease.Spec.RenewTime.UTC().Format(time.RFC3339))}
	}
	return nil
}

func (v *Vitals) justProven(now time.Duration) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	return now < min(v.read+renewEvery, v.ends)
}

// holds dates a renewal once, when it is first seen, and goes by the uptime from then on.
// So no jump of the wall clock makes a live kubelet look dead, or a dead one alive for long.
func (v *Vitals) holds(clock actions.Clock, renewTime time.Time, duration time.Duration) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	now := clock.Uptime()
	if !renewTime.Equal(v.renewTime) {
		age := clock.Now().Sub(renewTime).Abs()
		if !v.renewTime.IsZero() && age > now-v.read { // it has come since the last reading
			age = 0
		}
		v.renewTime, v.renewed = renewTime, now-age
	}
	v.read, v.ends = now, v.renewed+duration
	return now <= v.ends && !renewTime.IsZero()
}
