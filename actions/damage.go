package actions

import (
	"context"
	"slices"
	"time"
)

// Healer begins and ends each cure of [Damage].
type Healer interface {
	// ConfirmDamage looks again at all that was found damaged, and forgets what it cannot
	// see a second time. It is called before each cure, while the daemons may still run.
	ConfirmDamage(context.Context) error
	// EndCure follows the last of [Memory.Cures], and forgets the damage that it was for.
	// If that is still there, it is found again, and gets the next cure.
	EndCure(context.Context) error
	// SettleCures is a chore that runs while k3s is healthy. Once that has lasted, it
	// gives each cure its whole budget back.
	SettleCures(context.Context) error
}

// Part is a part of what a node stores that has its own check and its own cures.
type Part string

// Damage is what a look at a part has found. It is also the error of whatever will not
// start on that part.
type Damage struct {
	Part Part `json:"part"`
	// Path is the file or directory, and Why what is wrong with it. Neither holds a secret.
	Path string `json:"path"`
	Why  string `json:"why"`
}

func (d Damage) Error() string {
	if d.Part == PartHistory || d.Part == PartPresent { // a person's choice, and no fault of the files
		return d.Why
	}
	return d.Path + " is damaged: " + d.Why
}

// Cure is one use of a cure.
type Cure struct {
	// Name is that of its first state.
	Name string `json:"name"`
	// For is the damage that it was for.
	For Damage `json:"for"`
	// Time is when it ended, and zero until then.
	Time time.Time `json:"time,omitzero"`
	// InVain says that it was found to be of no use, and has changed no data. It is
	// remembered only while that damage lasts.
	InVain bool `json:"inVain,omitempty"`
	// Settled says that the node has been well since, so that this use counts against no budget.
	Settled bool `json:"settled,omitempty"`
}

func (c Cure) String() string { return "the cure " + c.Name + " was used, since " + c.For.Error() }

// Cures is a history of cures, oldest first.
type Cures []Cure

// settledCures is how many of those are remembered.
const settledCures = 8

// Last returns the latest, which is the one under way during a recovery.
func (c Cures) Last() Cure {
	if len(c) == 0 {
		return Cure{}
	}
	return c[len(c)-1]
}

// RuledOut reports whether a cure has been tried in vain on the present damage.
func (c Cures) RuledOut(name string) bool {
	return slices.ContainsFunc(c, func(cure Cure) bool { return cure.Name == name && cure.InVain })
}

// Made returns those that were not in vain.
func (c Cures) Made() Cures {
	return slices.DeleteFunc(slices.Clone(c), func(cure Cure) bool { return cure.InVain })
}

// Spent counts the uses of a cure that are neither settled nor in vain.
func (c Cures) Spent(name string) (uses int) {
	for _, cure := range c {
		if cure.Name == name && !cure.Settled && !cure.InVain {
			uses++
		}
	}
	return uses
}

// Unsettled reports whether any use still counts against a budget.
func (c Cures) Unsettled() bool { return len(c) > 0 && !c.Last().Settled }

// Settle returns the latest few, all settled.
func (c Cures) Settle() Cures {
	c = c.Made()
	c = c[max(0, len(c)-settledCures):]
	for i := range c {
		c[i].Settled = true
	}
	return c
}
