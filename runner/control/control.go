// Package control carries commands to a running daemon over a Unix socket that
// only the daemon's own user can open. A connection carries one command and its
// reply, each in JSON.
package control

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"
)

const timeout, commandLimit = 10 * time.Second, 4096

// ErrNotRunning says that no daemon listens on the socket.
var ErrNotRunning = errors.New("the daemon is not running")

// Command names a request.
type Command string

type reply[R any] struct {
	Value R      `json:"value"`
	Error string `json:"error,omitempty"`
}

// Listen opens the socket, replacing a stale one. It makes the directory if that
// is missing, and leaves one that exists as it is. The caller must hold the
// daemon's lock.
func Listen(socket string) (net.Listener, error) {
	// The socket is made where nobody else can reach it before its mode is set.
	private := socket + ".new"
	draft := filepath.Join(private, "s")
	if err := errors.Join(os.RemoveAll(private), os.MkdirAll(private, 0o700)); err != nil {
		return nil, err
	}
	defer os.RemoveAll(private)
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: draft})
	if err != nil {
		return nil, err
	}
	if err := errors.Join(os.Chmod(draft, 0o600), os.Rename(draft, socket)); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}

// Serve answers commands until ctx ends, and closes the listener.
func Serve[R any](ctx context.Context, listener net.Listener, handle func(Command) (R, error)) error {
	shut := sync.OnceFunc(func() { _ = listener.Close() }) // a second Close would not wait for the first
	defer shut()
	defer context.AfterFunc(ctx, shut)()
	for {
		switch conn, err := listener.Accept(); {
		case err == nil:
			go answer(conn, handle)
		case ctx.Err() != nil:
			return nil
		case errors.Is(err, net.ErrClosed):
			return err
		default: // out of descriptors, which may pass
			select {
			case <-ctx.Done():
			case <-time.After(time.Second):
			}
		}
	}
}

func answer[R any](conn net.Conn, handle func(Command) (R, error)) {
	defer conn.Close()
	var command Command
	if conn.SetDeadline(time.Now().Add(timeout)) != nil || json.NewDecoder(io.LimitReader(conn, commandLimit)).Decode(&command) != nil {
		return
	}
	var r reply[R]
	defer func() {
		if p := recover(); p != nil { // a question must not end the daemon
			r.Error = fmt.Sprint("panic: ", p)
		}
		_ = json.NewEncoder(conn).Encode(r) // it fails only if the client has left
	}()
	value, err := handle(command)
	if r.Value = value; err != nil {
		r = reply[R]{Error: err.Error()}
	}
}

// Call sends a command and returns the reply, or [ErrNotRunning].
func Call[R any](ctx context.Context, socket string, command Command) (R, error) {
	var r reply[R]
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: socket})
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ECONNREFUSED):
		return r.Value, ErrNotRunning
	case errors.Is(err, fs.ErrPermission):
		return r.Value, fmt.Errorf("%s: %w: run this as root", socket, fs.ErrPermission)
	case err != nil:
		return r.Value, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })()
	if err = json.NewEncoder(conn).Encode(command); err == nil {
		err = json.NewDecoder(conn).Decode(&r)
	}
	switch {
	case err != nil:
		return r.Value, fmt.Errorf("%s: %w", socket, errors.Join(context.Cause(ctx), err))
	case r.Error != "":
		return r.Value, fmt.Errorf("%s: %s", command, r.Error)
	}
	return r.Value, nil
}
