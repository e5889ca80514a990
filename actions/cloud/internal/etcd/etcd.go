// Package etcd copies the data of a running etcd, and rids it of old values. It needs no
// tool, since Kubernetes's image of etcd 3.6 has none that can restore a snapshot.
package etcd

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"path"
	"strings"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
)

// Member is an etcd on this host. It is called through its JSON gateway.
type Member struct {
	Host actions.Host
	Port uint16
	TLS  actions.TLS
	// Dir is its data directory.
	Dir string
}

func (m Member) call(ctx context.Context, method, request string) (io.ReadCloser, error) {
	return m.Host.Network.Fetch(ctx, actions.Request{
		Method: http.MethodPost, URL: fmt.Sprintf("https://127.0.0.1:%d/v3/%s", m.Port, method), Body: []byte(request), TLS: m.TLS,
	})
}

// Revision returns that of the last write, by a read that needs the member to be in working order.
func (m Member) Revision(ctx context.Context) (int64, error) {
	body, err := m.call(ctx, "kv/range", `{"key": "AA=="}`)
	if err != nil {
		return 0, err
	}
	defer body.Close()
	var answer struct {
		Header struct {
			Revision int64 `json:",string"`
		}
	}
	err = json.NewDecoder(body).Decode(&answer)
	return answer.Header.Revision, err
}

// CopyTo makes a new data directory, durably, while the member goes on serving. The
// copy is what a crash could have left: the database is no older than the raft
// snapshots, and the log no older than the database.
func (m Member) CopyTo(ctx context.Context, dir string) error {
	fsys := m.Host.FS
	if err := m.copyAll(ctx, "member/snap", ".snap", dir); err != nil {
		return err
	}
	if err := files.WriteFunc(fsys, dir+"/member/snap/db", 0o600, func(w io.Writer) error { return m.snapshot(ctx, w) }); err != nil {
		return err
	}
	if err := m.copyAll(ctx, "member/wal", ".wal", dir); err != nil {
		return err
	}
	return fsys.Chmod(dir, 0o700)
}

func (m Member) copyAll(ctx context.Context, sub, suffix, dir string) error {
	names, err := files.List(m.Host.FS, path.Join(m.Dir, sub))
	for _, name := range names {
		if err == nil && strings.HasSuffix(name, suffix) {
			err = files.Copy(ctx, m.Host.FS, name, path.Join(dir, sub, path.Base(name)))
			actions.Progressed(ctx)
		}
	}
	return err
}

// snapshot writes the database. It comes in pieces, of which the last is the SHA-256 of the others.
func (m Member) snapshot(ctx context.Context, w io.Writer) error {
	body, err := m.call(ctx, "maintenance/snapshot", "{}")
	if err != nil {
		return err
	}
	defer body.Close()
	sum := sha256.New()
	var last []byte
	for pieces := json.NewDecoder(body); pieces.More(); actions.Progressed(ctx) {
		var piece struct{ Result struct{ Blob []byte } }
		if err := pieces.Decode(&piece); err != nil {
			return fmt.Errorf("etcd's snapshot: %w", err)
		}
		if _, err := io.MultiWriter(w, sum).Write(last); err != nil {
			return err
		}
		last = piece.Result.Blob
	}
	if !bytes.Equal(last, sum.Sum(nil)) {
		return errors.New("etcd's snapshot is cut short, or does not match its checksum")
	}
	return nil
}

// Sum returns a checksum of the files in a data directory.
func Sum(fsys actions.FS, dir string) (sum string, err error) {
	hash := sha256.New()
	err = files.Walk(fsys, dir, func(name string, info fs.FileInfo) error {
		if !info.Mode().IsRegular() {
			return nil
		}
		f, err := fsys.Open(name)
		if err != nil {
			return err
		}
		defer f.Close()
		fmt.Fprintln(hash, strings.TrimPrefix(name, dir), info.Size())
		_, err = io.Copy(hash, f)
		return err
	})
	return fmt.Sprintf("%x", hash.Sum(nil)), err
}

// Size returns the bytes in a data directory, as far as they can be counted.
func Size(fsys actions.FS, dir string) (size uint64) {
	_ = files.Walk(fsys, dir, func(_ string, info fs.FileInfo) error {
		size += uint64(info.Size())
		return nil
	})
	return size
}
