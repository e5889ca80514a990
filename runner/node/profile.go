package node

import (
	"context"
	"slices"

	"go.uber.org/zap"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/system"
	"github.com/nodefsm/nodefsm/fsm"
)

// Running is the state that every profile has, and in which its node comes to
// rest when all is well. A node is ready there once its services are healthy.
const Running fsm.State = "running"

// Profile says all that there is to know of a kind of node. Its actions run on an
// E, and an M is stored with its state. Only Name, Declare and Open are required.
type Profile[E, M any] struct {
	About
	// Declare returns a new declaration of the main machine at each call.
	Declare func() *fsm.Builder[E]
	// Check refuses a machine, extensions included, that the profile cannot run.
	Check func(*fsm.Table) error
	// Open returns what a runner needs. It touches nothing. The commands call it too, for
	// the [Tools] that Inspect leaves out.
	Open func(Env[M]) (Parts[E, M], error)
	// Inspect returns what the commands need, beside a runner or without one. It
	// touches nothing, and its Env has neither a Node nor a Store that can be written.
	Inspect func(Env[M]) Tools

	extensions []Extension[E]
}

// About is what is known of a kind of node without looking at one.
type About struct {
	// Name is what --profile takes.
	Name string
	// StoreDir holds the record and the journal, and no secret. It defaults to /var/lib/nodefsm.
	StoreDir string
	// Data names a directory on each file system that the actions write to, as in
	// [runner.Config]. Nil stands for all that are mounted.
	Data []string
	// LogFile is the runner's own log. It defaults to /var/log/noderunner.log.
	LogFile string
	// Announces says that the node's output reaches a controller, which is then told
	// of each change, and that status and history are kept beside the log.
	Announces bool
	// Logs are the patterns of the logs that go into a bundle, and Namespaces those
	// whose workloads do.
	Logs, Namespaces []string
	// Files are the profile's own inputs, each of which a flag of the run command names.
	Files []InputFile
	// Defaults are the settings where the configuration is silent. Nil stands for [actions.DefaultSettings].
	Defaults *actions.Settings
	// FileIsWish says that the configuration file says what the node is to be, with the keys
	// cluster, manifests and those of Multus and CDI. It must name the profile, and each change
	// to it is taken up at once. The first such profile of a program gets install and uninstall.
	FileIsWish bool
	// Lacks lists the keys of the configuration file, such as addOns.descheduler, that mean
	// nothing to this kind of node. A file that gives one any value but false is refused.
	Lacks []string
	// System says where the real host's edges lead.
	System system.Config

	// Recognize returns nil for a host that is of this kind by its looks. Without
	// it, a host is known by its store.
	Recognize func(actions.FS) error
	// Admit refuses a host that no runner may be started on, and touches nothing.
	Admit func(actions.FS, Options) error
	// Rival names a live program that runs the node in the runner's place, or returns "".
	Rival func(actions.FS) string
}

// InputFile is a file that describes a node. It gets a flag of the run command, and
// with Describe a command of the same name that checks one.
type InputFile struct {
	// Name is that of the flag, and the key in [Options.Files].
	Name, Usage string
	// Describe says how a file and any that go with it are read, less their secrets, or what is wrong with them.
	Describe func(fsys actions.FS, names ...string) (string, error)
}

// Env is what a profile is opened on.
type Env[M any] struct {
	actions.Host
	Options
	// Machine is the profile's, with its extensions.
	Machine *fsm.Table
	Store   Store[M]
	// Node may be asked only once Open has returned.
	Node View
}

// Store is a profile's access to its record.
type Store[M any] interface {
	// Load reads the record. One that is unusable is set aside, and reads as empty.
	// Only a machine with a rule of its own to [fsm.Stored] has to call it.
	Load() error
	// State returns the stored state, or "" until one is loaded or stored.
	State() fsm.State
	// Interrupted returns the state to go back to, if the stored one is a detour.
	Interrupted() fsm.State
	// Memory returns what is stored with that state.
	Memory() M
	// Amend changes the memory durably, between two steps.
	Amend(change func(M) M) error
}

// View is what a profile can see of its running node. Each method is quick.
type View interface {
	// State returns the main machine's.
	State() fsm.State
	// Service tells how one of the profile's daemons is doing.
	Service(fsm.Service) ServiceView
	// Paused reports whether an operator has paused the machine.
	Paused() bool
}

// ServiceView is how a daemon is doing.
type ServiceView struct {
	Alive, Healthy bool
	// Failures counts the failed starts since it was last stable.
	Failures int
}

// Parts are what a profile runs on. All but Steps are optional, and all functions are quick.
type Parts[E, M any] struct {
	Steps E
	// Observe sets every fact that the profile's own rules read. It changes nothing.
	Observe func(E, fsm.Facts)
	// Remember returns what to store with a step into a resumable state.
	Remember func(M, fsm.Step) M
	// Programs are the daemons, named as the machine's services are.
	Programs []actions.Program
	// Inputs are the files whose changes wake the runner, beside those of the chores.
	Inputs []string

	// Redact removes the node's secrets from text. Keys are removed in any case.
	Redact func(E, string) string
	// Aside has the backups, and what the steps have set aside. Only the commands use it.
	Aside AsideControl
	// Breakpoint says what a state waits for while the named one is set, or is nil.
	Breakpoint func(name string) error
	// Describe adds what the profile knows to a status.
	Describe func(*Status)
	// Forgive lets changes that were rolled back be tried again.
	Forgive func() error
	// Unconfigured says what waits while there is a [BadConfig].
	Unconfigured Unconfigured[E]
}

// Unconfigured picks what must not be done while the configuration cannot be read.
type Unconfigured[E any] struct {
	// Holds picks the states whose action waits, and Pauses those whose rules wait too.
	Holds  func(E, fsm.Spec) bool
	Pauses func(fsm.Spec) bool
	// Skips picks the chores that do not run.
	Skips func(fsm.ChoreSpec) bool
}

// Tools are what the commands do on a node of one kind. Each is optional.
type Tools struct {
	// Redact removes the node's secrets from text. It defaults to [Parts.Redact], and keys
	// are removed in any case.
	Redact func(string) string
	// Blind says why Redact cannot know the secrets just now, or is nil. A bundle then has
	// no log but the runner's own, from which they were removed as it was written.
	Blind func() error
	// Examine is the profile's part of doctor. It only reads files.
	Examine func() []actions.Finding
	// Evidence returns files for a bundle, by their paths, that hold no secret.
	Evidence func() map[string][]byte
	// Describe adds to the status of a node that has no runner.
	Describe func(*Status)
	// Forecast fills in what the profile adds to a plan, and returns where the plan
	// begins and the world that it is made in. Without it, a plan begins in the stored
	// state, with the facts that Open's parts observe.
	Forecast func(*Plan) (fsm.Position, fsm.World, error)
	// K3s and Aside fail on a host that they cannot be used on. Aside defaults to [Parts.Aside].
	K3s   func() (K3sControl, error)
	Aside func() (AsideControl, error)
	// Service is for a kind of node whose runner installs itself.
	Service Service
}

// Service makes the runner a part of its host. Its methods change nothing, and return the tasks that would.
type Service interface {
	// Install is given the path of the running program.
	Install(ctx context.Context, self string) ([]actions.Task, error)
	// Uninstall keeps the node's data, unless it is to purge that.
	Uninstall(ctx context.Context, purge bool) ([]actions.Task, error)
}

// Settings returns the [About.Defaults].
func (a About) Settings() actions.Settings {
	if a.Defaults == nil {
		return actions.DefaultSettings()
	}
	return *a.Defaults
}

// K3sControl lets an operator stop and start k3s.
type K3sControl interface {
	// HoldK3s has a runner stop k3s and keep it down, until ReleaseK3s.
	HoldK3s() error
	// ReleaseK3s undoes HoldK3s, and ends k3s's back-off.
	ReleaseK3s() error
	// RestartK3s has a runner stop k3s, if it runs, and start it.
	RestartK3s() error
	// StopK3s ends the k3s that a runner has left. It is called only if none runs.
	StopK3s(context.Context) error
	// K3sStatus returns k3s's process, and the path of the flag that holds it, if any.
	K3sStatus() (process actions.Process, stopFlag string)
}

// AsideControl lets an operator take a backup, see what is set aside, and have it back.
type AsideControl interface {
	// SetAside lists the entries, oldest first.
	SetAside() ([]actions.ListedAside, error)
	// AskBackup has the runner take a backup, and returns its name. It calls alive while it
	// waits, and gives up if that fails.
	AskBackup(ctx context.Context, alive func() error) (string, error)
	// CheckRestore returns the named entry if a runner in this state would bring it
	// back, and else an error that says why not.
	CheckRestore(ctx context.Context, state fsm.State, name string) (actions.Aside, error)
	// AskRestore asks the runner for an entry, for [actions.RestorePatience].
	AskRestore(name string) error
	// Restoring returns the name of the entry that the runner has begun to restore, or "".
	Restoring() string
	// WithdrawRestore takes back a request that the runner has not taken up.
	WithdrawRestore() error
}

// Extension adds to a profile. Each field is optional.
type Extension[E any] struct {
	// Extend adds states, rules and chores. It may be called more than once.
	Extend func(*fsm.Builder[E])
	// Replace swaps some of the steps for others, or wraps them.
	Replace func(*E)
	// Observe sets the facts that Extend's guards add. It is quick, reads only
	// files, and changes nothing. A change to one of Inputs has it called at once.
	Observe func(actions.Host, fsm.Facts)
	Inputs  []string
	// Programs returns further daemons. Each runs once a state needs or wants it.
	Programs func(actions.Host) []actions.Program
	// Examine adds to doctor. It only reads files.
	Examine func(actions.Host) []actions.Finding
}

// Extender is what can be added to a profile: an [Extension], or something that comes to one.
type Extender[E any] interface {
	// Extension returns all that the value adds.
	Extension() Extension[E]
}

// Extension implements [Extender].
func (e Extension[E]) Extension() Extension[E] { return e }

// With returns the profile with more in it. The original stays as it is.
func (p Profile[E, M]) With(more ...Extender[E]) Profile[E, M] {
	p.extensions = slices.Clone(p.extensions)
	for _, e := range more {
		p.extensions = append(p.extensions, e.Extension())
	}
	return p
}

func (o Options) logger() *zap.Logger {
	if o.Log == nil {
		return zap.NewNop()
	}
	return o.Log
}
