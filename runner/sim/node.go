package sim

import (
	"context"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/runner"
	"github.com/nodefsm/nodefsm/runner/node"
	"github.com/nodefsm/nodefsm/runner/sim/model/eve"
	"github.com/nodefsm/nodefsm/runner/sim/model/gce"
	"github.com/nodefsm/nodefsm/runner/sim/model/k3s"
	"github.com/nodefsm/nodefsm/states/service"
)

// StoreDir holds a runner's record and journal.
const StoreDir = "/persist/nodefsm"

const (
	outage       = 10 * time.Second // from a cut to the next boot
	shutdownTime = 3 * time.Second  // from the reboot program to the power going
)

// Node is a device with the real runner on it. Its files are those of the
// running machine, and [machine.Files] has its methods for them, such as Text.
// Use [machine.Machine.Offline] while it is off.
type Node struct {
	*eve.Device
	// Cloud is set on a cloud node, whose Device is no more than its machine.
	Cloud *gce.Instance

	world       *World
	platform    *platform
	mainMachine string
	host        *host // set with the linux profile
	ledger      ledger
	client      client
	turn        turn
	wounds      []wound
	spoiled     string // by a script
	runner      *node.Node
	clock       *actionstest.Clock // the runner's
	state       fsm.State
	entered     map[fsm.State]int
	trueAt      time.Duration // when "ready" could last have been true
	rebooting   bool
	keptOff     int // by how many disturbances
	retired     bool
	furnished   bool // with a sweep's [Files]
}

// Assembly is what a runner is made from.
type Assembly struct {
	Profile *node.Kind
	Host    actions.Host
	Options node.Options
}

// PowerOn boots the node and starts its runner, unless it is on or is kept off.
func (n *Node) PowerOn() {
	if n.On() || n.keptOff > 0 || n.retired {
		return
	}
	n.world.Say(n.Name, "power on")
	n.Machine.PowerOn()
	if n.platform.boot(n) != nil {
		n.Cut(actionstest.LoseAll()) // it cannot boot from a failing disk
		return
	}
	if n.startRunner(); n.platform.watch != nil {
		n.platform.watch(n)
	}
}

func (n *Node) startRunner() {
	n.clock = n.Site.NewClock(n.Now())
	assembly := Assembly{Profile: n.platform.profile(), Host: n.platform.host(edges{n, n.clock})}
	clock := n.clock
	assembly.Options.Observer = func(e runner.Entry) {
		if n.world.injector.strike(); !clock.Stopped() {
			n.observe(e)
		}
	}
	if n.host != nil {
		n.host.options(&assembly.Options)
	}
	if n.world.Tamper != nil {
		n.world.Tamper(n, &assembly)
	}
	made, err := assembly.Profile.New(assembly.Host, assembly.Options)
	if err != nil {
		n.violate("I1", "has a runner that does not start: %v", err)
		return
	}
	table, _ := assembly.Profile.Table() // the node was made from it
	n.runner, n.mainMachine = made, table.Name()
	clock.Go(func() {
		made.Run(context.Background())
		n.violate("I1", "has a runner that has given up")
	})
}

func (n *Node) stopRunner() {
	if n.runner != nil {
		n.auditSecrets(OlderSnapshotDir)
		n.noteRelease()
		n.clock.Stop()
	}
	n.runner, n.state = nil, ""
}

func (n *Node) observe(e runner.Entry) {
	if n.world.Timeline != nil {
		n.world.Say(n.Name, "%s", n.describeEntry(e))
	}
	if s := n.Server(); e.Machine == n.platform.daemon && e.To == service.Healthy && s != nil && s.Ready() == nil {
		n.trueAt = n.Site.Elapsed() // if only between two checks
	}
	if e.Machine != n.mainMachine || e.To == "" {
		return
	}
	if n.entered == nil {
		n.entered = map[fsm.State]int{}
	}
	n.noteRelease()
	n.noteTurn(e.Step)
	n.state = e.To
	n.entered[e.To]++
	n.noteRest()
	n.noteTransition()
	n.noteRelease()
	n.wakeClient()
	n.world.entered(n)
}

func (n *Node) describeEntry(e runner.Entry) string {
	text := "> " + string(e.To)
	switch {
	case e.Note != "":
		return e.Note
	case e.Machine != n.mainMachine:
		text = "  " + e.Machine + " is " + string(e.To)
	case len(e.Because) > 0:
		text += "  (" + e.Because.String() + ")"
	}
	if e.Error != "" {
		text += ": " + e.Error
	}
	return text
}

// PowerOff cuts the power and checks what that leaves on the disks.
func (n *Node) PowerOff(loss actionstest.Loss) {
	if !n.On() {
		return
	}
	n.world.Say(n.Name, "power off")
	n.stopRunner()
	n.rebooting = false
	n.Machine.PowerOff(loss)
	if !n.ledger.unreadable {
		n.auditMarkers(n.Offline())
	}
}

// Shutdown syncs the disks and then cuts the power.
func (n *Node) Shutdown() {
	n.Disks.Sync()
	n.PowerOff(actionstest.LoseAll())
}

// Cut cuts the power for ten seconds.
func (n *Node) Cut(loss actionstest.Loss) {
	if n.On() {
		n.PowerOff(loss)
		n.Site.After(outage, n.PowerOn)
	}
}

// rebootRequested is reboot(8), which returns before the node goes down. It
// cannot be relied on to sync.
func (n *Node) rebootRequested() {
	if !n.rebooting {
		n.world.Say(n.Name, "reboot")
		n.rebooting = true
		n.checkReboot()
		n.checkStop("reboots")
		n.After(shutdownTime, func() { n.Cut(actionstest.LoseAll()) })
	}
}

// CrashRunner kills the runner, which leaves its daemons running, and starts
// another a second later.
func (n *Node) CrashRunner() {
	if n.runner != nil {
		n.world.Say(n.Name, "the runner is killed")
		n.stopRunner()
		n.After(time.Second, n.startRunner)
	}
}

// KillK3s sends SIGKILL to every process of k3s, or to a cloud node's kubelet.
func (n *Node) KillK3s() { n.KillProgram(n.platform.daemon) }

// KillProgram sends SIGKILL to every process of a program.
func (n *Node) KillProgram(program string) {
	if n.On() {
		n.world.Say(n.Name, "%s is killed", program)
		for _, p := range n.Processes(program) {
			p.Kill()
		}
	}
}

// SetNow makes the node's wall clock jump.
func (n *Node) SetNow(now time.Time) {
	n.world.Say(n.Name, "the clock jumps to %s", now.Format(time.DateTime))
	n.Machine.SetNow(now)
	n.client.jumped = true
	if n.runner != nil {
		n.clock.SetNow(now)
	}
}

// SetFree leaves this many bytes free on each disk.
func (n *Node) SetFree(bytes int64) {
	n.client.crowded = n.client.crowded || bytes < plenty
	for _, disk := range n.Disks.All() {
		disk.SetFree(bytes)
	}
}

// FailDisks makes the disks give an error, until it is called with nil.
func (n *Node) FailDisks(err error) {
	n.ledger.unreadable = err != nil
	for _, disk := range n.Disks.All() {
		disk.Fail(err)
	}
}

// State returns the lifecycle's state, or "" before its first transition.
func (n *Node) State() fsm.State { return n.state }

// Entered counts the times that the lifecycle has entered a state in this world.
func (n *Node) Entered(state fsm.State) int { return n.entered[state] }

// Runner returns the running runner, or nil.
func (n *Node) Runner() *node.Node { return n.runner }

// Report returns what "noderunner status" would. The runner must be running.
func (n *Node) Report() node.Status { return n.runner.Status() }

// Server returns the node's live k3s, or nil.
func (n *Node) Server() *k3s.Server { return n.world.Fleet.Server(n.Machine) }

func (n *Node) violate(invariant, format string, args ...any) {
	n.world.violate(invariant, n.Name+" "+format, args...)
}
