package controller

import (
	"slices"
	"strings"

	"github.com/nodefsm/nodefsm/cmd/internal/maintconfig"
	"github.com/nodefsm/nodefsm/states/maintenance"
)

// cordonAnnotation lists the profiles that hold the node's cordon. If it is there
// and empty, the cordon is from before their maintenance, and none may lift it.
const cordonAnnotation = "nodefsm.github.io/cordoned-by"

// claimants lists the profiles that would hold a cordon that appeared now, whether an
// update agent, a person or sapcc/maintenance-controller has set it.
func (d *draft) claimants() []string {
	var names []string
	for _, p := range d.profiles {
		stay := d.Record.Profiles[p.Name]
		state := stay.Current
		if p.States[state].UncordonsOnEntry() && !p.Cordons(state) && state != maintenance.InMaintenance {
			state = stay.Previous // the uncordon that ends the maintenance may be still to come
		}
		if p.Cordons(state) || state == maintenance.InMaintenance && p.Uncordons() {
			names = append(names, p.Name)
		}
	}
	return names
}

// readCordon finds out who holds the cordon. A profile that is no longer attached
// lets go of it, and lifts it too if it may have set it.
func (d *draft) readCordon(config *maintconfig.Config) {
	if !d.Spec.Unschedulable {
		return
	}
	text, annotated := d.Annotations[cordonAnnotation]
	if !annotated {
		d.cordoners = d.claimants()
	} else if text != "" {
		d.cordoners = strings.Split(text, maintconfig.Separator)
	}
	lift := false
	d.cordoners = slices.DeleteFunc(d.cordoners, func(name string) bool {
		profile, known := config.Profiles[name]
		lift = lift || !d.Has(name) && (!known || profile.Cordons(maintenance.InMaintenance))
		return !d.Has(name)
	})
	d.Spec.Unschedulable = !lift || len(d.cordoners) > 0
}

// foreignCordon reports whether the node has a cordon that no profile holds.
func (d *draft) foreignCordon() bool { return d.Spec.Unschedulable && len(d.cordoners) == 0 }

func (d *draft) cordon(profile string) {
	if !d.foreignCordon() && !slices.Contains(d.cordoners, profile) {
		d.cordoners = append(d.cordoners, profile)
	}
	d.Spec.Unschedulable = true
}

// uncordon lets go for the profile. It does so too for those that never would, because
// the config has lost them or their round is over.
func (d *draft) uncordon(profile string) {
	if len(d.cordoners) == 0 {
		return
	}
	d.cordoners = slices.DeleteFunc(d.cordoners, func(name string) bool {
		return name == profile || !d.runs(name) || d.Record.Profiles[name].Current == maintenance.Operational
	})
	d.Spec.Unschedulable = len(d.cordoners) > 0
}

func (d *draft) writeCordon() {
	edit(d.Annotations, maintconfig.Edit{
		Key: cordonAnnotation, Value: strings.Join(d.cordoners, maintconfig.Separator),
		Remove: !d.Spec.Unschedulable || d.foreignCordon() && len(d.claimants()) == 0,
	})
}
