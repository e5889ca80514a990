package k3s

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"time"

	"golang.org/x/mod/semver"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/runner/sim/model/kube"
	"github.com/nodefsm/nodefsm/runner/sim/model/machine"
)

const (
	pace     = 500 * time.Millisecond // between the steps of a start
	retry    = 5 * time.Second        // before a step that could not be taken is tried again
	shutdown = 2 * time.Second
)

// Server is one run of "k3s server".
type Server struct {
	// Process is the one that does the work.
	*machine.Process
	Config   Config
	NodeName string
	NodeIP   netip.Addr
	// Password is the token's password that this run accepts.
	Password string
	// Datastore is nil until it has been opened, and Cluster is nil on SQLite.
	Datastore *Datastore
	Cluster   *Cluster
	// KubeletStuck keeps the kubelet of this run from answering, and from renewing its Lease.
	KubeletStuck bool

	fleet      *Fleet
	member     string // its name in Cluster
	serving    *pair
	front      frontCertificate
	kubeconfig string
	lastLog    string
	renewed    time.Time // the Lease of its kubelet

	apiUp, kubeletUp, stopping, defragmenting bool
	// agent says that it is a run of "k3s agent", see [Fleet.Agent].
	agent bool
}

// hang is an error after which k3s stays alive and never serves.
type hang struct{ error }

// orderly is an error after which k3s shuts down and exits with 0.
type orderly struct{ error }

// serve starts a server. With a log file it is a child of p, which passes on
// its exit status and forwards no signal.
func (f *Fleet) serve(p *machine.Process, config Config) {
	s := &Server{Process: p, Config: config, fleet: f, NodeName: cmp.Or(config.Get("node-name"), p.UUID), NodeIP: p.Address}
	if ip, err := netip.ParseAddr(config.Get("node-ip")); err == nil {
		s.NodeIP = ip
	}
	if f.Observer != nil {
		f.Observer.Starting(s)
	}
	if config.Get("log") != "" {
		child := p.Fork()
		s.Process = child
		child.Cleanup(func() { p.After(pace/10, func() { p.End(child.Status) }) })
		p.Cleanup(func() { child.After(0, child.Terminate) })
	}
	s.OnTerm = s.stop
	s.Cleanup(s.closed)
	s.log("info", fmt.Sprintf("Starting k3s %s (%s)", s.Build, digest(s.Build)[:8]))
	s.run(step{do: s.preflight}, step{do: s.toil})
}

// slowDiskRate is what a slow card reads in a second.
const slowDiskRate = 400 << 10

// toil goes on with the start once a slow disk and a slow processor let it.
func (s *Server) toil() error {
	f := s.fleet
	if f.SlowDisk+f.SlowStart == 0 {
		return s.chooseDatastore()
	}
	s.Labour(f.SlowDisk, actions.Work{Bytes: slowDiskRate})
	s.After(f.SlowDisk, func() { s.Labour(f.SlowStart, actions.Work{CPU: time.Second}) })
	s.After(f.SlowDisk+f.SlowStart, func() { s.run(step{do: s.chooseDatastore}) })
	return nil
}

// run takes steps until one fails or the server is told to stop.
func (s *Server) run(list ...step) {
	for i, each := range list {
		list[i].do = func() error {
			if s.stopping {
				return hang{}
			}
			return each.do()
		}
	}
	steps(s.Process, pace, s.fail, list...)
}

func (s *Server) preflight() error {
	if now := s.Now(); now.Year() < 1980 {
		return fmt.Errorf("server time isn't set properly: %v", now)
	}
	if _, stale := s.Links["flannel.1"]; stale && s.Config.Get("cluster-reset") == "" { // a reset runs no agent
		return errors.New("flannel exited: failed to register flannel network: link flannel.1 already exists")
	}
	if !s.Routed() && (s.Config.Get("node-ip") == "" || s.Config.Get("flannel-iface") == "") {
		return errors.New(`no default routes found in "/proc/net/route" or "/proc/net/ipv6_route"`)
	}
	if !s.Has(s.NodeIP) {
		return fmt.Errorf("listen tcp %v: bind: cannot assign requested address", netip.AddrPortFrom(s.NodeIP, 2380))
	}
	if err := s.Listen(":6443"); err != nil {
		return err
	}
	s.fleet.servers[s.Machine] = s
	return nil
}

// chooseDatastore takes the first that applies of resuming, an endpoint, joining, founding and SQLite.
func (s *Server) chooseDatastore() error {
	if s.Exists(tombstone) {
		s.log("info", "tombstone file has been detected, removing data dir to rejoin the cluster")
		if err := s.Rename(EtcdDir, EtcdDir+"-backup-"+s.fleet.random(s.Machine)[:8]); err != nil {
			return err
		}
	}
	if s.Config.Get("cluster-reset") == "true" {
		return s.reset()
	}
	_ = s.Remove(resetFlag)
	certificates := step{"k3s writes its certificates", s.generate}
	var list []step
	switch founds := s.Config.Get("cluster-init") == "true"; {
	case s.Exists(walDir):
		list = []step{{do: s.openEtcd}, certificates, {do: s.resume}, {do: s.testMember}}
	case s.Config.Get("datastore-endpoint") != "": // taken to name state.db
		list = []step{{do: s.openSQLite}, certificates}
	case s.Config.Get("server") != "" && (s.Config.Get("token") != "" || founds):
		list = []step{
			{"k3s fetches the cluster's bootstrap data", s.fetchBootstrap}, certificates,
			{"etcd adds a learner", s.addLearner}, {"etcd starts", s.startMember},
		}
	case founds:
		list = []step{
			certificates, {"etcd starts", s.found},
			{"k3s migrates half of SQLite", func() error { return s.migrate(2) }},
			{"k3s migrates the rest", func() error { return s.migrate(1) }},
			{"k3s renames state.db", s.retireSQLite},
		}
	default:
		list = []step{{do: s.openSQLite}, certificates}
	}
	s.run(append(list,
		step{"k3s saves its bootstrap data", s.saveBootstrap},
		step{"k3s writes its token and kubeconfig", s.writeCredentials},
		step{"k3s serves the API", s.startAPI},
		step{do: func() error { return cmp.Or(s.startOwnRuntime(), s.checkKubelet()) }},
		step{"kubelet registers the node", s.startKubelet},
	)...)
	return nil
}

func (s *Server) startAPI() error {
	if err := s.serving.validAt(s.Now()); err != nil {
		return hang{err}
	}
	if !s.quorate() || s.Cluster != nil && s.Cluster.learns(s.member) {
		s.log("info", "Waiting for API server to become available")
		return errPending
	}
	if err := s.upgradeDatastore(); err != nil {
		return err
	}
	if s.Text(ServerDir+"/cred/controller.kubeconfig") != componentKubeconfig("controller") {
		return orderly{errors.New("controller-manager exited: invalid configuration: no configuration has been provided")}
	}
	switch s.fleet.Defects[s.Build] {
	case Crashes:
		return errors.New("apiserver panic: runtime error: invalid memory address or nil pointer dereference")
	case Corrupts:
		s.Datastore.broken = errMalformed
		return cmp.Or(s.Publish(SQLiteFile, "noise"), errors.New("kine panic: index out of range"))
	case Hangs:
		return hang{errors.New("failed to wait for the API server: context deadline exceeded")}
	case Relapses:
		s.After(10*time.Second, func() { s.fail(errors.New("apiserver panic: concurrent map writes")) })
	}
	for _, name := range []string{"default", "kube-system"} {
		s.Datastore.Create(kube.Ref(kube.Namespace, name), noOwner(), kube.At(s.Now().Format(time.RFC3339Nano), "metadata", "annotations", originMark))
	}
	s.shareFront()
	s.resumeWatches()
	s.takeLease()
	s.apiUp = true
	s.log("info", "k3s is up and running")
	s.fleet.notifyAll()
	s.Datastore.kick()
	return s.startDeploying()
}

// upgradeDatastore makes the datastore unusable by an earlier minor version.
func (s *Server) upgradeDatastore() error {
	own, ref := semver.MajorMinor(s.Build), rawKey("/storage-version")
	stored := kube.Field[string](s.Datastore.Get(ref), "minor")
	switch order := semver.Compare(own, stored); {
	case order < 0 && (s.Cluster == nil || len(s.Cluster.Members) == 1):
		return fmt.Errorf("apiserver exited: the datastore was written by %s and cannot be decoded", stored)
	case order > 0 && (s.Cluster == nil || !s.Cluster.Alarmed()): // with an alarm, etcd takes no write
		s.Datastore.Put(&kube.Object{Ref: ref, Doc: kube.Doc{"minor": own}})
	}
	return nil
}

// MasterLeases is the prefix of the keys that list the API servers.
const MasterLeases = "/registry/masterleases/"

// takeLease publishes the server's address. On SQLite the earlier ones have
// expired; a migration makes them permanent.
func (s *Server) takeLease() {
	own := rawKey(MasterLeases + s.NodeIP.String())
	for _, key := range s.Datastore.Of(kube.Raw) {
		if s.Cluster == nil && key.Ref != own && strings.HasPrefix(key.Name, MasterLeases) {
			s.Datastore.Remove(key.Ref)
		}
	}
	if s.Datastore.Get(own) == nil {
		s.Datastore.Put(&kube.Object{Ref: own})
	}
}

// Ready returns nil if /readyz would, and etcd is not stopped by the alarm CORRUPT.
func (s *Server) Ready() error { return cmp.Or(s.readable(), s.Cluster.corruption()) }

// readable returns nil if /readyz would. An alarm does not show there, since etcd goes on answering reads.
func (s *Server) readable() error {
	switch {
	case !s.apiUp || s.stopping:
		return errors.New("the server is currently unable to handle the request")
	case !s.quorate() || s.defragmenting:
		return errors.New("etcdserver: request timed out")
	}
	return cmp.Or(s.serving.validAt(s.Now()), s.front.validAt(s.Now()))
}

func (s *Server) fail(err error) {
	if h, ok := errors.AsType[hang](err); ok {
		if h.error != nil {
			s.log("error", err.Error())
		}
		return
	}
	if _, ok := errors.AsType[orderly](err); ok {
		s.log("error", fmt.Sprintf("Shutdown request received: %q", err))
		s.Exit(nil)
		return
	}
	s.log("fatal", err.Error())
	s.End("exit status 1")
}

// stop handles SIGTERM. A second one ends the server at once.
func (s *Server) stop() {
	if s.stopping {
		s.End("exit status 1")
		return
	}
	s.stopping = true
	s.fleet.notifyAll()
	if s.fleet.IgnoresSIGTERM {
		return
	}
	s.After(shutdown, func() {
		if s.Datastore != nil && s.Cluster == nil {
			_ = s.fleet.checkpoint(s.Files, s.Datastore.Head)
		}
		s.Exit(nil)
	})
}

func (s *Server) closed() {
	s.noteServed()
	if s.Datastore != nil {
		s.catchUp()
	}
	if s.apiUp && s.Cluster != nil {
		s.fleet.heard[s.member] = s.Cluster.Head
	}
	if s.fleet.servers[s.Machine] == s {
		delete(s.fleet.servers, s.Machine)
	}
	if s.Datastore != nil {
		s.Datastore.detach(s)
	}
	s.fleet.notifyAll()
}

// log appends a line to k3s's log, unless it repeats the last.
func (s *Server) log(level, message string) {
	if file := cmp.Or(s.Config.Get("log"), s.Log); file != "" && message != s.lastLog {
		s.lastLog = message
		_ = s.Append(file, fmt.Sprintf("time=%q level=%s msg=%q\n", s.Now().Format(time.RFC3339), level, message))
	}
}
