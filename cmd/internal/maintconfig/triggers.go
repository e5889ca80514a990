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
	// Uncordon lifts the cordon of the profile's maintenance.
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
		"alterLabel":      func(m *mapping) TriggerOptions { return AlterLabel{m.edit(value.key, value.labelValue)} },
		"alterAnnotation": func(m *mapping) TriggerOptions { return AlterAnnotation{m.edit(value.annotationKey, value.text)} },
		"alterFinalizer":  func(m *mapping) TriggerOptions { return AlterFinalizer{m.edit(value.key, value.text)} },
		"eviction":        eviction,
		"alterHypervisor": nil,
	}
}

// edit checks the key and the value only if they are to be written.
func (m *mapping) edit(key, content func(value) string) Edit {
	remove := m.get("remove").flag()
	if remove {
		key, content = value.text, value.text
	}
	return Edit{key(m.need("key")), content(m.get("value")), remove}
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

func uncordons(triggers []*Trigger) bool {
	return slices.ContainsFunc(triggers, func(t *Trigger) bool { return t.Options == Uncordon{} })
}
