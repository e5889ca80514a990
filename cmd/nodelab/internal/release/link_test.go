package release

import (
	"errors"
	"io"
	"net"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

// pipes hands out the server's ends of connections.
type pipes struct {
	net.Listener
	ends chan net.Conn
}

func (p pipes) Accept() (net.Conn, error) { return <-p.ends, nil }

func TestLink_SharesItsRateAndDelaysEachAnswer(t *testing.T) {
	for link, want := range map[Link]time.Duration{
		{}:                       0,
		{RoundTrip: time.Second}: 3 * time.Second,
		{Megabits: 8}:            4 * time.Second,
	} {
		synctest.Test(t, func(t *testing.T) {
			const clients, requests, size = 2, 2, 1e6
			ends, began := make(chan net.Conn, clients), time.Now()
			listener := link.Shape(pipes{ends: ends})
			var group sync.WaitGroup
			for range clients {
				client, end := net.Pipe()
				ends <- end
				server, _ := listener.Accept()
				group.Go(func() {
					for range requests {
						_, readErr := server.Read(make([]byte, 1))
						_, writeErr := server.Write(make([]byte, size))
						assert.NoError(t, errors.Join(readErr, writeErr))
					}
				})
				group.Go(func() {
					for range requests {
						_, writeErr := client.Write([]byte{0})
						_, readErr := io.CopyN(io.Discard, client, size)
						assert.NoError(t, errors.Join(writeErr, readErr))
					}
				})
			}
			group.Wait()
			assert.InDelta(t, want.Seconds(), time.Since(began).Seconds(), 0.1, "%+v", link)
		})
	}
}
