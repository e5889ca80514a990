// Package kube is the stand-ins' Kubernetes client. It shares no code with
// noderunner's, so that a mistake in one is not hidden by the other.
package kube

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path"
	"strings"
	"sync"

	"sigs.k8s.io/yaml"
)

// ErrNotFound says that there is no such object, or no such kind.
var ErrNotFound = errors.New("not found")

// Client calls one API server. Manifests and patches are YAML or JSON.
type Client struct {
	url, tokenFile string
	http           *http.Client
	resources      sync.Map // of "apiVersion/kind" to resource
}

type resource struct {
	Name, Kind string
	Namespaced bool
}

// Ready returns nil if the server's /readyz does.
func (c *Client) Ready(ctx context.Context) error {
	_, err := c.call(ctx, http.MethodGet, "/readyz", "", "")
	return err
}

// Read returns what the server has at a path, for fields that [Object] lacks.
func Read[T any](ctx context.Context, c *Client, location string) (T, error) {
	return decode[T](c.call(ctx, http.MethodGet, location, "", ""))
}

// Get returns an object.
func (c *Client) Get(ctx context.Context, ref Ref) (Object, error) {
	return decode[Object](c.on(ctx, http.MethodGet, ref, "", "", ""))
}

// List returns the objects of a kind that have the labels. An empty namespace
// selects all.
func (c *Client) List(ctx context.Context, kind Kind, namespace, labels string) ([]Object, error) {
	query := "?labelSelector=" + url.QueryEscape(labels)
	list, err := decode[struct{ Items []Object }](c.on(ctx, http.MethodGet, kind.In(namespace, ""), query, "", ""))
	return list.Items, err
}

// Apply creates or updates an object by forced server-side apply.
func (c *Client) Apply(ctx context.Context, manifest string) error {
	ref, err := Identify(manifest)
	if err == nil {
		_, err = c.on(ctx, http.MethodPatch, ref, "?force=true&fieldManager=stand-in", "application/apply-patch+yaml", manifest)
	}
	return err
}

// Ensure creates the objects that are missing, and leaves the others as they are.
func (c *Client) Ensure(ctx context.Context, manifests ...string) error {
	for _, manifest := range manifests {
		ref, err := Identify(manifest)
		if err == nil {
			_, err = c.Get(ctx, ref)
		}
		if errors.Is(err, ErrNotFound) {
			err = c.Apply(ctx, manifest)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Patch applies a merge patch.
func (c *Client) Patch(ctx context.Context, ref Ref, patch string) error {
	_, err := c.on(ctx, http.MethodPatch, ref, "", "application/merge-patch+json", patch)
	return err
}

// PatchStatus applies a merge patch to an object's status.
func (c *Client) PatchStatus(ctx context.Context, ref Ref, status string) error {
	_, err := c.on(ctx, http.MethodPatch, ref, "/status", "application/merge-patch+json", "status: "+status)
	return err
}

// PatchItems applies a strategic merge patch, which merges the items of lists,
// to a built-in object or to one of its subresources, such as "/status".
func (c *Client) PatchItems(ctx context.Context, ref Ref, subresource, patch string) error {
	_, err := c.on(ctx, http.MethodPatch, ref, subresource, "application/strategic-merge-patch+json", patch)
	return err
}

// SetFinalizers replaces an object's finalizers, unless it has changed since it was read.
func (c *Client) SetFinalizers(ctx context.Context, ref Ref, read Object, finalizers []string) error {
	return c.Patch(ctx, ref, fmt.Sprintf("metadata: {resourceVersion: %q, finalizers: [%s]}",
		read.Metadata.ResourceVersion, strings.Join(finalizers, ", ")))
}

// Delete starts deleting an object. A missing one is no error.
func (c *Client) Delete(ctx context.Context, ref Ref) error {
	_, err := c.on(ctx, http.MethodDelete, ref, "?propagationPolicy=Background", "", "")
	if errors.Is(err, ErrNotFound) {
		return nil
	}
	return err
}

func (c *Client) on(ctx context.Context, method string, ref Ref, suffix, contentType, body string) ([]byte, error) {
	group := path.Dir(string(ref.Kind))
	location := "/apis/" + group
	if group == "v1" {
		location = "/api/v1"
	}
	resource, err := c.discover(ctx, location, ref.Kind)
	if err != nil {
		return nil, err
	}
	if resource.Namespaced && ref.Namespace+ref.Name != "" {
		location += "/namespaces/" + cmp.Or(ref.Namespace, "default")
	}
	return c.call(ctx, method, path.Join(location, resource.Name, url.PathEscape(ref.Name))+suffix, contentType, body)
}

func (c *Client) discover(ctx context.Context, location string, kind Kind) (resource, error) {
	if known, ok := c.resources.Load(kind); ok {
		return known.(resource), nil
	}
	list, err := decode[struct{ Resources []resource }](c.call(ctx, http.MethodGet, location, "", ""))
	for _, r := range list.Resources {
		if r.Kind == path.Base(string(kind)) && !strings.Contains(r.Name, "/") {
			c.resources.Store(kind, r)
			return r, nil
		}
	}
	return resource{}, fmt.Errorf("kind %s: %w", kind, cmp.Or(err, ErrNotFound))
}

func (c *Client) call(ctx context.Context, method, location, contentType, body string) (content []byte, err error) {
	if body != "" {
		if content, err = yaml.YAMLToJSON([]byte(body)); err != nil {
			return nil, err
		}
	}
	request, err := http.NewRequestWithContext(ctx, method, c.url+location, bytes.NewReader(content))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", cmp.Or(contentType, "application/json"))
	if c.tokenFile != "" {
		token, err := os.ReadFile(c.tokenFile)
		if err != nil {
			return nil, err
		}
		request.Header.Set("Authorization", "Bearer "+string(token))
	}
	response, err := c.http.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	content, err = io.ReadAll(response.Body)
	switch {
	case response.StatusCode == http.StatusNotFound:
		return nil, fmt.Errorf("%s: %w", location, ErrNotFound)
	case response.StatusCode >= http.StatusMultipleChoices:
		return nil, fmt.Errorf("%s %s: %s: %.300s", method, location, response.Status, content)
	}
	return content, err
}

func decode[T any](data []byte, err error) (T, error) {
	var value T
	if err == nil {
		err = json.Unmarshal(data, &value)
	}
	return value, err
}
