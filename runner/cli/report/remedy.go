package report

import (
	"maps"
	"regexp"
	"slices"

	"github.com/nodefsm/nodefsm/runner/node"
	"github.com/nodefsm/nodefsm/states/service"
)

// Remedy is what to do about a known cause. Each cause is a heading of the
// troubleshooting page.
type Remedy struct {
	Cause  string `json:"cause"`
	Advice string `json:"advice"`
}

// symptom is a pattern in the words of a wait or an error.
type symptom struct {
	pattern string
	Remedy
}

// symptoms goes from causes to their effects: a full disk comes before the crash
// loop or failed download that it leads to.
func symptoms() []symptom {
	return []symptom{
		{`^Writes from .* are lost`, WritesLost()},
		{`a usable configuration|: not in force: `, Remedy{"Configuration not valid",
			`correct the file, which the runner then takes up by itself. Until then the node runs what it has installed, and changes nothing.`}},
		{`no space left|disk is full`, Remedy{"Disk full",
			`free some space on the file system that is named; "noderunner doctor" shows what is left. Then run "noderunner retry".`}},
		{`read-only file system|input/output error`, Remedy{"Disk failing",
			`look for file system and device errors in dmesg. The runner keeps its place, and goes on once the disk can be written.`}},
		{`a stalled runner`, Remedy{"Runner stalled",
			`look for a hung disk in dmesg. If there is none, send "noderunner bundle" to support and reboot the node; it keeps its place.`}},
		{`the runner (keeps dying|has died)`, runnerDies()},
		{`clock to be set|clock is wrong|has expired or is not yet valid`, Remedy{"Clock wrong",
			`compare "date -u" with the true time, and check the device's NTP servers. The runner goes on by itself once the clock is right.`}},
		{`vault to be unsealed|vault is still sealed`, Remedy{"Vault sealed",
			`check in the controller that the device is online and has passed attestation. After a change of firmware or EVE it needs its key from there.`}},
		{`to name the device|no valid Kubernetes node name|to be onboarded`, Remedy{"No device name",
			`check that the device is onboarded and reaches its controller, and that its name has only letters, digits, "-", "_" and ".".`}},
		{`the breakpoint .* to be removed`, Remedy{"Breakpoint set", `someone has stopped the node here on purpose. Delete that file to go on.`}},
		{`noderunner resume`, Remedy{"Paused", `"noderunner history" shows since when. Run "noderunner resume" to go on.`}},
		{`an operator to start k3s`, Remedy{"k3s stopped by an operator", `run "noderunner k3s start".`}},
		{`cluster ID differs`, Remedy{"Wrong cluster ID",
			`that address belongs to another cluster, which this node will not join. Correct the join address or this device's cluster in the controller.`}},
		{`to serve cluster .*: it is (unreachable|in no cluster yet)`, Remedy{"Founder unreachable",
			`run "noderunner status" on that node, and check the cluster interface's cable, VLAN and firewall. This node keeps asking.`}},
		{`duplicate node (name|address)`, Remedy{"Duplicate node name",
			`another device has it in the cluster. If that one is gone for good, delete its Node from a live member; if not, change this one's in the controller.`}},
		{`the token is not the one`, Remedy{"Wrong token", `give this device the cluster's token in the controller. The node goes on as soon as it has it.`}},
		{`a k3s setting differs`, Remedy{"Setting differs from the cluster's",
			`remove that setting from this device's k3s.config.override, or give it the cluster's value.`}},
		{`versions of k3s do not fit`, Remedy{"Version does not fit the cluster", `change k3s.version in the controller as the message says, one minor version at a time.`}},
		{`cannot pull the image`, Remedy{"Image missing",
			`make the image's registry reachable, or load it with "k3s ctr images import FILE". The kubelet keeps trying.`}},
		{`was rolled back|rolled back, since`, Remedy{"Change rolled back",
			`the node runs as it did before. Ask the controller for something else, or run "noderunner retry" to try the same again.`}},
		{`is refused, since Kubernetes cannot|to be updated to a release of`, Remedy{"Release refused",
			`set k3s.version in the controller as the message says. The node keeps the release that it has.`}},
		{`override.yaml: not applied`, Remedy{"Override not valid", `correct k3s.config.override in the controller. k3s keeps the last one that worked.`}},
		{`cannot download`, Remedy{"Release server down",
			`check DNS, the proxy and the route to that URL, and that the version exists. With no way out, set "mirrors" or fill the artifacts directory.`}},
		{`in a crash loop`, Remedy{"Crash loop",
			`read the end of that service's log; "noderunner bundle" collects it. Once the cause is gone, "noderunner retry" skips the back-off.`}},
	}
}

// WritesLost is the remedy for a datastore that was replaced by an older one.
func WritesLost() Remedy {
	return Remedy{"Writes lost", `make those changes again. "noderunner backup --list" shows what is set aside, and "noderunner restore" brings it back.`}
}

func runnerDies() Remedy {
	return Remedy{"Runner dies", `the services go on, and each new runner adopts them. The runner's log has the trace of a crash, and dmesg any kill for memory.`}
}

// Remedies returns one remedy for each trouble in the status that has a known cause.
func Remedies(s node.Status) []Remedy {
	troubles := []string{join("\n", s.WaitingFor, s.LastError)}
	for _, name := range slices.Sorted(maps.Keys(s.Services)) {
		if d := s.Services[name]; d.State != service.Healthy && d.State != service.Stopped {
			troubles = append(troubles, join("\n", d.WaitingFor, d.LastError))
		}
	}
	for _, name := range failingChores(s) {
		troubles = append(troubles, s.Chores[name].LastError)
	}
	for _, problem := range s.Problems {
		troubles = append(troubles, problem.Path+": "+problem.Message)
	}
	if troubles = append(troubles, s.Degraded...); s.Deaths.CrashLoop() {
		troubles = append(troubles, s.Deaths.String())
	}
	remedies := []Remedy{}
	for _, trouble := range troubles {
		if r, known := RemedyFor(trouble); known && !slices.Contains(remedies, r) {
			remedies = append(remedies, r)
		}
	}
	return remedies
}

// RemedyFor returns the remedy for the deepest cause that a message names.
func RemedyFor(trouble string) (Remedy, bool) {
	for _, s := range symptoms() {
		if trouble != "" && regexp.MustCompile(s.pattern).MatchString(trouble) {
			return s.Remedy, true
		}
	}
	return Remedy{}, false
}
