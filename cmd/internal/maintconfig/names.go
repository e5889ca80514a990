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

func (v value) matching(pattern *regexp.Regexp, want string) string {
	return parse(v, want, func(text string) (string, bool) { return text, pattern.MatchString(text) })
}

func (v value) key() string { return v.matching(keyPattern, "a key such as example.com/name") }

// annotationKey differs from key in that its prefix may have capitals.
func (v value) annotationKey() string {
	return parse(v, "a key such as example.com/name", func(text string) (string, bool) {
		return text, keyPattern.MatchString(strings.ToLower(text))
	})
}

func (v value) labelValue() string {
	return v.matching(labelValuePattern, "a label's value: up to 63 letters, digits and inner -_.")
}

func (v value) url() string {
	return parse(v, "an http or https URL", func(text string) (string, bool) {
		u, err := url.Parse(text)
		return text, err == nil && u.Host != "" && (u.Scheme == "http" || u.Scheme == "https")
	})
}

// Lease names a Lease object.
type Lease struct{ Namespace, Name string }

func (l Lease) String() string { return l.Namespace + "/" + l.Name }

func (m *mapping) lease() Lease {
	const want = "an object's name: lower-case letters, digits and inner -."
	return Lease{m.need("leaseNamespace").matching(objectNamePattern, want), m.need("leaseName").matching(objectNamePattern, want)}
}
