package actions

import (
	"net/netip"
	"time"
)

// Memory is what a node with k3s, such as EVE's, stores with its state. It holds no secret.
type Memory struct {
	Stage Stage `json:"stage,omitempty"`
	// Committed says that a conversion has taken a step which only leaving undoes.
	Committed bool `json:"committed,omitempty"`
	// RemoveAgain says that the datastore has gone back since base mode's removal of the add-ons began.
	RemoveAgain bool `json:"removeAgain,omitempty"`
	// Cluster is the last one that the node was asked into. It outlasts the loss
	// of /var/lib. After leaving, only its ID and Peers are kept.
	Cluster Cluster `json:"cluster,omitzero"`
	// Formed says that Cluster is known to exist, and must not be founded again.
	Formed bool `json:"formed,omitempty"`
	// JoinedAs is the address by which etcd knows this member.
	JoinedAs netip.Addr `json:"joinedAs,omitzero"`
	// RanAt has the latest cluster addresses that k3s was started on. It outlasts a leave.
	RanAt []netip.Addr `json:"ranAt,omitempty"`
	// Peers are the other members, as last seen.
	Peers []netip.Addr `json:"peers,omitempty"`
	// Roll says more of each of them.
	Roll []Peer `json:"roll,omitempty"`
	// Learner says that its etcd began empty, and has not been seen to vote since. An etcd
	// that has started without quorum answers no question.
	Learner bool `json:"learner,omitempty"`
	// QuorumLost is when this member last had quorum, once that is found to be lost.
	QuorumLost time.Time `json:"quorumLost,omitzero"`
	// Reset is the one with which the history of this member's etcd began, if any.
	Reset Reset `json:"reset,omitzero"`
	// Reboots counts those spent on the present join.
	Reboots int `json:"reboots,omitempty"`
	// BootID is the boot in which the last reboot was decided.
	BootID string `json:"bootID,omitempty"`
	// Restoring names the [Aside] that is being brought back.
	Restoring string `json:"restoring,omitempty"`
	// Replacing is set while the datastore is being replaced.
	Replacing Replacement `json:"replacing,omitzero"`

	// K3s is about releases, by version, and Override about the operator's k3s
	// configuration, by digest.
	K3s      Trial `json:"k3s,omitzero"`
	Override Trial `json:"override,omitzero"`
	// KeptOverride is the digest of the last override that passed a trial.
	KeptOverride string `json:"keptOverride,omitempty"`
	// Restarts are the last planned ones that were begun.
	Restarts Restarts `json:"restarts,omitempty"`
	Turn     Turn     `json:"turn,omitzero"`

	// Cures are the latest that were begun, oldest first.
	Cures Cures `json:"cures,omitempty"`
}

// Trial follows changes that are undone if k3s does not work with them.
type Trial struct {
	// Trying is the change under way.
	Trying string `json:"trying,omitempty"`
	// Rejected is the last change that was undone, and Why what k3s said.
	Rejected string `json:"rejected,omitempty"`
	Why      string `json:"why,omitempty"`
	// Excuse says why that may not have been the change's fault. It is then tried again.
	Excuse string `json:"excuse,omitempty"`
	// Tries counts the trials of this change.
	Tries int `json:"tries,omitempty"`
	// Alone says that the node had no peer when the trial began.
	Alone bool `json:"alone,omitempty"`
}

// Stage is how far a node is between standalone and member. It decides how k3s
// is configured.
type Stage string

// The stages.
const (
	StageStandalone Stage = ""
	// StagePending runs the standalone k3s while a conversion is prepared.
	StagePending  Stage = "pending"
	StageFounding Stage = "founding"
	StageJoining  Stage = "joining"
	StageMember   Stage = "member"
	StageLeaving  Stage = "leaving"
	// StageAgent runs k3s as an [Agent], also while it joins.
	StageAgent Stage = "agent"
)

// Clustered reports whether k3s is configured as a server of a cluster.
func (s Stage) Clustered() bool { return s == StageFounding || s == StageJoining || s == StageMember }

// Recall is a step's access to the stored [Memory].
type Recall interface {
	// Load reads the store. One that is unusable is set aside, and reads as empty.
	Load() error
	// Memory returns what was last loaded or stored. It is quick, and safe to call from any
	// step.
	Memory() Memory
	// Amend changes the memory durably.
	Amend(change func(Memory) Memory) error
}
