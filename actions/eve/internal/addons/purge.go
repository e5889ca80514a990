package addons

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/kube"
)

// A removal first lets an add-on clean up after itself, then deletes it by
// force, and at last goes on without what will not go. These limit the waits.
const (
	operatorLimit = 5 * time.Minute
	// uninstallLimit is a little past the deadline that Longhorn gives its job.
	uninstallLimit = 16 * time.Minute
	purgeLimit     = 5 * time.Minute
)

// await is [kube.Await] as a step of its own towards the state's deadline.
func (s *Steps) await(ctx context.Context, limit time.Duration, missing func() string, watched ...actions.Query) error {
	actions.Progressed(ctx)
	return kube.Await(ctx, s.d.Host, limit, missing, watched...)
}

// insist is [Steps.await] for attempts that are too costly to repeat at once.
func (s *Steps) insist(ctx context.Context, limit time.Duration, attempt func() string) error {
	const pause = 15 * time.Second
	var what string
	var next time.Duration
	return s.await(ctx, limit, func() string {
		if s.d.Clock.Uptime() >= next {
			what = attempt()
			next = s.d.Clock.Uptime() + pause
		}
		return what
	})
}

// goOn puts up with a failure of the add-on, but not with one of the API server.
func (s *Steps) goOn(ctx context.Context, failure error) error {
	if failure == nil || ctx.Err() != nil || s.d.Kubernetes.Ready(ctx) != nil {
		return failure
	}
	actions.Announce(ctx, actions.RemovalForced, "the removal goes on by force: %v", failure)
	return nil
}

// dismiss deletes an add-on's object while its operator can still act on that.
func (s *Steps) dismiss(ctx context.Context, addOn operated) error {
	return s.goOn(ctx, s.await(ctx, operatorLimit, func() string {
		object, err := kube.Get[kube.Object](ctx, s.d.Kubernetes, addOn.object)
		if err == nil {
			_, err = s.d.Kubernetes.Get(ctx, addOn.operator)
		}
		if err == nil && !object.Deleting() {
			err = s.d.Kubernetes.Delete(ctx, addOn.object) // which the add-on's webhook may refuse
		}
		if errors.Is(err, actions.ErrNotFound) {
			return ""
		}
		return kube.Explain(fmt.Sprintf("%v to remove %v", addOn.operator, addOn.object), err)
	}, kube.Only(addOn.object)))
}

// purge deletes an add-on that gets no further say: what it has hooked into the
// API, its manifest and its namespace.
func (s *Steps) purge(ctx context.Context, namespace string, m kube.Manifest) error {
	// The operator goes first, or it would put its hooks back.
	if err := kube.Delete(ctx, s.d.Kubernetes, m.Refs(kube.Deployment, kube.DaemonSet)...); err != nil {
		return err
	}
	if err := s.unhook(ctx, namespace); err != nil {
		return err
	}
	if err := m.Delete(ctx, s.d.Kubernetes); err != nil {
		return err
	}
	if err := kube.Delete(ctx, s.d.Kubernetes, namespaceRef(namespace)); err != nil {
		return err
	}
	return s.awaitPurged(ctx, append(m.Refs(kube.CRD), namespaceRef(namespace)))
}

type backend struct{ Service struct{ Namespace string } }

// hook is an APIService or a configuration of webhooks.
type hook struct {
	kube.Object
	Spec     backend
	Webhooks []webhook
}

type webhook struct{ ClientConfig backend }

// unhook deletes the hooks that are served from a namespace. Without their pods
// they would refuse writes, and keep every namespace from being deleted.
func (s *Steps) unhook(ctx context.Context, namespace string) error {
	for _, kind := range []actions.Kind{kube.APIService, kube.MutatingWebhook, kube.ValidatingWebhook} {
		hooks, err := kube.List[hook](ctx, s.d.Kubernetes, actions.Query{Kind: kind})
		for _, h := range hooks {
			if h.Spec.Service.Namespace == namespace ||
				slices.ContainsFunc(h.Webhooks, func(w webhook) bool { return w.ClientConfig.Service.Namespace == namespace }) {
				err = errors.Join(err, kube.Delete(ctx, s.d.Kubernetes, h.Ref(kind)))
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// awaitPurged waits for deleted definitions and namespaces to go, and takes away
// what holds them back.
func (s *Steps) awaitPurged(ctx context.Context, refs []actions.Ref) error {
	if len(refs) == 0 {
		return nil
	}
	return s.goOn(ctx, s.await(ctx, purgeLimit, func() string {
		var left []string
		refs = slices.DeleteFunc(refs, func(ref actions.Ref) bool {
			object, err := kube.Get[definition](ctx, s.d.Kubernetes, ref)
			switch {
			case errors.Is(err, actions.ErrNotFound):
				return true
			case err == nil && ref.Kind == kube.CRD:
				err = s.dropFinalizers(ctx, object.kind(), func(kube.Object) bool { return true })
			case err == nil:
				err = s.unhook(ctx, ref.Name)
			}
			left = append(left, kube.Explain(ref.String()+" to go", err))
			return false
		})
		return kube.All(left...)
	}, kube.Only(refs[len(refs)-1])))
}

// definition is a CustomResourceDefinition.
type definition struct {
	Spec struct {
		Group    string
		Names    struct{ Kind string }
		Versions []struct {
			Name    string
			Storage bool
		}
	}
}

// kind returns the stored version, which needs no webhook to convert it.
func (d definition) kind() actions.Kind {
	var stored string
	for _, version := range d.Spec.Versions {
		if version.Storage {
			stored = version.Name
		}
	}
	return actions.Kind(d.Spec.Group + "/" + stored + "/" + d.Spec.Names.Kind)
}

func (s *Steps) dropFinalizers(ctx context.Context, kind actions.Kind, chosen func(kube.Object) bool) error {
	objects, err := kube.List[kube.Object](ctx, s.d.Kubernetes, actions.Query{Kind: kind})
	for _, object := range objects {
		if len(object.Finalizers) > 0 && chosen(object) {
			err = errors.Join(err, kube.IgnoreNotFound(kube.Set(ctx, s.d.Kubernetes, object.Ref(kind), nil, "metadata", "finalizers")))
		}
	}
	return err
}
