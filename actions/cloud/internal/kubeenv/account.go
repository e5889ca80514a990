package kubeenv

import (
	"maps"
	"regexp"
	"slices"
	"strings"
)

// Keys accounts for every key that has a value. All but InEffect are sentences, each of
// which begins with the keys that it is about.
type Keys struct {
	InEffect []string
	// NeedNone have no effect, and nothing is missing for that.
	NeedNone []string
	// NotInEffect ask for something that the node does not give.
	NotInEffect []string
}

// sentences collects keys by what is to be said of them.
type sentences map[string][]string

func (s sentences) add(key, why string) { s[why] = append(s[why], key) }

func (s sentences) list() (all []string) {
	for why, keys := range s {
		all = append(all, strings.Join(keys, ", ")+": "+why)
	}
	slices.Sort(all)
	return all
}

// account settles what becomes of the keys that no reader has asked for.
func (v *values) account(e *Env) (keys Keys) {
	otherRole, known := newValues(), map[string]group{}
	if e.Server == nil {
		otherRole.server(&Env{})
	} else {
		otherRole.worker(&Env{})
	}
	for _, g := range unread() {
		for key := range strings.FieldsSeq(g.keys) {
			known[key] = g
		}
	}
	names := slices.Concat(slices.Sorted(maps.Keys(v.read)), slices.Sorted(maps.Keys(otherRole.read)), slices.Sorted(maps.Keys(known)))
	needless, vain := sentences{}, sentences{}
	for _, key := range slices.Sorted(maps.Keys(v.text)) {
		value := strings.TrimSpace(v.text[key])
		g, isKnown := known[key]
		switch off := value == "false" || value == "none"; {
		case value == "":
		case v.read[key]:
			if !slices.ContainsFunc(v.notes, func(note string) bool { return strings.HasPrefix(note, key+":") }) {
				keys.InEffect = append(keys.InEffect, key)
			}
		case otherRole.read[key] && e.Server != nil:
			needless.add(key, "for a worker")
		case otherRole.read[key], g.server && e.Server == nil:
			needless.add(key, "for the server")
		case !isKnown:
			v.unknown(key, off, names, vain)
		case g.fate == harmless:
			needless.add(key, g.why)
		case off:
			needless.add(key, "off")
		case g.fate == refused:
			v.problem(key, "%s", g.why)
		default:
			vain.add(key, g.why)
		}
	}
	keys.NeedNone, keys.NotInEffect = needless.list(), slices.Concat(v.notes, vain.list())
	return keys
}

// protective matches the keys that would leave a cluster less safe than its owner thinks, if they were passed over.
var protective = regexp.MustCompile(`CRYPT|AUDIT|KMS|TLS|CIPHER|AUTHZ|AUTHORIZATION|RBAC|ADMISSION|SECURITY|NETWORK_POLICY|CONCEAL|` +
	`FIREWALL|VERIFICATION|SECCOMP|APPARMOR|SELINUX|SHIELDED|RUNAS`)

func (v *values) unknown(key string, off bool, names []string, vain sentences) {
	why, meant := "not a key that is known here", nearest(strings.ToUpper(key), names)
	if meant != "" {
		why += "; did you mean " + meant + "?"
	}
	if !off && protective.MatchString(strings.ToUpper(key)+" "+meant) {
		v.problem(key, "seems to ask for protection, but is %s", why)
	} else {
		vain.add(key, why)
	}
}

// nearest returns the name that is fewest slips of a typist away from key, or "" if none is near.
func nearest(key string, names []string) (best string) {
	limit := min(2, len(key)/4)
	for _, name := range names {
		for limit >= 0 && within(key, name, limit) {
			best, limit = name, limit-1
		}
	}
	return best
}

// within reports whether so many characters can be added, dropped or replaced to make b of a.
func within(a, b string, slips int) bool {
	for a != "" && b != "" && a[0] == b[0] {
		a, b = a[1:], b[1:]
	}
	if a == "" || b == "" || slips == 0 || max(len(a)-len(b), len(b)-len(a)) > slips {
		return len(a)+len(b) <= slips
	}
	return within(a[1:], b, slips-1) || within(a, b[1:], slips-1) || within(a[1:], b[1:], slips-1)
}
