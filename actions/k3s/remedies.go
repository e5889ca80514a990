package k3s

import (
	"cmp"
	"strings"

	"github.com/nodefsm/nodefsm/actions"
)

// Stopped is the remedy for a k3s that an operator keeps down.
const Stopped actions.Remedy = `k3s stopped by an operator: run "noderunner k3s start".`

// Terms are the words in which messages tell a person what to change.
type Terms struct {
	// Version and Override name the settings for the release and for [Layout.Override].
	Version, Override string
	// Place says where those are set, as in "the controller".
	Place string
}

func (t Terms) version() string  { return cmp.Or(t.Version, "the k3s version") }
func (t Terms) override() string { return cmp.Or(t.Override, "k3s override") }

// termedRemedy is an [actions.Remedy] with gaps for the [Terms].
type termedRemedy string

func (t Terms) fill(r termedRemedy) actions.Remedy {
	words := strings.NewReplacer("{version}", t.version(), "{override}", t.override(), "{place}", cmp.Or(t.Place, "the node's configuration"))
	return actions.Remedy(words.Replace(string(r)))
}

const (
	duplicateName termedRemedy = `Duplicate node name: another device has it in the cluster. ` +
		`If that one is gone for good, delete its Node from a live member; if not, change this one's in {place}.`
	tokenRefused   termedRemedy = `Wrong token: give this device the cluster's token in {place}. The node goes on as soon as it has it.`
	serverUnproven termedRemedy = `Server unproven: update that member, whose runner is too old to prove that it holds the token, ` +
		`or give this device the full token in {place}. It is in ` + TokenFile + ` on any member.`
	settingDiffers termedRemedy = `Setting differs from the cluster's: remove that setting from this device's {override}, ` +
		`or give it the cluster's value.`
	versionMisfit termedRemedy = `Version does not fit the cluster: change {version} in {place} as the message says, ` +
		`one minor version at a time.`
	rolledBack termedRemedy = `Change rolled back: the node runs as it did before. ` +
		`Ask for something else in {place}, or run "noderunner retry" to try the same again.`
	releaseRefused  termedRemedy = `Release refused: set {version} in {place} as the message says. The node keeps the release that it has.`
	overrideInvalid termedRemedy = `Override not valid: correct {override} in {place}. k3s keeps the last one that worked.`
)
