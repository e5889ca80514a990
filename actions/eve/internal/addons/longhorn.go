package addons

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
	"github.com/nodefsm/nodefsm/actions/eve/internal/pillar"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/kube"
)

const (
	longhornNamespace = "longhorn-system"
	longhornManager   = "longhorn-manager"
	longhornPlugin    = "longhorn-csi-plugin"
	longhornFiles     = device.LonghornFiles
	longhornComponent = "longhorn.io/component"

	longhornNodeKind actions.Kind = "longhorn.io/v1beta2/Node"
	engineImageKind  actions.Kind = "longhorn.io/v1beta2/EngineImage"

	// enginePatience is how long Longhorn gets to notice a running engine by itself.
	enginePatience = time.Minute
	// nodePatience is how long it gets to make its own object for a node.
	nodePatience = 2 * time.Minute
)

func inLonghorn(kind actions.Kind) actions.Query {
	return actions.Query{Kind: kind, Namespace: longhornNamespace}
}

func longhornRef(kind actions.Kind, name string) actions.Ref {
	return actions.Ref{Kind: kind, Namespace: longhornNamespace, Name: name}
}

type longhornNode struct {
	kube.Object
	Spec struct {
		Name  string
		Disks map[string]struct{}
	}
	Status struct{ Conditions kube.Conditions }
}

type engineImage struct {
	kube.Object
	Status struct {
		OwnerID           string
		NodeDeploymentMap map[string]bool
	}
}

func (s *Steps) longhorn() addOn {
	return addOn{
		AddOn: actions.AddOn{
			Name: "longhorn", Loss: "Longhorn does not work yet, so applications have no volumes.",
			Wanted: when(s.wantsLonghorn), Files: []string{longhornFiles, longhornSettingsFile, storageClassesFile},
			Apply: onHost(s.InstallLonghorn), Remove: onHost(s.RemoveLonghorn),
			Missing: func(ctx context.Context, _ actions.Host) string { return kube.Explain(s.mendLonghorn(ctx)) },
			Watches: []actions.Query{inLonghorn(kube.DaemonSet), inLonghorn(engineImageKind), inLonghorn(longhornNodeKind), s.instanceManagers()},
		},
		supply: s.supplyLonghorn, marker: device.LonghornDone,
		release: func() component {
			return component{pillar.Longhorn, longhornRef(kube.DaemonSet, longhornManager), s.longhornVersion()}
		},
		footprint: footprint{
			roots: []actions.Ref{longhornRef(kube.DaemonSet, longhornManager)}, lacks: s.longhornLacks,
			manifests: s.longhornManifests, complete: s.completeLonghorn,
		},
	}
}

func (s *Steps) longhornLacks(ctx context.Context) string {
	if idle := kube.All(
		s.idle(ctx, kube.DaemonSet, longhornNamespace, longhornManager, longhornPlugin, "engine-image"),
		s.idle(ctx, kube.Deployment, longhornNamespace, "csi-"),
	); idle != "" {
		return idle
	}
	node, nodeErr := kube.Get[kube.Node](ctx, s.api(), s.nodeRef())
	pods, podsErr := s.ownPods(ctx, longhornNamespace)
	if node.Cordoned || slices.ContainsFunc(pods, func(p ownPod) bool { return p.Metadata.Labels[longhornComponent] == "instance-manager" && p.ready() }) {
		return ""
	}
	return kube.Explain("an instance manager on this node", errors.Join(nodeErr, podsErr))
}

func (s *Steps) longhornManifests(version string) []string {
	if version = cmp.Or(version, s.longhornVersion()); !slices.Contains(s.d.LonghornVersions(), version) {
		return nil
	}
	return []string{strings.Replace(longhornFiles, "*", version, 1)}
}

func (s *Steps) completeLonghorn(ctx context.Context, _ string, names []string) (kube.Manifest, error) {
	m, err := s.read(names...)
	if err != nil {
		return nil, err
	}
	return m, s.prepareLonghorn(ctx, m)
}

// prepareLonghorn sees to the node's disk, and has the manifest use it.
func (s *Steps) prepareLonghorn(ctx context.Context, m kube.Manifest) error {
	return errors.Join(files.MakeDir(s.d.FS, device.Volumes), s.labelNode(ctx), useLabelledDisks(m))
}

func (s *Steps) wantsLonghorn() bool { return s.d.Settings.AddOns.Longhorn && !s.d.InBaseMode() }

// InstallLonghorn applies Longhorn, and gives k3s the storage classes.
// [Steps.AwaitAddOns] sets the marker.
func (s *Steps) InstallLonghorn(ctx context.Context) error {
	if err := s.deployStorageClasses(); err != nil || s.d.Has(device.LonghornDone) {
		return err
	}
	m, err := s.longhornManifest()
	if err != nil {
		return err
	}
	return s.applyLonghorn(ctx, m)
}

func (s *Steps) supplyLonghorn(ctx context.Context) error {
	m, err := s.longhornManifest()
	if err != nil {
		return err
	}
	if due, err := s.toSupply(ctx, m[len(m)-1].Ref, longhornRef(kube.DaemonSet, longhornManager), s.longhornVersion()); !due {
		return err
	}
	return s.applyLonghorn(ctx, m)
}

func (s *Steps) applyLonghorn(ctx context.Context, m kube.Manifest) error {
	if err := s.prepareLonghorn(ctx, m); err != nil {
		return err
	}
	s.warnOfSpace()
	return s.applyForward(ctx, m)
}

// longhornVersion returns the configured one if the image has its manifest, else the image's newest.
func (s *Steps) longhornVersion() string {
	if configured := s.d.Settings.Versions.Longhorn; configured != "" && slices.Contains(s.d.LonghornVersions(), configured) {
		return configured
	}
	return s.d.Shipped().Longhorn
}

func (s *Steps) longhornManifest() (kube.Manifest, error) {
	return s.read(strings.Replace(longhornFiles, "*", s.longhornVersion(), 1))
}

// useLabelledDisks makes Longhorn take its disks from the Node's annotation,
// unless the manifest has a word of its own on that.
func useLabelledDisks(m kube.Manifest) (err error) {
	const key, setting = "default-setting.yaml", "create-default-disk-labeled-nodes:"
	for i, item := range m {
		var config configMap
		if item.Kind != kube.ConfigMap || json.Unmarshal(item.JSON, &config) != nil {
			continue
		}
		if settings, ok := config.Data[key]; ok {
			if !strings.Contains("\n"+settings, "\n"+setting) {
				m[i], err = item.With(setting+" true\n"+settings, "data", key)
			}
			return err
		}
	}
	return fmt.Errorf("%s: holds no ConfigMap with %s", longhornFiles, key)
}

// warnOfSpace says so if Longhorn, which reserves a quarter of the disk, will have little left.
func (s *Steps) warnOfSpace() {
	const wanted = 16 << 30
	if space, err := s.d.FS.Space(device.Volumes); err == nil && space.Free < space.Total/4+wanted {
		s.d.Log.Warn("Longhorn has under 16 GiB for volumes", zap.String("path", device.Volumes), zap.Uint64("free", space.Free), zap.Uint64("total", space.Total))
	}
}

// RepairLonghorn mends the ways in which Longhorn overlooks a node. That
// Longhorn is not ready is no failure of the chore.
func (s *Steps) RepairLonghorn(ctx context.Context) error {
	if !s.keepsLonghorn() {
		return nil
	}
	_, err := s.mendLonghorn(ctx)
	return err
}

// mendLonghorn returns what Longhorn lacks to serve this node, or "" if nothing,
// and sets about the repair if there is one. With an error it names something.
func (s *Steps) mendLonghorn(ctx context.Context) (missing string, err error) {
	name := s.d.Identity().Node
	what := "Longhorn's Node " + name
	nodes, err := s.namedLonghornNodes(ctx)
	if err != nil {
		return what, err
	}
	if missing, err := s.longhornDaemonSets(ctx); missing != "" {
		s.engineMissing.end()
		s.nodeMissing.end()
		return missing, err
	}
	own := slices.IndexFunc(nodes, func(n longhornNode) bool { return n.Name == name })
	if own < 0 {
		if s.nodeMissing.outlasts(s.d.Clock, nodePatience) {
			ref := longhornRef(longhornNodeKind, name)
			spec := map[string]any{"name": name, "allowScheduling": true, "evictionRequested": false, "tags": []string{}}
			err = s.d.Kubernetes.Apply(ctx, ref, kube.NewItem(ref, map[string]any{"spec": spec}).JSON)
		}
		return what, err
	}
	s.nodeMissing.end()
	switch nodes[own].Status.Conditions.Status("Schedulable") {
	case "True":
		if missing, err := s.mendEngines(ctx); missing != "" {
			return missing, err
		}
		pods, err := kube.List[kube.Pod](ctx, s.api(), s.instanceManagers())
		if !slices.ContainsFunc(pods, func(p kube.Pod) bool { return p.Running() && p.Status.Conditions.Hold("Ready") }) {
			return "Longhorn's instance manager on Node " + name, err
		}
		return "", nil
	case "False": // cordoned, so that it is meant to have no engine
		return "", nil
	}
	return what, nil
}

// instanceManagers is the query for the pods that run this node's volumes.
func (s *Steps) instanceManagers() actions.Query {
	return kube.PodsOn(s.d.Identity().Node, longhornNamespace, longhornComponent+"=instance-manager")
}

// namedLonghornNodes lists Longhorn's Nodes, and gives each the spec.name that
// cluster-init.sh leaves out. Without it, Longhorn's sync of a node fails as soon
// as there is a replica on it.
func (s *Steps) namedLonghornNodes(ctx context.Context) ([]longhornNode, error) {
	nodes, err := kube.List[longhornNode](ctx, s.api(), inLonghorn(longhornNodeKind))
	for _, node := range nodes {
		if node.Spec.Name == "" && !node.Deleting() {
			// Longhorn refuses any change to a node that is down with its disks out of step.
			setErr := kube.Set(ctx, s.d.Kubernetes, node.Ref(longhornNodeKind), node.Name, "spec", "name")
			if node.Name == s.d.Identity().Node {
				err = setErr
			}
		}
	}
	return nodes, err
}

// longhornDaemonSets names those that are missing or not ready. There is one for
// each version of the engine.
func (s *Steps) longhornDaemonSets(ctx context.Context) (string, error) {
	sets, err := kube.List[kube.Workload](ctx, s.api(), inLonghorn(kube.DaemonSet))
	var missing []string
	for _, name := range []string{longhornManager, longhornPlugin, "engine-image"} {
		if !slices.ContainsFunc(sets, func(w kube.Workload) bool { return strings.HasPrefix(w.Name, name) }) {
			missing = append(missing, longhornRef(kube.DaemonSet, name).String())
		}
	}
	for _, set := range sets {
		if !set.Up() {
			missing = append(missing, set.Ref(kube.DaemonSet).String())
		}
	}
	return strings.Join(missing, ", "), err
}

func (s *Steps) mendEngines(ctx context.Context) (string, error) {
	node := s.d.Identity().Node
	engines, err := kube.List[engineImage](ctx, s.api(), inLonghorn(engineImageKind))
	if len(engines) == 0 {
		return "an EngineImage in " + longhornNamespace, err
	}
	i := slices.IndexFunc(engines, func(e engineImage) bool { return !e.Status.NodeDeploymentMap[node] })
	if i < 0 {
		s.engineMissing.end()
		return "", nil
	}
	if s.engineMissing.outlasts(s.d.Clock, enginePatience) {
		err = s.restartEngine(ctx, engines[i])
	}
	return fmt.Sprintf("%v on Node %s", engines[i].Ref(engineImageKind), node), err
}

// restartEngine restarts this node's engine, and the manager that has failed to
// notice that it runs.
func (s *Steps) restartEngine(ctx context.Context, engine engineImage) error {
	own := kube.PodsOn(s.d.Identity().Node, longhornNamespace, longhornComponent+"=engine-image")
	pods, err := kube.List[kube.Pod](ctx, s.d.Kubernetes, own)
	if !slices.ContainsFunc(pods, kube.Pod.Running) {
		return err
	}
	s.d.Log.Warn("restarting an engine that Longhorn has overlooked", zap.String("engine", engine.Name), zap.String("owner", engine.Status.OwnerID))
	if err := kube.DeleteAll(ctx, s.d.Kubernetes, own); err != nil || engine.Status.OwnerID == "" {
		return err
	}
	return kube.DeleteAll(ctx, s.d.Kubernetes, kube.PodsOn(engine.Status.OwnerID, longhornNamespace, "app="+longhornManager))
}

// longhornServes reports whether Longhorn's DaemonSets are ready, or the cluster has no Longhorn.
func (s *Steps) longhornServes(ctx context.Context) (bool, error) {
	if managed, err := s.manages(ctx, longhornNamespace); !managed {
		return err == nil, err
	}
	missing, err := s.longhornDaemonSets(ctx)
	return missing == "", err
}
