//go:build lab

// Package observer times and measures a lab node. It runs in the node, beside
// whichever driver brings that up, and asks the driver nothing.
package observer

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/bench/floor"
	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/standin/kube"
)

// StartFile is made by the entrypoint, just before it turns into the driver.
const StartFile = "/run/bench-start"

// Phase is a part of first boot.
type Phase struct {
	Name string
	Took time.Duration
}

// FirstBoot times the way from the driver's start until the snapshot exists and
// the Node is Ready again.
func FirstBoot(ctx context.Context) (phases []Phase, err error) {
	began, err := awaitFile(ctx, StartFile)
	if err != nil {
		return nil, err
	}
	var api *kube.Client
	var first process
	const lastManifest = "/api/v1/namespaces/kube-system/configmaps/descheduler-policy-configmap"
	for _, phase := range []struct {
		name  string
		await func() error
	}{
		{"Install k3s, and start it", func() (err error) {
			if api, err = floor.Connect(ctx); err == nil {
				first, err = find("k3s server")
			}
			return err
		}},
		{"Await the Node, and apply the add-ons", func() error {
			return floor.Poll(ctx, func() error { _, err := kube.Read[struct{}](ctx, api, lastManifest); return err })
		}},
		{"Await them, and take the snapshot", func() error { _, err := awaitFile(ctx, floor.SnapshotDir); return err }},
		{"Start k3s again, if it was stopped for that", func() error {
			if now, err := find("k3s server"); err == nil && now.pid == first.pid {
				return awaitNode(ctx, time.Time{})
			}
			return awaitNode(ctx, time.Now())
		}},
	} {
		if err := phase.await(); err != nil {
			return nil, fmt.Errorf("%s: %w", phase.name, err)
		}
		now := time.Now()
		phases, began = append(phases, Phase{phase.name, now.Sub(began)}), now
	}
	return phases, nil
}

// Reboot returns the time from the driver's start until containerd, the DHCP
// daemon and the API answer and the Node is Ready.
func Reboot(ctx context.Context) (time.Duration, error) {
	start, err := awaitFile(ctx, StartFile)
	if err != nil {
		return 0, err
	}
	err = errors.Join(awaitNode(ctx, start), floor.Poll(ctx,
		func() error { return floor.Accepts(floor.ContainerdSocket) },
		func() error { return floor.Accepts(floor.DHCPSocket) }))
	return time.Since(start), err
}

// Inventory names the definitions, DaemonSets and Deployments that the node has.
func Inventory(ctx context.Context) (names []string, err error) {
	api, err := floor.Connect(ctx)
	if err != nil {
		return nil, err
	}
	for _, kind := range []kube.Kind{"apiextensions.k8s.io/v1/CustomResourceDefinition", kube.DaemonSet, kube.Deployment} {
		objects, err := api.List(ctx, kind, "", "")
		if err != nil {
			return nil, err
		}
		for _, o := range objects {
			names = append(names, o.Metadata.Name)
		}
	}
	slices.Sort(names)
	return names, nil
}

// Conversion is how a founder's went, counted from the write of the cluster status.
type Conversion struct {
	// FirstAction ends when the first action has written the join parameters.
	FirstAction time.Duration
	// Whole ends when the last one has marked the node as rewired.
	Whole time.Duration
}

// Convert waits for a conversion that has been asked for. It goes by the times of files.
func Convert(ctx context.Context) (Conversion, error) {
	acted, err := awaitFile(ctx, "/var/lib/nodefsm/join.json")
	if err != nil {
		return Conversion{}, err
	}
	// Founding takes this marker away, and rewiring sets it again.
	var rewired time.Time
	err = floor.Poll(ctx, func() (err error) {
		if rewired, err = awaitFile(ctx, "/var/lib/node-labels-initialized"); err == nil && !rewired.After(acted) {
			err = errors.New("the node is not rewired")
		}
		return err
	})
	asked, askedErr := awaitFile(ctx, actions.ClusterStatusTopic)
	return Conversion{acted.Sub(asked), rewired.Sub(asked)}, errors.Join(err, askedErr)
}

func awaitFile(ctx context.Context, name string) (modified time.Time, err error) {
	err = floor.Poll(ctx, func() error {
		info, err := os.Stat(name)
		if err == nil {
			modified = info.ModTime()
		}
		return err
	})
	return modified, err
}

// awaitNode waits until the Node is Ready in this boot and its kubelet has run
// since a given time, if there is one. The condition alone outlasts the kubelet.
func awaitNode(ctx context.Context, since time.Time) error {
	bootID, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return err
	}
	api, err := floor.Connect(ctx)
	if err != nil {
		return err
	}
	type lease struct{ Spec struct{ RenewTime time.Time } }
	type condition struct{ Type, Status string }
	type node struct {
		Status struct {
			Conditions []condition
			NodeInfo   struct{ BootID string }
		}
	}
	return floor.Poll(ctx, func() error {
		if since.IsZero() {
			return nil
		}
		l, err := kube.Read[lease](ctx, api, "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/"+floor.Node)
		if err == nil && l.Spec.RenewTime.Before(since) {
			err = errors.New("the kubelet has not renewed its lease")
		}
		return err
	}, func() error {
		n, err := kube.Read[node](ctx, api, "/api/v1/nodes/"+floor.Node)
		if s := n.Status; err == nil && (s.NodeInfo.BootID != strings.TrimSpace(string(bootID)) || !slices.Contains(s.Conditions, condition{"Ready", "True"})) {
			err = fmt.Errorf("the Node is not Ready in this boot: %+v", s)
		}
		return err
	})
}
