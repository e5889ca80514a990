// Package linux implements [actions.Linux]: k3s in its usual places, on a host whose
// configuration file says what it is to be. Nearly all the work is that of package k3s.
package linux

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"strings"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/fetch"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/internal/input"
	"github.com/nodefsm/nodefsm/actions/internal/logfile"
	"github.com/nodefsm/nodefsm/actions/k3s"
)

const (
	// StoreDir holds the journal and the record.
	StoreDir = "/var/lib/noderunner"
	// RecordFile is missing until a runner has looked after the host.
	RecordFile = StoreDir + "/state.json"
	// LogFile is the runner's own.
	LogFile = "/var/log/noderunner.log"
	// Kubeconfig leads to that of a server's administrator, or of an agent's kubelet.
	Kubeconfig = actions.RunDir + "/kubeconfig"

	ownDir = "/var/lib/rancher/nodefsm"
	// nameFile keeps the Node's first name, and joinFile the last way into its cluster that was used.
	nameFile, joinFile = ownDir + "/node.json", ownDir + "/join.json"
	// peersFile has a copy of the other servers' addresses, for a node that loses its record.
	peersFile = ownDir + "/peers.json"
	// addOnsFile says what has been applied.
	addOnsFile = ownDir + "/addons.json"

	stopFlag, restartFlag = actions.RunDir + "/k3s-stop", actions.RunDir + "/k3s-restart"
	// startNote is written anew whenever an operator starts k3s.
	startNote = actions.RunDir + "/k3s-start"
)

// Layout is where a Linux host has k3s. Its Override holds the arguments of an adopted one.
func Layout() k3s.Layout {
	l := k3s.UsualLayout()
	l.Config, l.VersionFile, l.Override = actions.RunDir+"/k3s/config.yaml", actions.SettingsFile, "/etc/nodefsm/k3s-arguments.yaml"
	l.Volume, l.VolumeDirs = "/var/lib/rancher", []string{"/var/lib/longhorn/replicas/"}
	l.Claims = []string{addOnsFile}
	return l
}

// Config is what a [Node] is made from.
type Config struct {
	Host     actions.Host
	Recall   actions.Recall
	Settings actions.Settings
	Log      *zap.Logger
	// Proxy is the URL of an HTTP proxy for downloads.
	Proxy string
	// Copy says that the files are a copy of a node's.
	Copy bool
}

// Node implements [actions.Linux]. It is safe for concurrent use.
type Node struct {
	*k3s.Steps
	settings actions.Settings

	mu sync.Mutex
	// failure is why add-ons could last not be applied. None is due before the uptime retryAt.
	failure error
	retryAt time.Duration
}

// New returns a node. It touches nothing.
func New(c Config) *Node {
	n := &Node{settings: c.Settings}
	n.Steps = k3s.New(k3s.Config{
		Host: c.Host, Recall: c.Recall, Log: c.Log, Copy: c.Copy, Layout: Layout(),
		Owner: host{n}, Platform: host{n}, Cluster: cluster{n}, Tokens: n.tokens, Renames: true, FollowsToken: true,
		Source: k3s.Source{URL: c.Settings.URLs.K3s, Fetcher: fetch.Fetcher{Sources: c.Settings.Sources, Proxy: c.Proxy}},
		Window: c.Settings.UpdateWindow,
		Terms:  k3s.Terms{Version: "versions.k3s", Override: "k3s's own configuration", Place: "this host's configuration"},
	})
	return n
}

// Look returns what [k3s.Steps.Observe] leaves out. It is quick, and changes nothing.
func (n *Node) Look() (actions.LinuxObservation, []actions.Problem) {
	join, unclear, wishErr := n.wish()
	due, addOnErr := n.dueAddOns()
	etcd, _ := files.Exists(n.FS, k3s.EtcdWAL) // AcceptWish insists on knowing
	n.mu.Lock()
	defer n.mu.Unlock()
	return actions.LinuxObservation{
		Installed: n.installed(), Etcd: etcd, Wanted: join.Cluster, Unclear: unclear, Leave: n.settings.Cluster.Leave,
		AddOnsDue: len(due) > 0 && n.Clock.Uptime() >= n.retryAt,
	}, input.Problems(wishErr, addOnErr)
}

// installed takes a marker that cannot be looked for to be there.
func (n *Node) installed() bool {
	done, err := files.Exists(n.FS, n.Layout.FirstBootDone)
	return done || err != nil
}

// Blank reports whether no k3s has been installed, by anyone.
func (n *Node) Blank() bool { return !files.Present(n.FS, n.Layout.Binary) && !n.installed() }

// Inputs lists the files whose changes the node wants to hear of, beside those of [k3s.Steps.Inputs].
func (n *Node) Inputs() []string {
	inputs := []string{stopFlag, restartFlag, startNote, cmp.Or(n.settings.Cluster.TokenFile, joinFile)}
	for _, m := range n.settings.Manifests {
		if m.Path != "" {
			inputs = append(inputs, m.Path)
		}
	}
	return inputs
}

// Server declares k3s itself, which obeys an operator, and does not start on a blank node that waits to join.
func (n *Node) Server() actions.Program {
	p := n.Steps.Server()
	stale := p.Stale
	p.Hold, p.Stale = host{n}.Hold, func() bool { return stale() || files.Present(n.FS, restartFlag) }
	p.Hint = func() string { return stampOf(n.FS, startNote) }
	p.Enabled = func() bool { return n.Memory().Stage != actions.StagePending || n.installed() }
	return p
}

// RotateLogs implements [actions.K3s].
func (n *Node) RotateLogs(ctx context.Context) error {
	return errors.Join(n.Steps.RotateLogs(ctx), logfile.Rotate(ctx, n.FS, LogFile))
}

// host implements [k3s.Owner] and [k3s.Platform].
type host struct{ *Node }

type identity struct {
	Name string `json:"name"`
}

func (h host) NodeName() string {
	if kept, _ := input.ReadJSON[identity](h.FS, nameFile); kept.Name != "" {
		return kept.Name
	}
	given, _ := h.OperatorsSettings(nil)                         // first boot waits for files that can be used
	hostname, _ := files.Text(h.FS, "/proc/sys/kernel/hostname") // without one, k3s says what is wrong
	return strings.ToLower(cmp.Or(given["node-name"], hostname))
}

// ChosenRelease keeps to the installed one unless the configuration names another.
func (h host) ChosenRelease() (actions.K3sVersion, error) {
	installed, _ := h.Layout.Noted(h.FS)
	chosen := cmp.Or(actions.K3sVersion(h.settings.Versions.K3s), installed)
	if h.settings.Unknown || chosen == "" && h.installed() {
		return "", fs.ErrNotExist
	}
	return chosen, nil
}

// Admit lets no first start do without the operator's configuration, and takes their token for it.
func (h host) Admit(context.Context) error {
	token, err := h.givenToken()
	if h.installed() {
		return nil
	} else if token == "" || h.Memory().Committed || files.Present(h.FS, h.Layout.Token) {
		return err
	}
	return files.Write(h.FS, h.Layout.Token, []byte(token.Password()), 0o600)
}

func (h host) Furnish(context.Context) error {
	kubeconfig := actions.KubeconfigFile
	if h.Memory().Stage == actions.StageAgent {
		kubeconfig = k3s.AgentKubeconfig
	}
	// Both can be made again, so a full disk keeps no k3s down.
	if err := errors.Join(save(h.FS, nameFile, identity{h.NodeName()}), h.keepJoin()); err != nil {
		h.Log.Warn("going on without a note of the node's name and cluster", zap.Error(err))
	}
	return errors.Join(files.Link(h.FS, kubeconfig, Kubeconfig), files.Remove(h.FS, restartFlag))
}

func (host) DropIns(k3s.Join) (map[string][]byte, error) { return map[string][]byte{}, nil }

func (h host) Hold() error {
	if files.Present(h.FS, stopFlag) {
		return k3s.Stopped.Errorf("an operator to start k3s again (%s is set)", stopFlag)
	}
	return nil
}

func save[T any](fsys actions.FS, name string, value T) error {
	content, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return files.Update(fsys, name, content, 0o600)
}
