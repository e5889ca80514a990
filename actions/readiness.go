package actions

import (
	"context"
	"fmt"
	"strings"
)

// Monitor finds out whether a node works.
type Monitor interface {
	// WatchNode is a chore that runs while an installed node's k3s is healthy. It keeps
	// [K3sObservation.Readiness] true until ctx ends. While nothing changes, it writes nothing.
	WatchNode(context.Context) error
}

// Readiness is what the last look at a node has found. The zero value is that of a node
// which nothing looks at.
type Readiness struct {
	// Ready says that there has been a look, and that it found no Faults.
	Ready  bool
	Faults []Fault
	// Settling says that k3s has only just started, so the Faults are no news yet.
	Settling bool
	// Up says that, since k3s last became healthy, the Node has been Ready with no pod's status
	// left from an earlier boot, or has had its time for that.
	Up bool
}

// Fault is one reason why a node is not ready.
type Fault struct {
	Sentence string
	Remedy   Remedy
}

// Faultf returns a fault that has the remedy. It adds the full stop.
func (r Remedy) Faultf(format string, args ...any) Fault {
	return Fault{strings.TrimRight(fmt.Sprintf(format, args...), ". \n") + ".", r}
}
