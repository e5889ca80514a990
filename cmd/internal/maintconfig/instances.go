package maintconfig

import (
	"cmp"
	"maps"
	"slices"
	"strings"
)

// types holds, for each name of a type, how to read its options. A nil entry is
// a type that works only in SAP's own infrastructure.
type types[T any] map[string]func(*mapping) T

// read reads the keys type and config. The type may be in any letter case.
func (ts types[T]) read(m *mapping) (name string, options T) {
	kind := m.need("type")
	name = kind.text()
	for spelling := range ts {
		if strings.EqualFold(name, spelling) {
			name = spelling
		}
	}
	switch read, known := ts[name]; {
	case name == "":
	case !known:
		maps.DeleteFunc(ts, func(_ string, read func(*mapping) T) bool { return read == nil })
		kind.fail("%q is unknown; want one of %s", name, strings.Join(slices.Sorted(maps.Keys(ts)), ", "))
	case read == nil:
		kind.fail("%s is specific to SAP's infrastructure, and not supported", name)
	case !m.skipOptions:
		options = read(m.get("config").mapping())
	}
	return name, options
}

// registry holds the instances of one kind by name.
type registry[T any] struct {
	kind   string
	byName map[string]*T
	// faults holds the first fault of each instance that has one.
	faults map[*T]string
}

func register[T any](list value, read func(name string, m *mapping) *T) registry[T] {
	r := registry[T]{list.name, map[string]*T{}, map[*T]string{}}
	for _, item := range list.list() {
		m := item.mapping()
		key := m.need("name")
		name := key.text()
		if name != "" && r.byName[name] != nil {
			key.fail("%q is used twice under %s", name, r.kind)
		}
		before := len(m.faults)
		r.byName[name] = read(name, m)
		if len(m.faults) > before {
			r.faults[r.byName[name]] = m.lines(m.faults[before:])[0]
		}
	}
	return r
}

func (r registry[T]) find(where value, name string) *T {
	if r.byName[name] == nil {
		where.fail("instances.%s has nothing called %q", r.kind, name)
	}
	return r.byName[name]
}

// fault returns the first fault among some instances, or nothing.
func (r registry[T]) fault(instances []*T) (first string) {
	for _, instance := range instances {
		first = cmp.Or(first, r.faults[instance])
	}
	return first
}

// chain reads names joined by &&.
func (r registry[T]) chain(v value) []*T {
	text := strings.TrimSpace(v.text())
	if text == "" {
		return nil
	}
	var chain []*T
	for name := range strings.SplitSeq(text, "&&") {
		chain = append(chain, r.find(v, strings.TrimSpace(name)))
	}
	return chain
}

type instances struct {
	checks    registry[Check]
	triggers  registry[Trigger]
	notifiers registry[Notifier]
}

func readInstances(all *mapping) instances {
	return instances{
		checks: register(all.get("check"), func(name string, m *mapping) *Check {
			kind, options := checkTypes().read(m)
			return &Check{name, kind, options}
		}),
		triggers: register(all.get("trigger"), func(name string, m *mapping) *Trigger {
			_, options := triggerTypes().read(m)
			return &Trigger{name, options}
		}),
		notifiers: register(all.get("notify"), func(name string, m *mapping) *Notifier {
			_, n := notifierTypes().read(m)
			n.Name = name
			if schedule := m.need("schedule"); schedule.node != nil {
				_, n.Schedule = scheduleTypes().read(schedule.mapping())
			}
			return &n
		}),
	}
}
