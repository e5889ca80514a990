package actions

import (
	"regexp"
	"strconv"
)

// K3sVersion is the tag of a release of k3s, such as v1.34.2+k3s1. A kubelet
// reports the same. The zero value is a release that is not known.
type K3sVersion string

var (
	versionShape   = regexp.MustCompile(`^v1\.\d{1,3}\.\d{1,4}(-[0-9A-Za-z.]{1,32})?\+k3s\d{1,3}$`)
	minorOfVersion = regexp.MustCompile(`^v1\.(\d{1,3})\.\d`)
)

// Valid reports whether it is the tag of a release that a node can install.
func (v K3sVersion) Valid() bool { return versionShape.MatchString(string(v)) }

// Minor returns the minor version of Kubernetes, 34 for v1.34.2+k3s1, or 0 if
// the tag names none.
func (v K3sVersion) Minor() int {
	m := minorOfVersion.FindStringSubmatch(string(v))
	if m == nil {
		return 0
	}
	minor, _ := strconv.Atoi(m[1]) // three digits at most
	return minor
}

// Series names the releases of a minor version that is so many later, as "v1.35".
func (v K3sVersion) Series(later int) string { return "v1." + strconv.Itoa(v.Minor()+later) }

// MayBecome reports whether Kubernetes supports running next on the data that v
// has written: any release of the same minor version or of the following one.
// Nothing speaks against a move from or to a release that is not known.
func (v K3sVersion) MayBecome(next K3sVersion) bool {
	from, to := v.Minor(), next.Minor()
	return from == 0 || to == 0 || to == from || to == from+1
}

// MayServeBeside reports whether two servers of one cluster may run these releases.
func (v K3sVersion) MayServeBeside(other K3sVersion) bool {
	return v.MayBecome(other) || other.MayBecome(v)
}
