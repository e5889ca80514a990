package maintconfig

import "slices"

// Trigger is a named change to a node.
type Trigger struct {
	Name    string
	Options TriggerOptions
}

// TriggerOptions is one of the types in this file.
type TriggerOptions interface{ isTrigger() }

// Edit sets or removes one key.
type Edit struct {
	Key, Value string
	Remove     bool
}

type (
	// AlterLabel edits a label.
	AlterLabel struct{ Edit }
	// AlterAnnotation edits an annotation.
	AlterAnnotation struct{ Edit }
	// AlterFinalizer adds or removes a finalizer.
	AlterFinalizer struct{ Edit }
	// Cordon makes the node unschedulable.
	Cordon struct{}
	// Uncordon gives up the profile's cordon.
	Uncordon struct{}
	// Drain cordons the node and evicts its pods. Force deletes those that overstay.
	Drain struct{ Force bool }
)

func (Edit) isTrigger()     {}
func (Cordon) isTrigger()   {}
func (Uncordon) isTrigger() {}
func (Drain) isTrigger()    {}

func triggerTypes() types[TriggerOptions] {
	return types[TriggerOptions]{
		"alterLabel": func(m *mapping) TriggerOptions {
			return AlterLabel{Edit{m.need("key").key(), m.get("value").labelValue(), m.get("remove").flag()}}
		},
		"alterAnnotation": func(m *mapping) TriggerOptions {
			return AlterAnnotation{Edit{m.need("key").annotationKey(), m.get("value").text(), m.get("remove").flag()}}
		},
		"alterFinalizer": func(m *mapping) TriggerOptions {
			return AlterFinalizer{Edit{Key: m.need("key").key(), Remove: m.get("remove").flag()}}
		},
		"eviction":        eviction,
		"alterHypervisor": nil,
	}
}

func eviction(m *mapping) TriggerOptions {
	for _, key := range []string{"deletionTimeout", "evictionTimeout"} {
		if timeout := m.get(key); timeout.duration(0) > 0 {
			timeout.warn("it has no effect; a drain goes on until the pods are gone")
		}
	}
	actions := map[string]TriggerOptions{"cordon": Cordon{}, "uncordon": Uncordon{}, "drain": Drain{m.get("forceEviction").flag()}}
	return parse(m.need("action"), "cordon, uncordon or drain", func(text string) (TriggerOptions, bool) {
		return actions[text], actions[text] != nil
	})
}

// Drains reports whether the trigger is a drain.
func (t *Trigger) Drains() bool {
	_, drains := t.Options.(Drain)
	return drains
}

func cordons(triggers []*Trigger) bool {
	return slices.ContainsFunc(triggers, func(t *Trigger) bool { return t.Drains() || t.Options == Cordon{} })
}
