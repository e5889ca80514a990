package addons

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/kube"
)

const (
	// releasesDir has a note for each add-on, of the release that was last seen to work.
	releasesDir = device.OwnDir + "/addons/releases"
	// putBackRest is the least time between two returns, so that whoever deletes an add-on
	// again and again cannot keep the node busy.
	putBackRest = 20 * time.Second
)

// footprint is how a stock add-on shows in the API.
type footprint struct {
	// roots are the objects that any release of it has.
	roots []actions.Ref
	// lacks, if set, names what keeps it from serving this node.
	lacks func(context.Context) string
	// manifests returns the files that hold a release, or none if the image lacks that one.
	manifests func(version string) []string
	// complete, if set, makes of those files the objects that are to be applied.
	complete func(ctx context.Context, version string, files []string) (kube.Manifest, error)
}

// shippedAs is [footprint.manifests] for the files of the image's release, or with nil of an add-on that has none.
func shippedAs(shipped func() string, names ...string) func(string) []string {
	return func(version string) []string {
		if shipped != nil && compare(version, shipped()) != level {
			return nil
		}
		return names
	}
}

// kept returns the stock add-ons that this node has had at work, and is to go on having.
func (s *Steps) kept(deferred []addOn) []addOn {
	return slices.DeleteFunc(s.addOns(), func(a addOn) bool {
		unwanted := !a.Wanted(s.d.Host) && (a.marker == "" || !s.goesByDisk())
		return a.manifests == nil || unwanted || a.marker != "" && !s.d.Has(a.marker) ||
			slices.ContainsFunc(deferred, func(other addOn) bool { return other.Name == a.Name })
	})
}

// putsBack is false in a base cluster, where a member may be removing what is missing.
func (s *Steps) putsBack(ctx context.Context) (bool, error) {
	clusterType, err := s.clusterType()
	if err != nil || clusterType != actions.UnspecifiedCluster {
		return err == nil && clusterType == actions.ReplicatedCluster, err
	}
	registered, err := s.d.Registered(ctx) // as in [Steps.KeepStorageManifests]
	return err == nil && !registered, err
}

// clusterRelease returns the one that the cluster runs, or else the last that it was seen to.
func (s *Steps) clusterRelease(ctx context.Context, a addOn) (string, error) {
	if a.release == nil {
		return "", nil
	}
	live, err := kube.Get[kube.Workload](ctx, s.api(), a.release().workload)
	if errors.Is(err, actions.ErrNotFound) {
		return s.d.Text(string(noteOf(releasesDir, a.Name))), nil
	}
	return live.Version(), err
}

// copyOf is where a release's manifest outlasts the image that has brought it.
func copyOf(a addOn, version string) string { return path.Join(keptDir, a.Name+"@"+version+".yaml") }

// sources returns the files to read a release from. They may not exist.
func (s *Steps) sources(a addOn, version string) []string {
	if names := a.manifests(version); names != nil {
		return names
	}
	return []string{copyOf(a, version)}
}

// noteRelease keeps what it takes to put a working release back under another image.
func (s *Steps) noteRelease(a addOn, version string) error {
	note := noteOf(releasesDir, a.Name)
	if names := a.manifests(version); len(names) == 1 && !strings.HasPrefix(names[0], keptDir) {
		if err := files.Mirror(s.d.FS, names[0], copyOf(a, version), kube.ManifestLimit, 0o644); err != nil {
			return err
		}
	}
	if s.d.Text(string(note)) == version {
		return nil
	}
	return s.d.Note(note, version)
}

// PutBack gives [actions.Observation.PutBack].
func (s *Steps) PutBack() actions.Job { return s.putBack.observe(s.d.Clock) }

// PutBackAddOns implements [actions.AddOnRestorer]. Members may do this at once: each
// makes only what is absent, and from the same release.
func (s *Steps) PutBackAddOns(ctx context.Context) error {
	return s.putBack.step(ctx, func(ctx context.Context) error {
		deferred, missingErr := s.missing()
		puts, err := s.putsBack(ctx)
		if err = errors.Join(err, files.IgnoreMissing(missingErr)); err == nil && puts {
			for _, a := range s.kept(deferred) {
				err = errors.Join(err, s.putBackAddOn(ctx, a))
			}
		}
		if err == nil {
			s.putBack.finish(s.d.Clock, putBackRest)
		}
		return err
	})
}

// PostponePutBack implements [actions.AddOnRestorer].
func (s *Steps) PostponePutBack(context.Context) error {
	s.putBack.postpone(s.d.Clock)
	return nil
}

func (s *Steps) putBackAddOn(ctx context.Context, a addOn) error {
	version, err := s.clusterRelease(ctx, a)
	if err != nil {
		return err
	}
	known, _ := s.read(s.sources(a, version)...) // as in a count
	others := slices.DeleteFunc(known.Refs(), func(ref actions.Ref) bool { return slices.Contains(a.roots, ref) })
	absent, err := absentOf(ctx, s.d.Kubernetes, slices.Concat(a.roots, others))
	if len(absent) == 0 {
		return err
	}
	m, err := s.manifestOf(ctx, a, version)
	whole := errors.Is(err, fs.ErrNotExist) && a.release != nil && compare(version, a.release().wanted) == behind
	if whole { // which is the update that was due anyway
		version = a.release().wanted
		m, err = s.manifestOf(ctx, a, version)
	}
	what := strings.TrimSpace(a.Name + " " + version)
	if err != nil {
		return fmt.Errorf("the manifest of %s: %w", what, err)
	}
	if err := s.refill(ctx, m, whole); err != nil {
		return fmt.Errorf("%s: %w", what, err)
	}
	actions.Announce(ctx, actions.AddOnPutBack, "the add-on %s is put back; it lacked %s", what, listed(absent))
	return s.redoTieBreaker(ctx)
}

func (s *Steps) manifestOf(ctx context.Context, a addOn, version string) (kube.Manifest, error) {
	if a.complete != nil {
		return a.complete(ctx, version, s.sources(a, version))
	}
	return s.read(s.sources(a, version)...)
}

// refill applies the objects that are absent, or all, once any deletion of them is over.
func (s *Steps) refill(ctx context.Context, m kube.Manifest, all bool) (failure error) {
	err := s.await(ctx, purgeLimit, func() string {
		var absent kube.Manifest
		var going []actions.Ref
		for _, item := range m {
			switch object, err := kube.Get[kube.Object](ctx, s.d.Kubernetes, item.Ref); {
			case kube.IgnoreNotFound(err) != nil:
				return kube.Explain(item.String(), err)
			case object.Deleting():
				going = append(going, item.Ref)
			case err != nil || all:
				absent = append(absent, item)
			}
		}
		if slices.ContainsFunc(going, func(ref actions.Ref) bool { return ref.Kind == kube.Namespace || ref.Kind == kube.CRD }) {
			return kube.Explain(listed(going)+" to go", s.letGo(ctx, m, going))
		}
		// An operator that is back can finish the deletion of its own object.
		if failure = absent.Apply(ctx, s.d.Host); failure != nil || len(going) == 0 {
			return ""
		}
		return listed(going) + " to go"
	})
	return errors.Join(err, failure)
}

// letGo takes away what keeps a deleted namespace or definition from going: the hooks and
// the finalizers of an operator that has gone with it.
func (s *Steps) letGo(ctx context.Context, m kube.Manifest, going []actions.Ref) (err error) {
	for _, ref := range going {
		if ref.Kind == kube.Namespace {
			err = errors.Join(err, s.unhook(ctx, ref.Name))
		}
	}
	for _, ref := range m.Refs(kube.CRD) {
		crd, getErr := kube.Get[definition](ctx, s.d.Kubernetes, ref)
		if getErr == nil {
			getErr = s.dropFinalizers(ctx, crd.kind(), func(o kube.Object) bool {
				return slices.Contains(going, ref) || slices.Contains(going, namespaceRef(o.Namespace))
			})
		}
		err = errors.Join(err, kube.IgnoreNotFound(getErr))
	}
	return err
}

// redoTieBreaker has a tie-breaker set up again, since a workload that is back may run anywhere.
func (s *Steps) redoTieBreaker(ctx context.Context) error {
	if !s.d.Memory().Stage.Clustered() {
		return nil
	}
	breakers, err := kube.List[kube.Object](ctx, s.d.Kubernetes, actions.Query{Kind: kube.NodeKind, Labels: tieBreakerLabel + "=true"})
	for _, node := range breakers {
		removals := map[string]*string{tieBreakerLabel: nil, tieBreakerDone: nil}
		err = errors.Join(err, kube.Set(ctx, s.d.Kubernetes, kube.NodeRef(node.Name), removals, "metadata", "labels"))
	}
	return err
}
