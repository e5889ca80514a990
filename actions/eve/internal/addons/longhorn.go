package addons

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/afero"
	"go.uber.org/zap"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/internal/kube"
)

const (
	longhornNamespace = "longhorn-system"
	longhornManager   = "longhorn-manager"
	longhornPlugin    = "longhorn-csi-plugin"
	longhornFiles     = "/etc/lh-cfg-*.yaml"

	longhornNodeKind actions.Kind = "longhorn.io/v1beta2/Node"
	engineImageKind  actions.Kind = "longhorn.io/v1beta2/EngineImage"

	// enginePatience is how long Longhorn gets to notice a running engine by itself.
	enginePatience = time.Minute
)

func inLonghorn(kind actions.Kind) actions.Query {
	return actions.Query{Kind: kind, Namespace: longhornNamespace}
}

func longhornRef(kind actions.Kind, name string) actions.Ref {
	return actions.Ref{Kind: kind, Namespace: longhornNamespace, Name: name}
}

type longhornNode struct {
	Spec   struct{ Disks map[string]struct{} }
	Status struct{ Conditions kube.Conditions }
}

type engineImage struct {
	kube.Object
	Status struct {
		OwnerID           string
		NodeDeploymentMap map[string]bool
	}
}

// InstallLonghorn applies Longhorn, and gives k3s the storage classes and the
// NVIDIA plugin. [Steps.AwaitAddOns] sets the marker.
func (s *Steps) InstallLonghorn(ctx context.Context) error {
	if files.Present(s.d.FS, nvidiaDir) {
		if err := s.deploy(nvidiaFile); err != nil {
			return err
		}
	}
	if !s.wantsLonghorn() {
		return nil
	}
	if err := s.deployStorageClasses(); err != nil || s.d.Has(device.LonghornDone) {
		return err
	}
	m, err := s.longhornManifest()
	if err != nil {
		return err
	}
	if err := errors.Join(files.MakeDir(s.d.FS, device.Volumes), s.labelNode(ctx), useLabelledDisks(m)); err != nil {
		return err
	}
	s.warnOfSpace()
	if err := m.Apply(ctx, s.d.Host); err != nil {
		return err
	}
	return s.d.Sync()
}

// longhornManifest returns the configured version's, or else the one that the image holds.
func (s *Steps) longhornManifest() (kube.Manifest, error) {
	name := strings.Replace(longhornFiles, "*", s.d.Settings.Versions.Longhorn, 1)
	if held, _ := afero.Glob(s.d.FS, longhornFiles); len(held) > 0 && !slices.Contains(held, name) {
		name = held[len(held)-1]
	}
	return s.read(name)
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

// RepairLonghorn mends the two ways in which Longhorn overlooks a node. That
// Longhorn is not ready is no failure of the chore.
func (s *Steps) RepairLonghorn(ctx context.Context) error {
	if !s.wantsLonghorn() {
		return nil
	}
	_, err := s.mendLonghorn(ctx)
	return err
}

// mendLonghorn returns what Longhorn lacks to serve this node, or "" if nothing,
// and sets about the repair if there is one. With an error it names something.
func (s *Steps) mendLonghorn(ctx context.Context) (missing string, err error) {
	if missing, err := s.longhornDaemonSets(ctx); missing != "" {
		s.engineMissingSince.Store(0)
		return missing, err
	}
	name := s.d.Identity().Node
	ref, what := longhornRef(longhornNodeKind, name), "Longhorn's Node "+name
	node, err := kube.Get[longhornNode](ctx, s.d.Kubernetes, ref)
	if errors.Is(err, actions.ErrNotFound) {
		spec := map[string]any{"allowScheduling": true, "evictionRequested": false, "tags": []string{}}
		err = s.d.Kubernetes.Apply(ctx, ref, kube.NewItem(ref, map[string]any{"spec": spec}).JSON)
	}
	switch node.Status.Conditions.Status("Schedulable") {
	case "True":
		return s.mendEngines(ctx)
	case "False": // cordoned, so that it is meant to have no engine
		return "", nil
	}
	return what, err
}

// longhornDaemonSets names those that are missing or not ready. There is one for
// each version of the engine.
func (s *Steps) longhornDaemonSets(ctx context.Context) (string, error) {
	sets, err := kube.List[kube.Workload](ctx, s.d.Kubernetes, inLonghorn(kube.DaemonSet))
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
	engines, err := kube.List[engineImage](ctx, s.d.Kubernetes, inLonghorn(engineImageKind))
	if len(engines) == 0 {
		return "an EngineImage in " + longhornNamespace, err
	}
	i := slices.IndexFunc(engines, func(e engineImage) bool { return !e.Status.NodeDeploymentMap[node] })
	if i < 0 {
		s.engineMissingSince.Store(0)
		return "", nil
	}
	now := max(s.d.Clock.Uptime(), 1)
	s.engineMissingSince.CompareAndSwap(0, int64(now))
	if now-time.Duration(s.engineMissingSince.Load()) >= enginePatience {
		s.engineMissingSince.Store(0)
		err = s.restartEngine(ctx, engines[i])
	}
	return fmt.Sprintf("%v on Node %s", engines[i].Ref(engineImageKind), node), err
}

// restartEngine restarts this node's engine, and the manager that has failed to
// notice that it runs.
func (s *Steps) restartEngine(ctx context.Context, engine engineImage) error {
	own := kube.PodsOn(s.d.Identity().Node, longhornNamespace, "longhorn.io/component=engine-image")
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
