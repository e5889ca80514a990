//go:build lab

package observer

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strings"
	"sync"

	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/bench/floor"
	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/standin/kube"
)

const (
	// Pods is how many unrelated ones [Crowd] creates.
	Pods = 2000
	// Times is by how much it multiplies the node's own pods and the add-ons' objects.
	Times = 10
)

// Crowd fills the API with objects for which nothing runs, and watches a round of chores.
func Crowd(ctx context.Context) (Usage, error) {
	api, err := floor.Connect(ctx)
	if err != nil {
		return Usage{}, err
	}
	manifests, err := copies(ctx, api)
	if err != nil {
		return Usage{}, err
	}
	for i := range Pods {
		manifests = append(manifests, fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: unrelated-%d},
			spec: {schedulerName: none, containers: [{name: main, image: "busybox:1.36"}]}}`, i))
	}
	if err := applyAll(ctx, api, manifests); err != nil {
		return Usage{}, err
	}
	return settled(ctx, choreRound)
}

// copies returns further ones of each pod, workload and Longhorn Node, under other names and with no owner.
func copies(ctx context.Context, api *kube.Client) (manifests []string, err error) {
	type spec = map[string]json.RawMessage
	for location, idle := range map[string]spec{
		// The pods stay bound to the node, whose kubelet refuses them.
		"/api/v1/pods":                    {"nodeSelector": []byte(`{"nowhere": "true"}`)},
		"/apis/apps/v1/deployments":       {"replicas": []byte("0")},
		"/apis/longhorn.io/v1beta2/nodes": {},
	} {
		list, err := kube.Read[struct {
			APIVersion, Kind string
			Items            []struct {
				Metadata kube.Metadata
				Spec     spec
			}
		}](ctx, api, location)
		if err != nil {
			return nil, err
		}
		for _, item := range list.Items {
			maps.Copy(item.Spec, idle)
			encoded, _ := json.Marshal(item.Spec) // it was JSON before
			for i := range Times - 1 {
				manifests = append(manifests, fmt.Sprintf(`{"apiVersion": %q, "kind": %q, "metadata": {"namespace": %q, "name": "copy-%d-%s"}, "spec": %s}`,
					list.APIVersion, strings.TrimSuffix(list.Kind, "List"), item.Metadata.Namespace, i, item.Metadata.Name, encoded))
			}
		}
	}
	return manifests, nil
}

func applyAll(ctx context.Context, api *kube.Client, manifests []string) error {
	const workers = 8
	var group sync.WaitGroup
	errs := make([]error, workers)
	for w := range workers {
		group.Go(func() {
			for i := w; i < len(manifests) && errs[w] == nil; i += workers {
				errs[w] = api.Apply(ctx, manifests[i])
			}
		})
	}
	group.Wait()
	return errors.Join(errs...)
}
