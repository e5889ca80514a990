package maintconfig

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/states/maintenance"
)

const (
	// DefaultProfile is the profile of a node that names none.
	DefaultProfile = "default"
	// Separator joins the names of profiles in a label.
	Separator = "--"

	maxTransitions = 32
)

// Profile is a compiled machine, with what each of its states does.
type Profile struct {
	Name    string
	Machine *maintenance.Profile
	States  map[fsm.State]State
	// Held is a fault of an instance that the profile names. With one, it must not run.
	Held string
}

// State is what a profile does in one state.
type State struct {
	Enter       []*Trigger
	Notify      []*Notifier
	Transitions []Transition
}

// Transition is a transition of the machine, with the instances that it names.
type Transition struct {
	maintenance.Transition
	Checks   []*Check
	Triggers []*Trigger
}

// Cordons reports whether a node is cordoned on its way from operational to the state.
func (p *Profile) Cordons(state fsm.State) bool {
	if state == maintenance.Operational {
		return false
	}
	if cordons(p.States[state].Enter) {
		return true
	}
	for _, from := range p.States {
		if slices.ContainsFunc(from.Transitions, func(t Transition) bool { return t.Next == state && cordons(t.Triggers) }) {
			return true
		}
	}
	return state == maintenance.InMaintenance && p.Cordons(maintenance.Required)
}

// Uncordons reports whether the profile has an uncordon anywhere.
func (p *Profile) Uncordons() bool {
	for _, s := range p.States {
		if s.UncordonsOnEntry() || slices.ContainsFunc(s.Transitions, func(t Transition) bool { return uncordons(t.Triggers) }) {
			return true
		}
	}
	return false
}

// UncordonsOnEntry reports whether an uncordon is among the enter triggers.
func (s State) UncordonsOnEntry() bool { return uncordons(s.Enter) }

func (in instances) profile(called string, m *mapping) *Profile {
	before := len(m.errors)
	name := m.get("name")
	p := &Profile{Name: called, States: map[fsm.State]State{}}
	if p.Name != "" && (!labelValuePattern.MatchString(p.Name) || strings.Contains(p.Name, Separator)) {
		name.warn("no label can attach a profile called %q", p.Name)
	}
	transitions := map[fsm.State][]maintenance.Transition{}
	for _, state := range maintenance.States() {
		s := in.state(state, m.get(string(state)).mapping())
		p.States[state] = s
		p.Held = cmp.Or(p.Held, in.triggers.fault(s.Enter), in.notifiers.fault(s.Notify))
		for _, t := range s.Transitions {
			p.Held = cmp.Or(p.Held, in.checks.fault(t.Checks), in.triggers.fault(t.Triggers))
			transitions[state] = append(transitions[state], t.Transition)
		}
	}
	if len(m.errors) > before {
		return p
	}
	var err error
	if p.Machine, err = maintenance.Compile(p.Name, transitions); err != nil {
		name.fail("%v", err)
		return p
	}
	for _, state := range maintenance.States() {
		if _, reached := p.Machine.Table().Spec(state); !reached && len(transitions[state]) > 0 {
			name.warn("no transition of %s leads an operational node to %s", p.Name, state)
		}
	}
	return p
}

func (in instances) state(state fsm.State, m *mapping) State {
	s := State{Enter: in.triggers.chain(m.get("enter")), Notify: in.notifiers.chain(m.get("notify"))}
	list := m.get("transitions")
	items := list.list()
	if len(items) > maxTransitions {
		list.fail("a state can have at most %d", maxTransitions)
		return s
	}
	for _, item := range items {
		s.Transitions = append(s.Transitions, in.transition(state, item.mapping()))
	}
	return s
}

func (in instances) transition(from fsm.State, m *mapping) Transition {
	t := Transition{Triggers: in.triggers.chain(m.get("trigger"))}
	t.Next = parse(m.need("next"), fmt.Sprintf("one of %v", maintenance.States()), func(text string) (fsm.State, bool) {
		return fsm.State(text), slices.Contains(maintenance.States(), fsm.State(text))
	})
	if m.tagged(m.fields["check"]) {
		m.get("check").fail("YAML reads a leading ! as a tag; put the expression in quotes")
		return t
	}
	check := m.need("check")
	text := check.text()
	if text == "" {
		return t
	}
	var err error
	if t.If, err = maintenance.ParseCondition(text); err != nil {
		check.fail("%v", err)
	}
	for _, name := range t.If.Checks() {
		c := cmp.Or(in.checks.find(check, name), &Check{})
		if _, ok := c.Options.(Affinity); ok && from != maintenance.Required {
			check.warn("%s is an affinity check, which is always an error outside %s", name, maintenance.Required)
		}
		t.Checks = append(t.Checks, c)
	}
	return t
}
