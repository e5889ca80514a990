// Package addons is the Kubernetes side of an EVE node: it installs the add-ons,
// removes them for base mode, and keeps them working.
//
// Every step and chore can be cut short and run again. A chore that finds
// nothing to do writes nothing and starts no process.
package addons

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"net/url"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
	"github.com/nodefsm/nodefsm/actions/eve/internal/pillar"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/kube"
)

const (
	systemNamespace = "kube-system"
	// keptDir holds the manifests that were downloaded.
	keptDir = device.VaultDir + "/manifests"
	// configStamp is the annotation by which a changed configuration restarts its pods.
	configStamp = "nodefsm.github.io/config"
)

// Steps implements the parts of [actions.EVE] that are about add-ons. Different
// steps and chores may run at once.
type Steps struct {
	d        *device.Device
	included []*included
	// watched, if set, answers the questions that chores ask every minute. Its signal,
	// changed, has the node looked at.
	watched actions.Kubernetes
	changed *actions.Signal
	// keeping is held while a download is written, since a step and a chore may both have made it.
	keeping sync.Mutex

	// What is known since the runner started.
	bootImageDone, bootImageListed atomic.Bool
	archivesDone, sriovDone        atomic.Bool
	engineMissing, nodeMissing     spell
	nsmounterDone                  atomic.Pointer[[]container]
	update, tie, rename, putBack   job
	// multusToken is the end of the last token for which Multus was restarted.
	multusToken atomic.Int64
	// imagesSince is when the last cure before the imports ended, in Unix time.
	imagesSince atomic.Int64
	// upgrading is the component that the controller was last told is in progress.
	upgrading atomic.Pointer[pillar.Component]
	// vacated says that this tie-breaker lacks only a KubeVirt to confine.
	vacated atomic.Bool
}

// spell times something that goes on without a break.
type spell struct{ since atomic.Int64 } // an uptime, or zero

func (s *spell) end() { s.since.Store(0) }

// outlasts notes that the spell goes on. If it has done so for d, it starts anew and reports true.
func (s *spell) outlasts(clock actions.Clock, d time.Duration) bool {
	now := int64(max(clock.Uptime(), 1))
	s.since.CompareAndSwap(0, now)
	since := s.since.Load()
	return time.Duration(now-since) >= d && s.since.CompareAndSwap(since, 0)
}

// New returns a device's steps.
func New(d *device.Device) *Steps { return &Steps{d: d, changed: new(actions.Signal)} }

// Share has the steps read through the cache of the node's monitor. It is called before any step.
func (s *Steps) Share(cache *kube.Cache) { s.watched, s.changed = cache, &cache.Changed }

func (s *Steps) api() actions.Kubernetes { return cmp.Or(s.watched, s.d.Kubernetes) }

func namespaceRef(name string) actions.Ref { return actions.Ref{Kind: kube.Namespace, Name: name} }

func (s *Steps) hasNamespace(ctx context.Context, name string) (bool, error) {
	return kube.Exists(ctx, s.d.Kubernetes, namespaceRef(name))
}

// manages reports whether the cluster has an add-on of EVE's in a namespace. In
// base mode, whatever is there is someone else's.
func (s *Steps) manages(ctx context.Context, namespace string) (bool, error) {
	if s.d.InBaseMode() {
		return false, nil
	}
	return s.hasNamespace(ctx, namespace)
}

// keepsKubeVirt and keepsLonghorn are for the chores that keep an add-on at work, and install none.
func (s *Steps) keepsKubeVirt() bool {
	return s.wantsKubeVirt() || s.inherits(device.KubeVirtDone, "kubevirt", "cdi")
}

func (s *Steps) keepsLonghorn() bool {
	return s.wantsLonghorn() || s.inherits(device.LonghornDone, "longhorn")
}

// goesByDisk reports whether what first boot has left must tell which add-ons are wanted.
func (s *Steps) goesByDisk() bool { return s.d.Settings.Unknown && !s.d.InBaseMode() }

// inherits reports whether the settings are unknown, and earlier ones asked for an add-on.
func (s *Steps) inherits(done device.Marker, names ...string) bool {
	return s.goesByDisk() && (s.d.Has(done) || slices.ContainsFunc(strings.Split(s.d.Text(string(device.AddOnsMissing)), "\n"), func(name string) bool {
		return slices.Contains(names, name)
	}))
}

// clusterType counts a standalone node as replicated, and one whose add-ons are
// gone as base.
func (s *Steps) clusterType() (actions.ClusterType, error) {
	switch {
	case s.d.InBaseMode():
		return actions.BaseCluster, nil
	case !s.d.Memory().Stage.Clustered():
		return actions.ReplicatedCluster, nil
	}
	join, err := s.d.Join()
	return join.Type, err
}

// mark sets a marker, without syncing the disk if it is set already.
func (s *Steps) mark(m device.Marker) error {
	if s.d.Has(m) {
		return nil
	}
	return s.d.Mark(m)
}

// read returns the objects of several files, in order.
func (s *Steps) read(names ...string) (kube.Manifest, error) {
	var all kube.Manifest
	for _, name := range names {
		m, err := kube.Read(s.d.FS, name)
		if err != nil {
			return nil, err
		}
		all = append(all, m...)
	}
	return all, nil
}

func (s *Steps) applyFiles(ctx context.Context, names ...string) error {
	m, err := s.read(names...)
	if err != nil {
		return err
	}
	return m.Apply(ctx, s.d.Host)
}

// published is the URL of a manifest.
type published string

func release(base, version, name string) published {
	return published(strings.TrimSuffix(base, "/") + "/" + version + "/" + name)
}

// kept returns where the manifest is kept once it has been downloaded.
func (p published) kept() string {
	_, rest, _ := strings.Cut(string(p), "://")
	return path.Join(keptDir, url.PathEscape(rest))
}

// download returns a published manifest. It needs the network only the first time.
func (s *Steps) download(ctx context.Context, p published) (kube.Manifest, error) {
	m, err := kube.Read(s.d.FS, p.kept())
	if err == nil {
		return m, nil
	}
	content, err := s.d.Fetcher().Read(ctx, string(p), kube.ManifestLimit, func(content []byte) (err error) {
		m, err = kube.Parse(content)
		return err
	})
	if err != nil {
		return nil, err
	}
	s.keeping.Lock()
	defer s.keeping.Unlock()
	return m, files.Write(s.d.FS, p.kept(), content, 0o644)
}

func (s *Steps) applyPublished(ctx context.Context, p published) error {
	m, err := s.download(ctx, p)
	if err != nil {
		return err
	}
	return s.applyForward(ctx, m)
}

// stamp annotates a manifest's ConfigMaps and the pods of its workloads with a
// digest of their configuration. Applying it then restarts the pods exactly
// when that has changed, wherever an earlier attempt was cut.
func stamp(m kube.Manifest, config string) (err error) {
	digest := configDigest(config)
	for i, item := range m {
		switch item.Kind {
		case kube.ConfigMap:
			m[i], err = item.With(digest, "metadata", "annotations", configStamp)
		case kube.DaemonSet, kube.Deployment:
			m[i], err = item.With(digest, "spec", "template", "metadata", "annotations", configStamp)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func configDigest(config string) string { return fmt.Sprintf("%.8x", sha256.Sum256([]byte(config))) }
