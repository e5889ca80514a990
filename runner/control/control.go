// Package control carries commands to a running daemon over a Unix socket that
// only the daemon's own user can open. The protocol is HTTP with JSON replies.
package control

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

const timeout = 10 * time.Second

// ErrNotRunning says that no daemon listens on the socket.
var ErrNotRunning = errors.New("the daemon is not running")

// Command names a request.
type Command string

// Listen opens the socket, replacing a stale one, in a directory that it makes
// private. The caller must hold the daemon's lock.
func Listen(socket string) (net.Listener, error) {
	dir := filepath.Dir(socket)
	if err := errors.Join(os.MkdirAll(dir, 0o700), os.Chmod(dir, 0o700), os.RemoveAll(socket)); err != nil {
		return nil, err
	}
	listener, err := net.Listen("unix", socket)
	if err != nil {
		return nil, err
	}
	if err := os.Chmod(socket, 0o600); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}

// Serve answers commands until ctx ends, and closes the listener.
func Serve[R any](ctx context.Context, listener net.Listener, handle func(Command) (R, error)) error {
	mux := http.NewServeMux()
	mux.HandleFunc("POST /{command}", func(w http.ResponseWriter, r *http.Request) {
		reply, err := handle(Command(r.PathValue("command")))
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		_ = json.NewEncoder(w).Encode(reply) // it fails only if the client has left
	})
	server := &http.Server{Handler: mux, ReadHeaderTimeout: timeout}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// Call sends a command and returns the reply, or [ErrNotRunning].
func Call[R any](ctx context.Context, socket string, command Command) (R, error) {
	var reply R
	client := &http.Client{Timeout: timeout, Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", socket)
		},
	}}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://daemon/"+string(command), nil)
	if err != nil {
		return reply, err
	}
	response, err := client.Do(request)
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ECONNREFUSED):
		return reply, ErrNotRunning
	case errors.Is(err, fs.ErrPermission):
		return reply, fmt.Errorf("%s: %w: run this as root", socket, fs.ErrPermission)
	case err != nil:
		return reply, fmt.Errorf("%s: %w", socket, errors.Unwrap(err))
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		text, _ := io.ReadAll(io.LimitReader(response.Body, 4096))
		return reply, fmt.Errorf("%s: %s", command, strings.TrimSpace(string(text)))
	}
	err = json.NewDecoder(response.Body).Decode(&reply)
	return reply, err
}
