package kubeclient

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
	"k8s.io/client-go/rest"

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
	r, err := s.resourceOf(ctx, kind)
	if err != nil {
		return nil, err
	}
	if !r.namespaced {
		namespace = ""
	}
	return s.dynamic.Resource(r.GroupVersionResource).Namespace(namespace), nil
}

// get returns an object as the server sent it. The dynamic client would decode
// all of it, only for it to be encoded again.
func (s *session) get(ctx context.Context, ref actions.Ref) (json.RawMessage, error) {
	r, err := s.resourceOf(ctx, ref.Kind)
	if err != nil {
		return nil, err
	}
	return body(r.address(impatient{s.rest}.Get(), namespaceOf(ref)).Name(ref.Name).Do(ctx))
}

// address aims a request at the objects in a namespace, as [session.collection] takes it.
func (r resource) address(request *rest.Request, namespace string) *rest.Request {
	return request.AbsPath(pathOf(r.GroupVersion())).NamespaceIfScoped(namespace, r.namespaced && namespace != "").Resource(r.Resource)
}

func pathOf(version schema.GroupVersion) string {
	if version.Group == "" {
		return "/api/" + version.Version
	}
	return "/apis/" + version.String()
}

// body is Result.Raw with the server's own words in the error.
func body(result rest.Result) ([]byte, error) {
	if err := result.Error(); err != nil {
		return nil, err
	}
	return result.Raw()
}

func (s *session) resourceOf(ctx context.Context, kind actions.Kind) (resource, error) {
	r, ok := s.known(kind)
	if !ok {
		if err := s.discover(ctx, kind.APIVersion()); err != nil && !apierrors.IsNotFound(err) {
			return r, fmt.Errorf("look up %s: %w", kind.APIVersion(), err)
		}
		if r, ok = s.known(kind); !ok {
			return r, fmt.Errorf("kind %s %w", kind, actions.ErrNotFound)
		}
	}
	return r, nil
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
	answer, err := body(s.rest.Get().AbsPath(pathOf(version)).Do(ctx))
	if err != nil {
		return err
	}
	var list metav1.APIResourceList
	if err := json.Unmarshal(answer, &list); err != nil {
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
