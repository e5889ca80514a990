package release

import (
	"context"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
)

// segment is the most that one connection sends before another gets its share.
const segment = 16 << 10

// Link is the way from the server to the nodes. The zero value has no limit and no delay.
//
// It is shaped above TCP, since not every kernel has netem. So it loses no packet, and has no slow start.
type Link struct {
	// Megabits per second are shared by all connections.
	Megabits int
	// RoundTrip delays each answer, and each new connection once more.
	RoundTrip time.Duration
}

// BytesPerSecond returns the rate.
func (l Link) BytesPerSecond() float64 { return float64(l.Megabits) * 1e6 / 8 }

// Shape returns a listener whose connections send over the link.
func (l Link) Shape(listener net.Listener) net.Listener {
	limit := rate.Inf
	if l.Megabits > 0 {
		limit = rate.Limit(l.BytesPerSecond())
	}
	return shapedListener{listener, l.RoundTrip, rate.NewLimiter(limit, 4*segment)}
}

type shapedListener struct {
	net.Listener
	roundTrip time.Duration
	limiter   *rate.Limiter
}

func (l shapedListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	shaped := &shapedConn{Conn: conn, link: l}
	shaped.owed.Store(2)
	return shaped, nil
}

type shapedConn struct {
	net.Conn
	link shapedListener
	// owed counts the round trips that the next write has to wait for.
	owed atomic.Int64
}

func (c *shapedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if n > 0 {
		c.owed.CompareAndSwap(0, 1)
	}
	return n, err
}

func (c *shapedConn) Write(p []byte) (written int, err error) {
	time.Sleep(time.Duration(c.owed.Swap(0)) * c.link.roundTrip)
	for part := range slices.Chunk(p, segment) {
		if err := c.link.limiter.WaitN(context.Background(), len(part)); err != nil {
			return written, err
		}
		n, err := c.Conn.Write(part)
		if written += n; err != nil {
			return written, err
		}
	}
	return written, nil
}
