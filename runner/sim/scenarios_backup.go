package sim

import (
	"cmp"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/actionstest"
	steps "github.com/nodefsm/nodefsm/actions/k3s"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/runner/sim/model/k3s"
	"github.com/nodefsm/nodefsm/runner/sim/model/kube"
	"github.com/nodefsm/nodefsm/runner/sim/model/machine"
)

// The user's objects of [Node.WriteAroundBackups], the oldest first.
const (
	BeforeBackups  = "default/before-backups"  // in two backups
	BetweenBackups = "default/between-backups" // in the newer of them
	AfterBackups   = "default/after-backups"   // in the database
	InTheLog       = "default/in-the-log"      // only in its log
)

func usersObjects() []string { return []string{BeforeBackups, BetweenBackups, AfterBackups, InTheLog} }

func backupScenarios() []Scenario {
	overwrite := func(name, text string) func(*Node, machine.Files) error {
		return func(_ *Node, disk machine.Files) error { return disk.Publish(name, text) }
	}
	return []Scenario{{
		Name: "backup", Doc: "A node backs up its datastore within a minute of getting a volume.",
		From: Standalone(1), Prepare: (*World).Start, Play: backUpVolume,
	}, {
		Name: "restore-backup", Doc: "An operator goes back to the older of two backups, under running pods.",
		From: Standalone(1), Prepare: func(w *World) { w.Start(); w.Nodes[0].WriteAroundBackups() }, Play: restoreBackup,
	},
		curing("restore-token", "Every copy of the token in /var/lib is noise.", InTheLog, func(_ *Node, disk machine.Files) error {
			return cmp.Or(disk.Publish(k3s.TokenFile, "noise\n"), disk.Publish(varLib+"/nodefsm/token", "noise"), disk.Publish(k3s.PasswdFile, "noise"))
		}),
		curing("rebuild-datastore", "An index has rotted, and k3s starts on it.", InTheLog, func(n *Node, disk machine.Files) error {
			return n.world.Fleet.Rot(n.Machine, disk, k3s.RottenIndex)
		}),
		curing("drop-datastore-log", "The datastore's log is another's.", AfterBackups, overwrite(k3s.SQLiteFile+"-wal", "revision 1\n")),
		curing("restore-datastore", "The datastore is empty, and the newest backup has rotted.", BeforeBackups, func(_ *Node, disk machine.Files) error {
			names := backupsOn(disk)
			return cmp.Or(disk.Publish(k3s.SQLiteFile, ""), disk.Publish(path.Join(AsideDir, names[len(names)-1], "files", k3s.SQLiteFile), noise))
		}),
		curing("start-afresh", "The datastore is noise, and there is no backup.", "", func(_ *Node, disk machine.Files) error {
			return cmp.Or(disk.Publish(k3s.SQLiteFile, noise), disk.RemoveAll(AsideDir), disk.Sync(path.Dir(AsideDir)))
		}),
	}
}

// curing is a scenario in which a node boots with damage, and its cure keeps the user's
// objects up to the named one.
func curing(cure fsm.State, damage, lastKept string, harm func(*Node, machine.Files) error) Scenario {
	return Scenario{Name: string(cure), Doc: damage + " The node heals itself.", From: Standalone(1), Prepare: func(w *World) {
		n := w.Nodes[0]
		w.Start()
		n.WriteAroundBackups()
		n.PowerOff(actionstest.LoseAll())
		machine.Must(harm(n, n.Offline()))
		n.InheritMarkers()
		if lastKept != InTheLog {
			n.ExpectLoss()
		}
	}, Play: func(w *World) {
		n := w.Nodes[0]
		w.PowerOn()
		w.Reach(n, cure)
		w.Settle()
		w.Expect(n.LastKept() == lastKept, "the cure to keep the objects up to "+cmp.Or(lastKept, "none"))
		w.Expect(n.runner == nil || (len(n.Report().Lost) > 0) == (lastKept != InTheLog), "status to tell of a loss if there is one, and only then")
	}}
}

func backUpVolume(w *World) {
	n := w.Nodes[0]
	const volume = "users"
	n.Server().Datastore.Create(kube.Ref("v1/PersistentVolume", volume), actions.Ref{}, nil)
	w.Await("a backup with the volume", func() bool {
		if !n.On() || !n.Exists(AsideDir) {
			return false
		}
		return slices.ContainsFunc(n.Backups(), func(name string) bool {
			store, err := w.Fleet.ReadSQLite(n.Files, path.Join(AsideDir, name, "files", k3s.SQLiteFile))
			w.Expect(err == nil && store.Head != nil, "no backup to be published before it is whole")
			return err == nil && store.Find("v1/PersistentVolume", volume) != nil
		})
	})
}

func restoreBackup(w *World) {
	n := w.Nodes[0]
	backups := n.Backups()
	older := backups[len(backups)-2]
	restore := func() {
		n.ExpectLoss()
		n.askRestore(older, "verify-backup")
		if w.injector.failed { // a request that could not be withdrawn is taken up again
			w.Await("the request to go", func() bool { return !n.Exists(steps.RestoreRequest) })
		}
		n.giveUpWrites()
		w.Settle()
	}
	if restore(); w.injector.failed && n.LastKept() == InTheLog { // a restore that fails before it has changed anything is given up
		restore()
	}
	w.Expect(n.LastKept() == BeforeBackups, "the objects to be those of the backup")
	w.Expect(n.Exists(path.Join(AsideDir, n.Entry("restore"), "files", k3s.SQLiteFile)), "the datastore to be set aside")
	w.Expect(n.Exists(path.Join(AsideDir, n.Entry("volumes"), "files", n.ledger.replicas[0])), "the volumes to have a second name")
}

func backupsOn(disk machine.Files) []string {
	return slices.DeleteFunc(disk.Names(AsideDir), func(name string) bool { return !strings.HasPrefix(name, "backup-") })
}

// Backups lists those of an EVE node, in the order of their times.
func (n *Node) Backups() []string { return backupsOn(n.disks()) }

// AskBackup does what "noderunner backup" does, and lets time pass until that ends.
func (n *Node) AskBackup() {
	machine.Must(n.Write(actions.BackupRequest, "", 0o600))
	n.world.Await("the backup", func() bool { return !n.Exists(actions.BackupRequest) && !n.Exists(actions.BackupRequest+".begun") })
}

// WriteAroundBackups gives a running node two more backups, and the user's objects from
// [BeforeBackups] to [InTheLog].
func (n *Node) WriteAroundBackups() {
	for i, then := range []func(){n.AskBackup, n.AskBackup, func() { n.KillK3s(); n.world.Pass(time.Second); n.world.Settle() }, func() {}} {
		n.Server().Datastore.Create(kube.Ref(kube.ConfigMap, usersObjects()[i]), actions.Ref{}, nil)
		n.world.Pass(time.Second)
		then()
		n.world.Pass(time.Second)
	}
}

// LastKept returns the newest of those objects that the node still has, or "".
func (n *Node) LastKept() (last string) {
	for _, name := range usersObjects() {
		if s := n.Server(); s != nil && s.Datastore != nil && s.Datastore.Find(kube.ConfigMap, name) != nil {
			last = name
		}
	}
	return last
}

// ExpectLoss says that the only copy of the node's latest writes is damaged. Until it has
// next settled it may lose objects, if its status says from when. It may not lose volumes.
func (n *Node) ExpectLoss() { n.ledger.objects, n.client.harmed = nil, true }
