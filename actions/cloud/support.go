package cloud

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/cloud/internal/kubeenv"
	"github.com/nodefsm/nodefsm/actions/files"
)

// outlookFile stands, in a bundle, for the stored kube-env, which is full of secrets.
const outlookFile = home + "/kube-env/outlook.json"

// Support is what the commands can do on a node, beside its runner or without one.
type Support struct {
	n *instance
	// unread is why the stored kube-env could not be read.
	unread error
}

// NewSupport reads what is stored on host. It changes nothing. The source of the
// kube-env is a file that cfg names, or else that of the last runner, or else that of cfg.
func NewSupport(host actions.Host, cfg Config) Support {
	n := newInstance(host, cfg)
	if cfg.KubeEnv == "" {
		_ = json.Unmarshal([]byte(n.text(sourceFile)), &n.cfg) // without one, cfg stands
	}
	return Support{n, n.loadStored()}
}

// Redact implements [actions.CloudObserver].
func (s Support) Redact(text string) string { return s.n.Redact(text) }

// Outlook is where a node stands, for a plan.
type Outlook struct {
	actions.CloudObservation
	// Up says that a runner has brought the node up on its proven kube-env in this boot.
	Up bool
	// Restarts says that the published kube-env needs another kubelet.
	Restarts bool
	Problems []actions.Problem
}

// Outlook takes a published kube-env that passes the checks as staged. It downloads no release.
func (s Support) Outlook(ctx context.Context) (Outlook, error) {
	n := s.n
	if s.unread != nil {
		return Outlook{}, s.unread
	}
	env := n.env()
	a, err := n.published(ctx)
	var next *kubeenv.Env
	if err == nil && (env == nil || a != env.Attributes) {
		next, err = n.vet(a)
		n.learn(func(k *known) { k.offer, k.staged = &a, next })
	}
	o := s.stored()
	if err != nil {
		o.Problems = append(o.Problems, actions.Problem{Path: n.source(), Message: n.Redact(err.Error()), Remedy: actions.RemedyOf(err)})
	}
	if next != nil {
		o.Server, o.Problems = next.Server != nil, n.notInEffect(next)
		o.Restarts = env != nil && !slices.Equal(n.kubeletInputs(env), n.kubeletInputs(next))
	}
	return o, nil
}

func (s Support) stored() Outlook {
	o := Outlook{CloudObservation: s.n.Observe()}
	o.Up = o.Proven && !o.Trying && o.Undo == "" && files.Present(s.n.host.FS, upFile)
	o.Serving = o.Up
	if env := s.n.env(); env != nil {
		o.Problems = s.n.notInEffect(env)
	}
	return o
}

// OutlookOfCopy is [Support.Outlook] for a bundle, or for a copy of a node's disk.
func (s Support) OutlookOfCopy() (o Outlook, err error) {
	if text := s.n.text(outlookFile); text != "" {
		return o, json.Unmarshal([]byte(text), &o)
	}
	if s.n.env() == nil {
		return o, cmp.Or(s.unread, errors.New("cannot plan: the copy has no kube-env"))
	}
	return s.stored(), s.unread
}

// Evidence returns files for a bundle, by their paths. They hold no secret.
func (s Support) Evidence() map[string][]byte {
	outlook, _ := json.MarshalIndent(s.stored(), "", "  ") // plain values always can be
	evidence := map[string][]byte{outlookFile: outlook}
	if env := s.n.env(); env != nil {
		if description, err := s.n.describe(env); err == nil {
			evidence[home+"/kube-env/as-read.yaml"] = []byte(description)
		}
	}
	return evidence
}

// SetAside lists what a restored backup has replaced, oldest first.
func (s Support) SetAside() ([]actions.ListedAside, error) { return s.n.aside.Listed() }
