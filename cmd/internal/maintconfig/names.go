package maintconfig

import (
	"net/url"
	"regexp"
	"strings"
)

// The API server's rules for names. One that broke them would be found only when
// a node's whole patch is refused.
const (
	word      = `[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?`
	subdomain = `[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*`
)

var (
	keyPattern        = regexp.MustCompile(`^(` + subdomain + `/)?` + word + `$`)
	labelValuePattern = regexp.MustCompile(`^` + word + `$`)
	objectNamePattern = regexp.MustCompile(`^` + subdomain + `$`)
)

// usable reads text that is a fault of its instance unless it is valid. The fault
// does not quote it: it may be a secret, and a fault is shown on the page.
func (v value) usable(want string, valid func(string) bool) string {
	text := v.text()
	if text != "" && !valid(text) {
		v.fault("want %s", want)
	}
	return text
}

const wantKey = "a key such as example.com/name"

func (v value) key() string { return v.usable(wantKey, keyPattern.MatchString) }

// annotationKey differs from key in that its prefix may have capitals.
func (v value) annotationKey() string {
	return v.usable(wantKey, func(text string) bool { return keyPattern.MatchString(strings.ToLower(text)) })
}

func (v value) labelValue() string {
	return v.usable("a label's value: up to 63 letters, digits and inner -_.", labelValuePattern.MatchString)
}

// groupKey is the key of a label that is only read.
func (v value) groupKey() string {
	text := v.text()
	if text != "" && !keyPattern.MatchString(text) {
		v.warn("no label can have the key %q, so it makes no groups", v.written)
	}
	return text
}

func (v value) url() string {
	return v.usable("an http or https URL", func(text string) bool {
		u, err := url.Parse(text)
		return err == nil && u.Host != "" && (u.Scheme == "http" || u.Scheme == "https")
	})
}

// Lease names a Lease object.
type Lease struct{ Namespace, Name string }

func (l Lease) String() string { return l.Namespace + "/" + l.Name }

func (m *mapping) lease() Lease {
	const want = "an object's name: lower-case letters, digits and inner -."
	return Lease{m.need("leaseNamespace").usable(want, objectNamePattern.MatchString), m.need("leaseName").usable(want, objectNamePattern.MatchString)}
}
