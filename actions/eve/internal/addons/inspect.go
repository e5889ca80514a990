package addons

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/k3s"
	"github.com/nodefsm/nodefsm/actions/kube"
)

const addOnDown actions.Remedy = `Add-on not working: "kubectl get pods -A" and "kubectl describe pod" say why. ` +
	`The node puts back whatever is missing from the API.`

const (
	// An add-on's roots and workloads are watched. All its other objects are counted this often, at any
	// change to a definition, and every recountEvery once it has not worked for that long.
	countEvery, recountEvery = time.Hour, 30 * time.Second
)

// inspection is what is known of the add-ons since k3s last came up.
type inspection struct {
	*Steps
	records map[string]*record
	// definitions is notified of changes to any, once they are watched.
	definitions *actions.Signal
}

// record is what is known of one add-on.
type record struct {
	// refs are the objects of the release version, workloads some of them, and absent those
	// that the last count missed.
	version                 string
	refs, workloads, absent []actions.Ref
	// counted is closed, or the uptime countAt reached, when it is time for another count.
	counted <-chan struct{}
	countAt time.Duration
	// workedAt is the uptime at which it last worked, or was first looked at.
	workedAt time.Duration
	// worked says that it has, and noted is the release that [Steps.noteRelease] was given.
	worked bool
	noted  string
}

// Inspector returns the look at the add-ons for one run of the node's monitor. It also
// finds out whether any is to be put back.
func (s *Steps) Inspector() k3s.Inspector {
	return (&inspection{Steps: s, records: map[string]*record{}}).look
}

func (in *inspection) look(ctx context.Context) (faults []actions.Fault) {
	if in.d.InBaseMode() {
		return nil
	}
	if in.definitions == nil {
		in.definitions = &actions.Signal{Relay: in.changed}
		in.d.Kubernetes.Watch(ctx, actions.Query{Kind: kube.CRD}, in.definitions)
	}
	deferred, _ := in.missing() // an unreadable /var/lib is reported as such
	for _, a := range deferred {
		faults = append(faults, actions.Fault{Sentence: a.Loss})
	}
	due := false
	for _, a := range in.kept(deferred) {
		if absent, lacks := in.judge(ctx, a, in.record(a.Name)); len(absent) > 0 {
			if puts, err := in.putsBack(ctx); puts || err != nil {
				faults, due = append(faults, addOnDown.Faultf("The add-on %s is missing from the API: %s", a.Name, listed(absent))), puts
			}
		} else if lacks != "" {
			faults = append(faults, addOnDown.Faultf("The add-on %s does not work: it lacks %s", a.Name, lacks))
		}
	}
	if in.putBack.setDue(due); in.PutBack().Due {
		in.d.Changes.Notify()
	}
	return append(faults, in.judgeIncluded(ctx)...)
}

func (in *inspection) record(name string) *record {
	if in.records[name] == nil {
		in.records[name] = &record{workedAt: in.d.Clock.Uptime()}
	}
	return in.records[name]
}

// judge returns the objects of a stock add-on that are not in the API, or else what it
// lacks to serve this node.
func (in *inspection) judge(ctx context.Context, a addOn, r *record) (absent []actions.Ref, lacks string) {
	if absent, _ = absentOf(ctx, in.api(), a.roots); len(absent) > 0 { // what cannot be read is not absent
		return absent, ""
	}
	if a.lacks != nil {
		lacks = a.lacks(ctx)
	}
	now := in.d.Clock.Uptime()
	if lacks == "" {
		r.workedAt = now
	} else if r.countAt = min(r.countAt, now+recountEvery); now-r.workedAt < recountEvery && len(r.absent) == 0 {
		return nil, lacks // as in every boot, which a count would slow down
	}
	version, err := in.clusterRelease(ctx, a)
	if err != nil {
		return r.absent, lacks
	}
	in.count(ctx, a, version, r)
	if lacks == "" && version != r.noted {
		r.noted = version
		in.d.Tolerate("noting the release of "+a.Name, in.noteRelease(a, version))
	}
	return r.absent, lacks
}

// count asks for each of an add-on's objects if that is due, and else for those that it has missed.
func (in *inspection) count(ctx context.Context, a addOn, version string, r *record) {
	refs, now := r.absent, in.d.Clock.Uptime()
	if r.refs == nil || version != r.version {
		m, _ := in.read(in.sources(a, version)...) // with no manifest, its roots are all that is known of it
		r.version, r.refs, r.countAt = version, append([]actions.Ref{}, m.Refs()...), 0
		r.workloads = slices.DeleteFunc(m.Refs(kube.DaemonSet, kube.Deployment), func(ref actions.Ref) bool { return slices.Contains(a.roots, ref) })
	}
	gone, _ := absentOf(ctx, in.api(), r.workloads)
	if next := in.definitions.Next(); now >= r.countAt || next != r.counted || len(gone) > 0 && len(r.absent) == 0 {
		refs, r.counted, r.countAt = r.refs, next, now+countEvery
	}
	if absent, err := absentOf(ctx, in.d.Kubernetes, refs); err == nil {
		r.absent = absent
	} else {
		r.countAt = now + recountEvery
	}
}

// judgeIncluded leaves an embedder's add-on to its chore, once it has seen it work.
func (in *inspection) judgeIncluded(ctx context.Context) (faults []actions.Fault) {
	for _, i := range in.included {
		switch r := in.record(i.Name); {
		case !wanted(in.d, i.AddOn):
		case i.lost.Load():
			faults = append(faults, actions.Fault{Sentence: i.Loss})
		case !r.worked:
			if lacks := i.missing(ctx); lacks != "" {
				faults = append(faults, addOnDown.Faultf("The add-on %s does not work: it waits for %s", i.Name, lacks))
			} else {
				r.worked = true
			}
		}
	}
	return faults
}

// absentOf returns the objects that are not there, or are being deleted.
func absentOf(ctx context.Context, api actions.Kubernetes, refs []actions.Ref) (absent []actions.Ref, err error) {
	for _, ref := range refs {
		object, err := kube.Get[struct {
			Metadata struct{ DeletionTimestamp string }
		}](ctx, api, ref)
		if kube.IgnoreNotFound(err) != nil {
			return nil, err
		} else if err != nil || object.Metadata.DeletionTimestamp != "" {
			absent = append(absent, ref)
		}
	}
	return absent, nil
}

func listed(refs []actions.Ref) string {
	var names []string
	for _, ref := range refs {
		names = append(names, ref.String())
	}
	return kube.All(names...)
}

// workload is a DaemonSet or a Deployment, as far as it tells whether it serves.
type workload struct {
	Metadata struct{ Name string }
	Status   struct{ DesiredNumberScheduled, CurrentNumberScheduled, AvailableReplicas int }
}

// ownPod is a pod on this node.
type ownPod struct {
	Metadata struct {
		Labels          map[string]string
		OwnerReferences []struct{ Name string }
	}
	Status struct {
		Conditions        kube.Conditions
		ContainerStatuses []struct {
			State struct{ Waiting struct{ Reason string } }
		}
	}
}

func (p ownPod) ready() bool { return p.Status.Conditions.Hold("Ready") }

func (p ownPod) belongsTo(workload string) bool {
	owners := p.Metadata.OwnerReferences
	return len(owners) > 0 && strings.TrimSuffix(owners[0].Name, "-"+p.Metadata.Labels["pod-template-hash"]) == workload
}

func (s *Steps) ownPods(ctx context.Context, namespace string) ([]ownPod, error) {
	return kube.List[ownPod](ctx, s.api(), kube.PodsOn(s.d.Identity().Node, namespace, ""))
}

// idle names the workloads that do not serve this node, of those whose names have one of
// the prefixes. Each prefix must have one. A peer that is down makes no difference.
func (s *Steps) idle(ctx context.Context, kind actions.Kind, namespace string, prefixes ...string) string {
	pods, err := s.ownPods(ctx, namespace)
	var workloads []workload
	if err == nil {
		workloads, err = kube.List[workload](ctx, s.api(), actions.Query{Kind: kind, Namespace: namespace})
	}
	if err != nil {
		return kube.Explain("its "+kind.Name()+"s", err)
	}
	var idle []string
	for _, prefix := range prefixes {
		matching := slices.DeleteFunc(slices.Clone(workloads), func(w workload) bool { return !strings.HasPrefix(w.Metadata.Name, prefix) })
		if len(matching) == 0 {
			matching = []workload{{Metadata: struct{ Name string }{prefix}}}
		}
		for _, w := range matching {
			if own := slices.DeleteFunc(slices.Clone(pods), func(p ownPod) bool { return !p.belongsTo(w.Metadata.Name) }); !w.serves(own) {
				idle = append(idle, actions.Ref{Kind: kind, Namespace: namespace, Name: w.Metadata.Name}.String()+heldUp(own))
			}
		}
	}
	return strings.Join(idle, ", ")
}

// serves trusts this node's pods over the workload's counts, which follow them late.
func (w workload) serves(own []ownPod) bool {
	s := w.Status
	notMeantForHere := len(own) == 0 && s.DesiredNumberScheduled > 0 && s.CurrentNumberScheduled >= s.DesiredNumberScheduled
	return slices.ContainsFunc(own, ownPod.ready) || s.AvailableReplicas > len(own) || notMeantForHere
}

// heldUp returns the kubelet's word for what a container of the pods waits for, in brackets.
func heldUp(pods []ownPod) string {
	for _, pod := range pods {
		for _, container := range pod.Status.ContainerStatuses {
			if reason := container.State.Waiting.Reason; reason != "" {
				return " (" + reason + ")"
			}
		}
	}
	return ""
}
