package system

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// synRetries gives each of a host's addresses 7 s. A dialer's own timeout
	// would include the lookup, in which one silent name server takes 5 s.
	synRetries = 2
	// tunnelLimit allows a proxy a slow lookup of its own, and several uplinks to try.
	tunnelLimit = 2 * time.Minute
)

// dial connects to a host and port, through a tunnel if there is a proxy. It
// ends without a deadline: the resolver has the limits of resolv.conf.
func (n network) dial(ctx context.Context, address string, proxy *url.URL) (net.Conn, error) {
	dialer := net.Dialer{Resolver: n.resolver, Control: func(_, _ string, socket syscall.RawConn) error {
		return socket.Control(func(fd uintptr) {
			_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_SYNCNT, synRetries) // without it, the kernel's limit holds
		})
	}}
	if proxy == nil {
		return dialer.DialContext(ctx, "tcp", address)
	}
	conn, err := dialer.DialContext(ctx, "tcp", net.JoinHostPort(proxy.Hostname(), cmp.Or(proxy.Port(), "80")))
	if err != nil {
		return nil, fmt.Errorf("the proxy does not answer: %w", err)
	}
	if err := tunnel(ctx, conn, address); err != nil {
		conn.Close()
		return nil, fmt.Errorf("the proxy makes no tunnel: %w", err)
	}
	return conn, nil
}

// tunnel is for plain HTTP too, unlike that of package http: pillar's proxy does nothing else.
func tunnel(ctx context.Context, proxy net.Conn, address string) error {
	ctx, cancel := context.WithTimeoutCause(ctx, tunnelLimit, fmt.Errorf("nothing received for %v", tunnelLimit))
	defer cancel()
	defer context.AfterFunc(ctx, func() { proxy.Close() })()

	request := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: address}, Host: address}
	if err := request.Write(proxy); err != nil {
		return err
	}
	// The server is silent until spoken to, so the buffer takes none of its bytes.
	response, err := http.ReadResponse(bufio.NewReader(proxy), request) //nolint:bodyclose // the body is the tunnel
	if err != nil {
		return cmp.Or(context.Cause(ctx), err)
	} else if response.StatusCode != http.StatusOK {
		return errors.New(response.Status)
	}
	return nil
}
