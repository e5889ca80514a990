// Package kubeclient reaches a node's API server through client-go. It imports
// neither the discovery package nor the Clientset, which would more than double
// the size of the runner.
package kubeclient

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/nodefsm/nodefsm/actions"
)

const (
	fieldManager = "nodefsm"
	readyLimit   = 5 * time.Second
	callLimit    = 30 * time.Second
	maxReport    = 64 << 10
)

// Client implements [actions.Kubernetes]. It is safe for concurrent use.
type Client struct {
	kubeconfig string

	mu      sync.Mutex
	session *session
}

// New returns a client that reads the kubeconfig file at every call.
func New(kubeconfig string) *Client { return &Client{kubeconfig: kubeconfig} }

// Ready implements [actions.Kubernetes].
func (c *Client) Ready(ctx context.Context) error {
	return c.call(ctx, "API server is not ready", readyLimit, func(ctx context.Context, s *session) error {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, s.rest.Get().AbsPath("/readyz").URL().String(), nil)
		if err != nil {
			return err
		}
		response, err := s.http.Do(request)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		report, _ := io.ReadAll(io.LimitReader(response.Body, maxReport))
		if response.StatusCode == http.StatusOK {
			return nil
		}
		return errors.New(cmp.Or(failedChecks(string(report)), response.Status))
	})
}

// failedChecks puts the failures in a report from /readyz into a few words.
func failedChecks(report string) string {
	const shown = 3
	var names []string
	for line := range strings.Lines(report) {
		if check, failed := strings.CutPrefix(line, "[-]"); failed {
			name, _, _ := strings.Cut(strings.TrimSpace(check), " ")
			names = append(names, name)
		}
	}
	switch {
	case len(names) == 0:
		return ""
	case len(names) > shown:
		return fmt.Sprintf("failed checks: %s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
	}
	return "failed checks: " + strings.Join(names, ", ")
}

// Get implements [actions.Kubernetes].
func (c *Client) Get(ctx context.Context, ref actions.Ref) (object json.RawMessage, err error) {
	err = c.call(ctx, "get "+ref.String(), callLimit, func(ctx context.Context, s *session) error {
		object, err = s.get(ctx, ref)
		return err
	})
	return object, err
}

// List implements [actions.Kubernetes].
func (c *Client) List(ctx context.Context, q actions.Query) (items []json.RawMessage, err error) {
	err = c.call(ctx, "list "+q.Kind.Name(), callLimit, func(ctx context.Context, s *session) error {
		objects, err := s.collection(ctx, q.Kind, q.Namespace)
		if err != nil {
			return err
		}
		list, err := objects.List(ctx, selectors(q))
		if err != nil {
			return err
		}
		items = make([]json.RawMessage, len(list.Items))
		for i, item := range list.Items {
			if items[i], err = json.Marshal(item.Object); err != nil {
				return err
			}
		}
		return nil
	})
	return items, err
}

func selectors(q actions.Query) metav1.ListOptions {
	return metav1.ListOptions{LabelSelector: q.Labels, FieldSelector: q.Fields}
}

// Apply implements [actions.Kubernetes].
func (c *Client) Apply(ctx context.Context, ref actions.Ref, object json.RawMessage) error {
	return c.onObject(ctx, "apply", ref, func(ctx context.Context, objects dynamic.ResourceInterface) error {
		options := metav1.PatchOptions{FieldManager: fieldManager, Force: new(true)}
		_, err := objects.Patch(ctx, ref.Name, types.ApplyPatchType, object, options)
		return err
	})
}

// Patch implements [actions.Kubernetes].
func (c *Client) Patch(ctx context.Context, ref actions.Ref, patch json.RawMessage) error {
	return c.onObject(ctx, "patch", ref, func(ctx context.Context, objects dynamic.ResourceInterface) error {
		_, err := objects.Patch(ctx, ref.Name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: fieldManager})
		return err
	})
}

// Delete implements [actions.Kubernetes].
func (c *Client) Delete(ctx context.Context, ref actions.Ref) error {
	return c.onObject(ctx, "delete", ref, func(ctx context.Context, objects dynamic.ResourceInterface) error {
		return objects.Delete(ctx, ref.Name, metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)})
	})
}

// Evict implements [actions.Kubernetes].
func (c *Client) Evict(ctx context.Context, pod actions.Ref) error {
	return c.call(ctx, "evict "+pod.String(), callLimit, func(ctx context.Context, s *session) error {
		eviction, err := json.Marshal(metav1.PartialObjectMetadata{
			TypeMeta:   metav1.TypeMeta{APIVersion: "policy/v1", Kind: "Eviction"},
			ObjectMeta: metav1.ObjectMeta{Namespace: namespaceOf(pod), Name: pod.Name},
		})
		if err != nil {
			return err
		}
		// A refusal asks for a retry, which client-go would sit out in silence.
		return s.rest.Post().MaxRetries(0).
			AbsPath("/api/v1").Namespace(namespaceOf(pod)).Resource("pods").Name(pod.Name).SubResource("eviction").
			SetHeader("Content-Type", "application/json").Body(eviction).Do(ctx).Error()
	})
}

// Rehearse implements [actions.Rehearser], by a dry run.
func (c *Client) Rehearse(ctx context.Context, w actions.Rehearsal) error {
	return c.call(ctx, "rehearse a write of "+w.String(), callLimit, func(ctx context.Context, s *session) error {
		r, err := s.resourceOf(ctx, w.Kind)
		if err != nil {
			return err
		}
		request := s.rest.Patch(types.MergePatchType).Name(w.Name).Body([]byte("{}"))
		if w.Create != nil {
			request = s.rest.Post().SetHeader("Content-Type", "application/json").Body([]byte(w.Create))
		} else if w.Status {
			request.SubResource("status")
		}
		if w.Kubelet != "" {
			request.SetHeader("Impersonate-User", "system:node:"+w.Kubelet).SetHeader("Impersonate-Group", "system:nodes")
		}
		return r.address(request, namespaceOf(w.Ref)).Param("dryRun", metav1.DryRunAll).MaxRetries(0).Do(ctx).Error()
	})
}

// onObject calls op with the collection that holds ref.
func (c *Client) onObject(ctx context.Context, verb string, ref actions.Ref, op func(context.Context, dynamic.ResourceInterface) error) error {
	return c.call(ctx, verb+" "+ref.String(), callLimit, func(ctx context.Context, s *session) error {
		objects, err := s.collection(ctx, ref.Kind, namespaceOf(ref))
		if err != nil {
			return err
		}
		return op(ctx, objects)
	})
}

// call runs op on the current session, within a time limit, and words its error.
func (c *Client) call(ctx context.Context, what string, limit time.Duration, op func(context.Context, *session) error) error {
	ctx, cancel := context.WithTimeoutCause(quiet(ctx), limit, fmt.Errorf("no answer in %v: %w", limit, context.DeadlineExceeded))
	defer cancel()
	s, err := c.connect()
	if err == nil {
		err = op(ctx, s)
	}
	if err == nil {
		return nil
	}
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		err = withURL.Err
	}
	if apierrors.IsNotFound(err) {
		err = notFound{err}
	}
	return fmt.Errorf("%s: %w", what, err)
}

// notFound is [actions.ErrNotFound] in the server's words, which tell a missing
// namespace from a missing object.
type notFound struct{ error }

func (notFound) Is(target error) bool { return target == actions.ErrNotFound }
