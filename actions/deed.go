package actions

import (
	"context"
	"fmt"
)

// Deed is something drastic that a node has done by itself. Its value is the reason of the Event.
type Deed string

// The deeds.
const (
	Cured         Deed = "Cured"
	AddOnPutBack  Deed = "AddOnPutBack"
	RemovalForced Deed = "RemovalForced"
)

// Announcer is a [Reporter] that also hears of deeds.
type Announcer interface {
	// Announce puts a deed into the history, and so into Events, metrics and the controller's log.
	Announce(deed Deed, text string)
}

// Announce calls [Announcer.Announce] on the context's reporter, if that has the method.
func Announce(ctx context.Context, deed Deed, format string, args ...any) {
	if announcer, ok := ctx.Value(reporterKey{}).(Announcer); ok {
		announcer.Announce(deed, fmt.Sprintf(format, args...))
	}
}
