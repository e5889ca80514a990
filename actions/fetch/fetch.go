// Package fetch gets published files: from a local directory, else from
// mirrors, else from where they were published.
package fetch

import (
	"bytes"
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net/url"
	"path"
	"strings"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
)

// Fetcher downloads over a host's network.
type Fetcher struct {
	Host    actions.Host
	Sources actions.Sources
	// Proxy is as in [actions.Request].
	Proxy string
	// Tunnel, if set, returns for each URL a proxy that only makes tunnels, or "".
	Tunnel func(address string) string
}

// Read returns a file of at most limit bytes that check accepts.
func (f Fetcher) Read(ctx context.Context, address string, limit int64, check func([]byte) error) ([]byte, error) {
	var content bytes.Buffer
	err := f.firstOf(ctx, address, func(s source) error {
		body, err := s.open(0)
		if err != nil {
			return err
		}
		defer body.Close()
		content.Reset()
		if err := copyAtMost(&content, body, 0, limit); err != nil {
			return s.blame(err)
		}
		return s.blame(check(content.Bytes()))
	})
	return content.Bytes(), err
}

const serverDown actions.Remedy = `Release server down: check DNS, the proxy and the route to that URL, and that the version exists. ` +
	`With no way out, set "mirrors" or fill the artifacts directory.`

// source is one place that may have a file.
type source struct {
	name string
	// open returns the file from an offset on. Its errors name the source.
	open func(from int64) (io.ReadCloser, error)
}

func (s source) blame(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", s.name, err)
}

// sources lists where to look for a file, in order.
func (f Fetcher) sources(ctx context.Context, u *url.URL, address string) (all []source) {
	if local := path.Join(f.Sources.Artifacts, u.Host, u.Path); f.Sources.Artifacts != "" && files.Present(f.Host.FS, local) {
		all = append(all, source{local, func(from int64) (io.ReadCloser, error) {
			file, err := f.Host.FS.Open(local)
			if err == nil {
				_, err = file.Seek(from, io.SeekStart)
			}
			return file, err
		}})
	}
	for _, mirror := range f.Sources.Mirrors {
		all = append(all, f.remote(ctx, strings.TrimSuffix(mirror, "/")+"/"+u.Host+u.EscapedPath()))
	}
	return append(all, f.remote(ctx, address))
}

func (f Fetcher) remote(ctx context.Context, address string) source {
	return source{address, func(from int64) (io.ReadCloser, error) {
		actions.Waiting(ctx, "the download of "+address)
		request := actions.Request{URL: address, Proxy: f.Proxy, From: from}
		if f.Tunnel != nil {
			request.Proxy, request.Tunnel = f.Tunnel(address), true
		}
		return f.Host.Network.Fetch(ctx, request)
	}}
}

// firstOf offers each source to use, until one is good.
func (f Fetcher) firstOf(ctx context.Context, address string, use func(source) error) error {
	u, err := url.Parse(address)
	if err != nil {
		return err
	}
	var failures []string
	remedy := serverDown
	for _, s := range f.sources(ctx, u, address) {
		err := use(s)
		if err == nil {
			actions.Waiting(ctx, "")
			return nil
		}
		failures, remedy = append(failures, err.Error()), cmp.Or(actions.RemedyOf(err), remedy)
		if invalid, ok := errors.AsType[x509.CertificateInvalidError](err); ok && invalid.Reason == x509.Expired {
			remedy = actions.ClockWrong
		}
	}
	return remedy.Errorf("cannot download: %s", strings.Join(failures, "; "))
}

// copyAtMost copies the rest of a file of at most limit bytes, of which some are had already.
func copyAtMost(w io.Writer, r io.Reader, had, limit int64) error {
	n, err := io.Copy(w, io.LimitReader(r, limit-had+1))
	if had+n > limit {
		return fmt.Errorf("%w of %d bytes", files.ErrTooLarge, limit)
	}
	return err
}
