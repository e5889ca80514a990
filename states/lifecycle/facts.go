package lifecycle

import "github.com/nodefsm/nodefsm/fsm"

// Mode is how k3s is configured.
type Mode string

// The modes.
const (
	Single  Mode = "single"
	Cluster Mode = "cluster"
)

// Fact implements [fsm.Value].
func (Mode) Fact() fsm.Fact { return fsm.NewFact("mode", Single, Cluster) }

// Found is the kind of node that the markers and k3s's data show.
type Found string

// The kinds of node.
const (
	FoundUnreadable Found = "unreadable"
	FoundBlank      Found = "blank"
	FoundInstalling Found = "installing"
	FoundStandalone Found = "standalone"
	// FoundConverting has begun to enter a cluster, and is no working member.
	FoundConverting Found = "converting"
	// FoundJoining has an etcd member that has not been seen to work.
	FoundJoining Found = "joining"
	FoundMember  Found = "member"
	// FoundMarked is a whole member that is marked as leaving.
	FoundMarked       Found = "marked-to-leave"
	FoundLeaving      Found = "leaving"
	FoundHalfRestored Found = "half-restored"
)

// Fact implements [fsm.Value].
func (Found) Fact() fsm.Fact {
	return fsm.NewFact("found", FoundUnreadable, FoundBlank, FoundInstalling, FoundStandalone,
		FoundConverting, FoundJoining, FoundMember, FoundMarked, FoundLeaving, FoundHalfRestored)
}

// Lacks is the first add-on without its marker. KubeVirt counts only where it is wanted.
type Lacks string

// The add-ons, in the order of their installation.
const (
	LacksMultus    Lacks = "multus"
	LacksDebugUser Lacks = "debug-user"
	LacksKubeVirt  Lacks = "kubevirt"
	LacksLonghorn  Lacks = "longhorn"
	LacksNothing   Lacks = "nothing"
)

// Fact implements [fsm.Value].
func (Lacks) Fact() fsm.Fact {
	return fsm.NewFact("lacks", LacksMultus, LacksDebugUser, LacksKubeVirt, LacksLonghorn, LacksNothing)
}

// Reboot says whether a stuck join may have one.
type Reboot string

// The answers.
const (
	RebootMayHelp Reboot = "may-help"
	RebootsSpent  Reboot = "spent"
	RebootUseless Reboot = "useless"
)

// Fact implements [fsm.Value].
func (Reboot) Fact() fsm.Fact {
	return fsm.NewFact("reboot", RebootMayHelp, RebootsSpent, RebootUseless)
}

// The facts that are yes or no.
const (
	// RecordFits says that the stored state can have left the markers as they are.
	RecordFits fsm.Flag = "record-fits"
	// AddOnsUnwanted says that base mode is wanted and not reached.
	AddOnsUnwanted fsm.Flag = "addons-unwanted"
	// Rebooted says that this is a later boot than the one that asked for a reboot.
	Rebooted fsm.Flag = "rebooted"
)
