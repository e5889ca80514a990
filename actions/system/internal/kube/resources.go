package kube

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"

	"github.com/nodefsm/nodefsm/actions"
)

// resource is where a server keeps the objects of a kind.
type resource struct {
	schema.GroupVersionResource
	namespaced bool
}

// collection returns the objects of a kind in a namespace, or in all if that is
// empty. A kind that has no namespaces ignores it.
func (s *session) collection(ctx context.Context, kind actions.Kind, namespace string) (dynamic.ResourceInterface, error) {
	r, ok := s.known(kind)
	if !ok {
		if err := s.discover(ctx, kind.APIVersion()); err != nil && !apierrors.IsNotFound(err) {
			return nil, fmt.Errorf("look up %s: %w", kind.APIVersion(), err)
		}
		if r, ok = s.known(kind); !ok {
			return nil, fmt.Errorf("kind %s %w", kind, actions.ErrNotFound)
		}
	}
	if !r.namespaced {
		namespace = ""
	}
	return s.dynamic.Resource(r.GroupVersionResource).Namespace(namespace), nil
}

func namespaceOf(ref actions.Ref) string { return cmp.Or(ref.Namespace, metav1.NamespaceDefault) }

func (s *session) known(kind actions.Kind) (resource, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	r, ok := s.resources[kind]
	return r, ok
}

// discover learns the kinds of one API version. Asking for no others keeps a
// broken aggregated API from getting in the way.
func (s *session) discover(ctx context.Context, apiVersion string) error {
	version, err := schema.ParseGroupVersion(apiVersion)
	if err != nil {
		return err
	}
	root := "/apis"
	if version.Group == "" {
		root = "/api"
	}
	result := s.rest.Get().AbsPath(root, apiVersion).Do(ctx)
	if err := result.Error(); err != nil {
		return err
	}
	body, _ := result.Raw()
	var list metav1.APIResourceList
	if err := json.Unmarshal(body, &list); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range list.APIResources {
		if !strings.Contains(r.Name, "/") { // not a subresource
			s.resources[actions.Kind(apiVersion+"/"+r.Kind)] = resource{version.WithResource(r.Name), r.Namespaced}
		}
	}
	return nil
}
