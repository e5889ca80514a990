package draw

import (
	"encoding/json"
	"slices"

	"github.com/nodefsm/nodefsm/fsm"
)

type jsonMachine struct {
	Name        string           `json:"name"`
	Initial     fsm.State        `json:"initial"`
	Facts       jsonValues       `json:"facts"`
	States      []jsonState      `json:"states"`
	Transitions []jsonTransition `json:"transitions"`
	Chores      []jsonChore      `json:"chores,omitempty"`
}

// jsonValues lists values by the name of their fact.
type jsonValues map[string][]string

type jsonState struct {
	Name            fsm.State                  `json:"name"`
	In              []fsm.State                `json:"in"`
	Doc             string                     `json:"doc"`
	Leaf            bool                       `json:"leaf"`
	Destructive     bool                       `json:"destructive"`
	Resting         bool                       `json:"resting"`
	Resumable       bool                       `json:"resumable"`
	Uninterruptible bool                       `json:"uninterruptible"`
	Detour          bool                       `json:"detour,omitempty"`
	Action          string                     `json:"action,omitempty"`
	Services        map[fsm.Service]fsm.Demand `json:"services,omitempty"`
	Deadline        string                     `json:"deadline,omitempty"`
	Retry           jsonRetry                  `json:"retry,omitzero"`
	Breakpoint      string                     `json:"breakpoint,omitempty"`
}

type jsonRetry struct {
	First string `json:"first"`
	Max   string `json:"max"`
}

type jsonTransition struct {
	From fsm.State   `json:"from"`
	On   fsm.Trigger `json:"on"`
	If   jsonValues  `json:"if"`
	To   fsm.State   `json:"to"`
}

type jsonChore struct {
	Name     string     `json:"name"`
	Doc      string     `json:"doc"`
	Action   string     `json:"action"`
	If       jsonValues `json:"if"`
	Every    string     `json:"every,omitempty"`
	Files    []string   `json:"files,omitempty"`
	Deadline string     `json:"deadline,omitempty"`
}

// JSON returns the views as one document, {"machines": [...]}. Fields may be
// added to it; those that exist keep their meaning.
func JSON(views ...View) string {
	machines := make([]jsonMachine, len(views))
	for i, v := range views {
		machines[i] = v.json()
	}
	document, _ := json.MarshalIndent(map[string][]jsonMachine{"machines": machines}, "", "  ") // plain data always encodes
	return string(document) + "\n"
}

func (v View) json() jsonMachine {
	m := jsonMachine{Name: v.table.Name(), Initial: v.table.Initial(), Facts: jsonValues{}, Transitions: []jsonTransition{}}
	for _, f := range v.facts() {
		m.Facts[f.Name] = f.Values
	}
	for _, s := range v.states() {
		services := map[fsm.Service]fsm.Demand{}
		for _, need := range s.Needs {
			services[need.Service] = need.Demand
		}
		m.States = append(m.States, jsonState{
			Name: s.Name, In: append([]fsm.State{}, s.In...), Doc: s.Doc, Leaf: s.Leaf,
			Destructive: s.Destructive, Resting: s.Resting, Resumable: s.Resumable, Uninterruptible: s.Uninterruptible, Detour: s.Detour,
			Action: s.Action, Services: services, Breakpoint: s.Breakpoint,
			Deadline: duration(s.Deadline), Retry: jsonRetry{duration(s.Retry.First), duration(s.Retry.Max)},
		})
	}
	for _, r := range v.rules() {
		m.Transitions = append(m.Transitions, jsonTransition{From: r.From, On: r.On, If: allowed(r.If), To: r.To})
	}
	for _, c := range v.chores() {
		m.Chores = append(m.Chores, jsonChore{
			Name: c.Name, Doc: c.Doc, Action: c.Action, If: allowed(c.If),
			Every: duration(c.Every), Files: c.Files, Deadline: duration(c.Deadline),
		})
	}
	return m
}

// allowed gives, for each fact of a guard, the values that all its conditions allow.
func allowed(g fsm.Guard) jsonValues {
	values := jsonValues{}
	for _, c := range g {
		if _, seen := values[c.Fact.Name]; !seen {
			values[c.Fact.Name] = slices.Clone(c.Allowed)
		}
		values[c.Fact.Name] = slices.DeleteFunc(values[c.Fact.Name], func(v string) bool { return !slices.Contains(c.Allowed, v) })
	}
	return values
}
