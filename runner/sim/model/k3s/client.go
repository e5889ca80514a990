package k3s

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/runner/sim/model/kube"
	"github.com/nodefsm/nodefsm/runner/sim/model/machine"
)

// Client is an [actions.Kubernetes] for the k3s on one machine.
type Client struct {
	fleet   *Fleet
	machine *machine.Machine
	before  func(ctx context.Context, write string) error
	watches []watch
}

type watch struct {
	ctx     context.Context
	query   actions.Query
	changed *actions.Signal
}

// NewClient returns a client that replaces the machine's earlier one. It calls
// before ahead of each request, with a description if the request would write.
// An error from before fails the request.
func (f *Fleet) NewClient(m *machine.Machine, before func(ctx context.Context, write string) error) *Client {
	c := &Client{fleet: f, machine: m, before: before}
	f.clients = append(slices.DeleteFunc(f.clients, func(old *Client) bool { return old.machine == m }), c)
	return c
}

// k3s returns the machine's live server or agent, or nil.
func (c *Client) k3s() *Server { return cmp.Or(c.fleet.servers[c.machine], c.fleet.agents[c.machine]) }

// API returns the datastore that a machine's kubeconfig gives access to now.
func (f *Fleet) API(m *machine.Machine) (*Datastore, error) {
	s, err := f.connect(m)
	if err != nil {
		return nil, err
	}
	return s.Datastore, nil
}

var errRefused = errors.New("dial tcp 127.0.0.1:6443: connect: connection refused")

func (f *Fleet) connect(m *machine.Machine) (*Server, error) {
	s := f.servers[m]
	if agent := f.agents[m]; agent != nil {
		return agent.connectAsKubelet()
	} else if s == nil {
		return nil, errRefused
	}
	kubeconfig, err := m.Read(Kubeconfig)
	if err != nil {
		return nil, err
	}
	if s.kubeconfig != "" && kubeconfig != s.kubeconfig {
		return nil, errors.New("tls: failed to verify certificate: x509: certificate signed by unknown authority")
	}
	return s, s.readable()
}

func (c *Client) open(ctx context.Context, verb string, ref actions.Ref) (*Datastore, error) {
	if err := c.before(ctx, ""); err != nil {
		return nil, err
	}
	d, err := c.fleet.API(c.machine)
	if agent := c.fleet.agents[c.machine]; err == nil && agent != nil && (ref.Name != "" || verb != "") {
		err = agent.authorize(verb, actions.Query{Kind: ref.Kind, Fields: "metadata.name=" + ref.Name})
	}
	if err == nil && verb != "" {
		err = c.before(ctx, verb+" "+ref.String())
	}
	if err != nil {
		return nil, fmt.Errorf("%v: %w", ref, err)
	}
	return d, nil
}

// write makes a request that changes the datastore, with a JSON body or none.
func (c *Client) write(ctx context.Context, verb string, ref actions.Ref, body json.RawMessage, do func(*Datastore, kube.Doc) error) error {
	d, err := c.open(ctx, verb, ref)
	if err != nil {
		return err
	}
	if err := d.cluster.corruption(); err != nil {
		return fmt.Errorf("%v: %w", ref, err)
	} else if body != nil && d.full() {
		return fmt.Errorf("%v: %w", ref, errNoSpace)
	}
	var doc kube.Doc
	if body != nil {
		doc, err = c.fleet.cache.documents.get(string(body), func(string) (doc kube.Doc, err error) {
			err = json.Unmarshal(body, &doc)
			return doc, err
		})
		if err != nil {
			return fmt.Errorf("%v: %w", ref, err)
		}
	}
	return errors.Join(do(d, doc), d.broken)
}

// Ready implements [actions.Kubernetes].
func (c *Client) Ready(ctx context.Context) error {
	if err := c.before(ctx, ""); err != nil {
		return err
	}
	_, err := c.fleet.connect(c.machine)
	return err
}

// Get implements [actions.Kubernetes].
func (c *Client) Get(ctx context.Context, ref actions.Ref) (json.RawMessage, error) {
	d, err := c.open(ctx, "", ref)
	if err != nil {
		return nil, err
	}
	if s := c.k3s(); ref.Namespace == leaseNamespace && ref.Name == s.NodeName {
		return s.nodeLease(ref)
	}
	o, err := d.Lookup(ref)
	if err != nil {
		return nil, err
	}
	return o.JSON(), nil
}

// List implements [actions.Kubernetes].
func (c *Client) List(ctx context.Context, q actions.Query) ([]json.RawMessage, error) {
	d, err := c.open(ctx, "", actions.Ref{Kind: q.Kind, Namespace: q.Namespace})
	if err != nil {
		return nil, err
	}
	if agent := c.fleet.agents[c.machine]; agent != nil && agent.authorize("", q) != nil {
		return nil, agent.authorize("", q)
	}
	objects, err := d.List(q)
	encoded := make([]json.RawMessage, len(objects))
	for i, o := range objects {
		encoded[i] = o.JSON()
	}
	return encoded, err
}

// Apply implements [actions.Kubernetes].
func (c *Client) Apply(ctx context.Context, ref actions.Ref, object json.RawMessage) error {
	return c.write(ctx, "apply", ref, object, func(d *Datastore, doc kube.Doc) error { return d.Apply(ref, doc) })
}

// Patch implements [actions.Kubernetes].
func (c *Client) Patch(ctx context.Context, ref actions.Ref, patch json.RawMessage) error {
	return c.write(ctx, "patch", ref, patch, func(d *Datastore, doc kube.Doc) error { return d.Patch(ref, doc) })
}

// Delete implements [actions.Kubernetes].
func (c *Client) Delete(ctx context.Context, ref actions.Ref) error {
	return c.write(ctx, "delete", ref, nil, func(d *Datastore, _ kube.Doc) error { return d.Delete(ref) })
}

// Evict implements [actions.Kubernetes].
func (c *Client) Evict(ctx context.Context, pod actions.Ref) error {
	return c.write(ctx, "evict", pod, nil, func(d *Datastore, _ kube.Doc) error { return d.Evict(pod) })
}

// Watch implements [actions.Kubernetes].
func (c *Client) Watch(ctx context.Context, q actions.Query, changed *actions.Signal) {
	c.watches = slices.DeleteFunc(c.watches, func(w watch) bool { return w.ctx.Err() != nil })
	c.watches = append(c.watches, watch{ctx, q, changed})
}

// notify wakes the watches that see a write.
func (f *Fleet) notify(d *Datastore, o *kube.Object) {
	for _, c := range f.clients {
		if s := c.k3s(); s == nil || s.Datastore != d {
			continue
		}
		for _, w := range c.watches {
			if o.Matches(w.query) && w.ctx.Err() == nil {
				w.changed.Notify()
			}
		}
	}
}

// notifyAll wakes every watch, as a broken or renewed connection does.
func (f *Fleet) notifyAll() {
	for _, c := range f.clients {
		for _, w := range c.watches {
			if w.ctx.Err() == nil {
				w.changed.Notify()
			}
		}
	}
}

// Keys lists the keys with a prefix, among those that are no API object.
func (d *Datastore) Keys(prefix string) []string {
	var keys []string
	for _, o := range d.Of(kube.Raw) {
		key := o.Name
		if key == bootstrapKey { // storageKey in k3s's pkg/cluster/encrypt.go
			key = fmt.Sprintf("%s/%.6x", key, sha256.Sum256([]byte(StoredPassword(d.Store))))
		}
		if strings.HasPrefix(key, prefix) {
			keys = append(keys, key)
		}
	}
	return keys
}
