package k3s

import (
	"cmp"
	"context"
	"path"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/aside"
	"github.com/nodefsm/nodefsm/actions/calendar"
	"github.com/nodefsm/nodefsm/actions/fetch"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/internal/input"
	"github.com/nodefsm/nodefsm/actions/kube"
)

// probation is how long k3s must stay healthy to prove a change. Its API can
// answer before its kubelet has rejected the configuration.
const probation = 15 * time.Second

// Config is what the steps are made from. Host, Recall, Layout and Owner are required.
type Config struct {
	actions.Host
	// Recall is the node's stored memory. Only its trials are used on a standalone node.
	actions.Recall
	Layout Layout
	Owner  Owner
	Source Source
	Log    *zap.Logger

	Cluster    Cluster
	Controller Controller
	Platform   Platform
	Past       Past

	// Aside takes the data that a roll-back or a repair replaces. It defaults to a
	// directory beside [Layout.ReleaseDir].
	Aside *aside.Place
	// Tokens returns further ones to redact, such as that of a cluster not yet joined.
	Tokens func() []Token
	Terms  Terms
	// Renames says that the host moves its Node to a new name. Otherwise the Node keeps its first.
	Renames bool
	// FollowsToken says that only an operator rotates a cluster's token. A member then takes the one
	// that the datastore has, if a [TokenKeeper] knows it.
	FollowsToken bool
	// Window says when work that can wait may begin. The zero value is always.
	Window calendar.Setting
	// Copy says that the files are a copy of a node's, so its binary cannot be run.
	Copy bool
}

// Source is where releases come from.
type Source struct {
	// Default is the release of a node whose owner has chosen none. It never lowers the
	// minor version. It defaults to that of [actions.DefaultSettings], and so does URL.
	Default actions.K3sVersion
	// URL has each file of a release at URL/tag/name.
	URL string
	// Fetcher may name mirrors and a proxy. Its Host is that of the steps.
	Fetcher fetch.Fetcher
}

// Steps implements [actions.K3s], declares the daemon, and has the steps by which k3s
// founds and joins a cluster. It is safe for concurrent use, as long as its Config stays as it is.
type Steps struct {
	Config
	// Watched is the API as far as [Steps.WatchNode] keeps it in view. A chore that asks the
	// same again and again should ask it.
	Watched *kube.Cache

	// routes is notified when the network changes, or the address that k3s has on it.
	routes actions.Signal

	mu        sync.Mutex
	lastStart start
	answer    answer
	watch     watch
	restarts  actions.Restarts
	damage    []actions.Damage
	unjudged  sync.Map // the parts that looked damaged while the disk was at fault
	suspects  suspects
	keeping   keeping
	turns     turns
	space     space
	// toRotate says that the datastore was seen to lack the wanted token.
	toRotate  bool
	losses    []string
	lastLook  actions.Readiness
	contact   contact
	strays    map[string]time.Duration // see strayed
	sightings map[string]sighting      // see unsettled
	// setbacks counts the failures of slow work, see patiently.
	setbacks int
}

// New returns the steps. It touches nothing.
func New(c Config) *Steps {
	s, standard := &Steps{Config: c, strays: map[string]time.Duration{}, sightings: map[string]sighting{}}, actions.DefaultSettings()
	s.Source.Default = cmp.Or(c.Source.Default, actions.K3sVersion(standard.Versions.K3s))
	s.Source.URL, s.Source.Fetcher.Host = cmp.Or(c.Source.URL, standard.URLs.K3s), c.Host
	if c.Tokens == nil {
		s.Tokens = func() []Token { return nil }
	}
	s.Watched = &kube.Cache{Kubernetes: c.Kubernetes, Clock: c.Clock}
	s.Log = cmp.Or(c.Log, zap.NewNop())
	s.Cluster, s.Controller = cmp.Or[Cluster](c.Cluster, alone{}), cmp.Or[Controller](c.Controller, unmanaged{})
	s.Platform, s.Past = cmp.Or[Platform](c.Platform, bare{}), cmp.Or[Past](c.Past, ownPast{s})
	s.Aside = cmp.Or(c.Aside, &aside.Place{FS: c.FS, Clock: c.Clock, Dir: path.Join(path.Dir(c.Layout.ReleaseDir), "aside")})
	if !c.Renames {
		s.Owner = firstName{c.Owner, c.FS, c.Layout.dropIn(nameDropIn)}
	}
	return s
}

// Observe looks at the node, and says why an input is not in use. It is quick, runs no
// program and changes nothing.
func (s *Steps) Observe() (actions.K3sObservation, []actions.Problem) {
	wanted, staged, releaseErr := s.releases()
	override, overrideErr := s.changedOverride()
	problems := input.Problems(s.diskProblem(), releaseErr, overrideErr, s.spaceSeen().problem)
	for i := range problems {
		problems[i].Message = s.Redact(problems[i].Message)
	}
	return actions.K3sObservation{
		WantedK3s: string(wanted), StagedK3s: string(staged), Override: override, Fitness: s.fitness(), Hindered: s.hindered(),
		Readiness: s.readiness(), Damage: s.Damage(), Quorum: s.Quorum(), Restore: s.requestedRestore(), Restarts: s.wantedRestarts(),
		Round: s.round(), Fragmented: s.spaceSeen().fragmented, Token: s.tokenChange(),
	}, problems
}

// Foresee is [Steps.Observe] for a plan. It takes the wanted release as downloaded.
func (s *Steps) Foresee() (actions.K3sObservation, []actions.Problem) {
	seen, problems := s.Observe()
	if wish, err := s.releaseWish(); err == nil && s.Past.PastFirstBoot() && s.installed().version != "" {
		seen.StagedK3s = string(s.choose(wish, s.installed()).next)
	}
	return seen, problems
}

// Inputs lists the paths whose changes the steps want to hear of, beside those that wake chores.
func (s *Steps) Inputs() []string {
	inputs := []string{s.Layout.Override, bundlesDir, RestoreRequest}
	if s.Layout.Config != "" {
		inputs = append(inputs, ConfigFile, DropInDir, RegistriesFile)
	}
	return inputs
}

// Forgive lets the changes that were rolled back be tried again, and the cures and restarts that are spent. No trial may be under way.
func (s *Steps) Forgive() error {
	s.pardon()
	if m := s.Memory(); m.K3s.Rejected == "" && m.Override.Rejected == "" && !m.Cures.Unsettled() && len(m.Restarts) == 0 {
		return nil
	}
	return s.Amend(func(m actions.Memory) actions.Memory {
		m.K3s, m.Override = m.K3s.Forgiven(), m.Override.Forgiven()
		m.Cures, m.Restarts = m.Cures.Settle(), nil
		return m
	})
}

// ReadyNode implements [actions.K3s]. It ends the first boot of a host with no [Past].
func (s *Steps) ReadyNode(ctx context.Context) error {
	if s.Layout.FirstBootDone == "" {
		s.AdoptOverride()
	}
	err := kube.AwaitNodeReady(ctx, s.Host, s.Owner.NodeName(), text(s.FS, actions.BootIDFile))
	if err != nil || s.Layout.FirstBootDone == "" {
		return err
	}
	return s.endFirstBoot()
}

func (s *Steps) endFirstBoot() error {
	err := s.mark(s.Layout.FirstBootDone)
	if err == nil {
		s.AdoptOverride()
	}
	return err
}

// Inherit takes a k3s that another program has installed and run for one that is past its first
// boot, so that its programs stay under its pods. It is for a host with no [Past].
func (s *Steps) Inherit(ctx context.Context) error {
	ours, err := files.Exists(s.FS, s.Layout.VersionNote)
	if ours || err != nil || !s.holdsData() && !s.WasAgent() {
		return err
	}
	if err := cmp.Or(s.mark(s.Layout.Unpacked), s.endFirstBoot()); err != nil {
		return err
	}
	_, err = s.askInstalled(ctx)
	return err
}

// VerifyK3s implements [actions.Updater]. The runner cancels it if k3s fails meanwhile.
func (s *Steps) VerifyK3s(ctx context.Context) error {
	var first bool
	s.noteWatch(func(w *watch) { first, w.answered = !w.answered, true })
	if first {
		actions.Progressed(ctx) // only once, or a k3s that keeps restarting would never time out
	}
	if err := kube.AwaitHeartbeat(ctx, s.Host, s.Owner.NodeName(), s.last().at); err != nil {
		return err
	}
	actions.Waiting(ctx, "k3s to stay healthy for "+probation.String())
	if err := actions.Sleep(ctx, s.Clock, probation); err != nil {
		return err
	}
	return cmp.Or(s.Kubernetes.Ready(ctx), s.haltedByAlarm(ctx))
}
