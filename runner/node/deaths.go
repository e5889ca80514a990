package node

import (
	"fmt"
	"time"
)

// RunnerStableAfter is how long a runner must live for the deaths before it to
// be no crash loop.
const RunnerStableAfter = time.Minute

// Deaths is what has become of a node's earlier runners, as told by what restarts them.
type Deaths struct {
	Count int `json:"count"`
	// InARow counts the deaths since a runner last lived for [RunnerStableAfter].
	InARow int `json:"inARow"`
	// Cause and Last say how and when the last one died.
	Cause string    `json:"cause"`
	Last  time.Time `json:"last"`
	// NextStart is when its successor is due. It is zero once that runs, and while
	// a runner that was killed does not end.
	NextStart time.Time `json:"nextStart,omitzero"`
}

// CrashLoop reports whether runners keep dying.
func (d Deaths) CrashLoop() bool { return d.InARow > 1 }

// String words the last death, with no time of day.
func (d Deaths) String() string {
	if d.CrashLoop() {
		return fmt.Sprintf("the runner keeps dying, %d times in a row: %s", d.InARow, d.Cause)
	}
	return "the runner has died: " + d.Cause
}

// Busy returns for how long the slowest of the node's loops has been at its present
// turn. A turn takes milliseconds unless a disk, or a cancelled action, hangs.
func (n *Node) Busy() time.Duration {
	longest := n.main.Busy()
	for _, s := range n.services.services {
		longest = max(longest, s.runner.Busy())
	}
	return longest
}

func (n *Node) deaths() Deaths {
	d := n.opts.Deaths
	if d.NextStart = (time.Time{}); n.host.Clock.Uptime()-n.began >= RunnerStableAfter {
		d.InARow = 0
	}
	return d
}
