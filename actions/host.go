package actions

import (
	"context"
	"io"
	"net/netip"
)

const (
	// RunDir holds what a runner remembers for one boot.
	RunDir = "/run/nodefsm"
	// BootIDFile tells one boot from another.
	BootIDFile = "/proc/sys/kernel/random/boot_id"
)

// Host is everything that an action may touch.
type Host struct {
	FS         FS
	Clock      Clock
	Launcher   Launcher
	Network    Network
	Kubernetes Kubernetes
	Etcd       Etcd
	SQLite     SQLite
	// Changes is notified whenever something that a machine observes may have
	// changed: a watched file, a daemon's processes, another machine's state.
	Changes *Signal
	// Watcher notifies Changes about files.
	Watcher Watcher
	// Arch is the processor architecture, as GOARCH names it.
	Arch string
}

// Watcher reports changes to files.
type Watcher interface {
	// Watch notifies changed, until ctx ends, whenever one of the paths or an
	// entry directly inside one is created, written, renamed or removed. A
	// path and its parents may appear, or be mounted over, later. Watch returns
	// at once.
	Watch(ctx context.Context, paths []string, changed *Signal) error
}

// Network is the node's network stack.
type Network interface {
	// Fetch returns the body of a successful request, following redirects. A
	// transfer that stalls fails, so it needs no deadline. Errors name the URL.
	// Status 404 is [ErrNotFound], and 401 [ErrUnauthorized].
	Fetch(ctx context.Context, r Request) (io.ReadCloser, error)
	// Accepts returns nil if the Unix socket at path accepts a connection.
	Accepts(ctx context.Context, path string) error
	// Listening reports whether a TCP port is bound, without connecting to it.
	Listening(port uint16) (bool, error)
	// DefaultAddress returns the first address of the interface that has the
	// default route, preferring IPv4.
	DefaultAddress() (netip.Addr, error)
	// HasAddress reports whether any link has the address.
	HasAddress(netip.Addr) (bool, error)
	// WatchRoutes notifies changed, until ctx ends, whenever an address or a route
	// may have changed. It returns at once.
	WatchRoutes(ctx context.Context, changed *Signal) error
	// EnsureDeadEnd makes a link that leads nowhere, with an address, and with a
	// route to a prefix that gives way to any other. A zero prefix is none.
	EnsureDeadEnd(link string, address netip.Addr, routed netip.Prefix) error
	// EnsureAddress gives a link the address unless it has it already.
	EnsureAddress(link string, address netip.Prefix) error
	// DeleteLink deletes a link. A missing one is no error.
	DeleteLink(link string) error
}

// Request is an HTTP request.
type Request struct {
	// Method is GET if it is empty.
	Method string
	URL    string
	Body   []byte
	TLS    TLS
	// Proxy is the URL of an HTTP proxy. Empty means a direct connection,
	// whatever the environment says.
	Proxy string
	// Tunnel says that Proxy, which then takes no password, only makes tunnels.
	Tunnel bool
	// Socket is the path of a Unix socket to reach in place of the URL's host, over
	// HTTP/2 without TLS. That is how a gRPC server such as containerd is called.
	// It may stay silent for as long as the request's context lasts.
	Socket string
	// From is how many bytes to leave out at the start of a download. The body is empty
	// if the file has no more.
	From int64
	// Header holds further header fields.
	Header map[string]string
}
