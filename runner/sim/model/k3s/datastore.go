package k3s

import (
	"errors"
	"slices"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/runner/sim/model/kube"
)

const (
	controllerPace = 2 * time.Second
	controllerIdle = 20 * time.Second // while a controller waits for something outside the API
	nodeGrace      = 40 * time.Second
)

// Datastore is an open SQLite database or an etcd cluster's data, with the
// controllers that its servers run.
type Datastore struct {
	*kube.Store

	fleet   *Fleet
	cluster *Cluster // nil on SQLite
	servers []*Server
	broken  error
	due     time.Duration            // when the controllers next run, or 0
	silent  map[string]time.Duration // since when each Ready node has had no kubelet
	blocked bool                     // in this pass, something waited
}

func rawKey(key string) actions.Ref { return actions.Ref{Kind: kube.Raw, Name: key} }

func noOwner() actions.Ref { return actions.Ref{} }

func (f *Fleet) newDatastore(store *kube.Store, persist func()) *Datastore {
	d := &Datastore{Store: store, fleet: f, silent: map[string]time.Duration{}}
	store.OnWrite = func(o *kube.Object) {
		persist()
		if o.Kind == kube.Node && d.Get(o.Ref) == nil {
			d.Remove(nodePasswordSecret(o.Name))
			if d.cluster != nil {
				d.cluster.release(o)
			}
		}
		f.notify(d, o)
		d.kick()
	}
	return d
}

// Acknowledged reports whether every write so far has reached the disk, or as far as k3s takes it.
func (d *Datastore) Acknowledged() bool { return d.broken == nil }

func (d *Datastore) attach(s *Server) {
	s.Datastore, d.servers = d, append(d.servers, s)
	d.kick()
}

func (d *Datastore) detach(s *Server) {
	d.servers = slices.DeleteFunc(slices.Clone(d.servers), func(other *Server) bool { return other == s })
	d.kick()
}

// kick makes the controllers look at the datastore soon.
func (d *Datastore) kick() { d.schedule(controllerPace) }

func (d *Datastore) schedule(wait time.Duration) {
	site := d.fleet.site
	at := site.Elapsed() + wait
	if d.due != 0 && d.due <= at {
		return
	}
	d.due = at
	site.After(wait, func() {
		if d.due == at {
			d.due = 0
			d.control()
		}
	})
}

func (d *Datastore) control() {
	i := slices.IndexFunc(d.servers, func(s *Server) bool { return s.Ready() == nil })
	if i < 0 {
		if len(d.servers) > 0 {
			d.schedule(controllerIdle)
		}
		return
	}
	leader := d.servers[i]
	d.blocked = false
	if d.cluster != nil && d.cluster.lead(leader) {
		d.schedule(retry)
	}
	for _, node := range d.Of(kube.Node) {
		d.monitor(node, leader)
	}
	d.Reconcile(d)
	if d.blocked {
		d.schedule(controllerIdle)
	}
}

// Heartbeat renews a Node's Lease, for a kubelet on a machine that is not modelled.
func (d *Datastore) Heartbeat(node string) { delete(d.silent, node) }

// monitor keeps a Node's Ready condition, which stays true for a while after
// its kubelet has gone.
func (d *Datastore) monitor(node *kube.Object, leader *Server) {
	if d.cluster != nil {
		d.cluster.dismiss(node)
	}
	if node.Deleting() && slices.Contains(kube.Field[[]any](node, "metadata", "finalizers"), any(memberFinalizer)) {
		d.Remove(node.Ref)
		return
	}
	if s := d.kubelet(node.Name); s != nil && leader.Reaches(s.Machine) {
		delete(d.silent, node.Name)
		ready := s.nodeReady()
		d.blocked = !ready || !s.reviveContainers() || d.blocked
		if ready != node.Condition("Ready") || s.Cluster != nil && !node.Condition("EtcdIsVoter") {
			_ = d.Patch(node.Ref, s.nodeConditions(ready))
		}
		return
	}
	d.blocked = true
	since, known := d.silent[node.Name]
	if now := leader.Site.Elapsed(); !known {
		d.silent[node.Name] = now
	} else if now-since >= nodeGrace {
		_ = d.Patch(node.Ref, kube.At([]any{kube.Doc{"type": "Ready", "status": "Unknown"}}, "status", "conditions"))
	}
}

func (d *Datastore) kubelet(node string) *Server {
	for _, s := range d.servers {
		if s.NodeName == node && s.kubeletUp && s.quorate() {
			return s
		}
	}
	for _, s := range d.fleet.agents { // at most one has the name
		if s.NodeName == node && s.kubeletUp && s.upstream() != nil && s.Datastore == d {
			return s
		}
	}
	return nil
}

// Abandoned implements [kube.Kubelets]. The API server gives each pod five minutes.
func (d *Datastore) Abandoned(node string) bool {
	since, silent := d.silent[node]
	return silent && d.fleet.site.Elapsed()-since >= nodeGrace+5*time.Minute
}

// Runs implements [kube.Kubelets].
func (d *Datastore) Runs(node string, pod *kube.Object) bool {
	s := d.kubelet(node)
	runs := s != nil && d.Pulls(pod) && s.canStart(pod) && s.pulled(pod)
	d.blocked = d.blocked || !runs
	return runs
}

// exec runs a file command in the pod that args name. A pod's files are kept
// as annotations, so that they go with it.
func (d *Datastore) exec(args, command []string) error {
	i := slices.IndexFunc(d.Of(kube.Pod), func(pod *kube.Object) bool { return slices.Contains(args, pod.Name) })
	if i < 0 {
		return errors.New("error from server (NotFound): pod not found")
	}
	pod, file := d.Of(kube.Pod)[i], command[len(command)-1]
	if command[0] != "test" {
		return d.Patch(pod.Ref, kube.At("written", "metadata", "annotations", file))
	}
	if kube.Field[string](pod, "metadata", "annotations", file) == "" {
		return errors.New("command terminated with exit code 1")
	}
	return nil
}
