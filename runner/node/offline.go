package node

import (
	"errors"
	"path"
	"strings"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/redact"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/runner"
)

// Offline is a node as its commands see it, with or without a runner. Of its
// [Tools], Redact, Examine, Evidence and Describe are never nil.
type Offline struct {
	Tools
	n *Node
	// flaw is what is wrong with the profile, and problems what is wrong with the record.
	flaw     error
	problems []actions.Problem
}

func (p Profile[E, M]) offline(table func() (*fsm.Table, error), host actions.Host, opts Options) *Offline {
	machine, flaw := table()
	store := &readOnly[M]{fs: host.FS, dir: p.StoreDir}
	err := store.Load() // without a record, a runner would also start from nothing
	env := Env[M]{Host: host, Options: opts, Machine: machine, Store: store, Node: atRest{store.State()}}
	o := &Offline{n: newNode(host, p.StoreDir, machine, opts), flaw: flaw, problems: []actions.Problem{}}
	if file := path.Join(p.StoreDir, runner.StateFile); files.IgnoreMissing(err) != nil {
		o.problems = append(o.problems, actions.Problem{Path: file, Message: strings.TrimPrefix(err.Error(), file+": ")})
	}
	var own Tools
	if p.Inspect != nil {
		own = p.Inspect(env)
	}
	if flaw == nil && (own.Redact == nil || own.Aside == nil) {
		if parts, err := p.open(env); err == nil { // else no runner can have started
			own = parts.complete(own)
		}
	}
	o.Tools = own
	o.Redact, o.Examine, o.Forecast = redact.Keys, p.examiner(env, own), p.forecaster(env, own)
	if own.Redact != nil {
		o.Redact = func(text string) string { return redact.Keys(own.Redact(text)) }
	}
	if own.Evidence == nil {
		o.Evidence = func() map[string][]byte { return map[string][]byte{} }
	}
	if own.Describe == nil {
		o.Describe = func(*Status) {}
	}
	return o
}

// complete gives the commands what a profile has declared only for its runner.
func (p Parts[E, M]) complete(t Tools) Tools {
	if t.Redact == nil && p.Redact != nil {
		t.Redact = func(text string) string { return p.Redact(p.Steps, text) }
	}
	if t.Aside == nil && p.Aside != nil {
		t.Aside = func() (AsideControl, error) { return p.Aside, nil }
	}
	return t
}

func (p Profile[E, M]) examiner(env Env[M], own Tools) func() []actions.Finding {
	return func() (findings []actions.Finding) {
		if own.Examine != nil {
			findings = own.Examine()
		} else {
			findings = append(findings, actions.ExamineSpace(env.FS, path.Dir(p.StoreDir)))
		}
		for _, e := range p.extensions {
			if e.Examine != nil {
				findings = append(findings, e.Examine(env.Host)...)
			}
		}
		return findings
	}
}

// Pause is [Node.Pause], for the next runner.
func (o *Offline) Pause() error { return o.n.Pause() }

// Resume is [Node.Resume], for the next runner.
func (o *Offline) Resume() error { return o.n.Resume() }

// Paused reports whether the next runner would be held.
func (o *Offline) Paused() bool { return o.n.Paused() }

// Note adds a line to the history. The text must hold no secret.
func (o *Offline) Note(text string) {
	o.n.record(runner.Entry{Time: o.n.host.Clock.Now(), Machine: o.n.table.Name(), Note: text})
}

// readOnly is the [Store] of a node's commands.
type readOnly[M any] struct {
	fs     actions.FS
	dir    string
	record runner.Record[M]
}

func (r *readOnly[M]) Load() (err error) {
	r.record, err = runner.ReadRecord[M](r.fs, r.dir)
	return err
}

func (r *readOnly[M]) State() fsm.State       { return r.record.State }
func (r *readOnly[M]) Interrupted() fsm.State { return r.record.Interrupted }
func (r *readOnly[M]) Memory() M              { return r.record.Payload }
func (*readOnly[M]) Amend(func(M) M) error    { return errors.ErrUnsupported }

// atRest is the [View] of a plan: the node is in its stored state, and its services are well.
type atRest struct{ state fsm.State }

func (a atRest) State() fsm.State              { return a.state }
func (atRest) Service(fsm.Service) ServiceView { return ServiceView{Alive: true, Healthy: true} }
func (atRest) Paused() bool                    { return false }
