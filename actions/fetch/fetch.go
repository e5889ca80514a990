// Package fetch gets published files: from a local directory, else from
// mirrors, else from where they were published.
package fetch

import (
	"bytes"
	"cmp"
	"context"
	"crypto"
	"crypto/sha1"
	_ "crypto/sha256" // for crypto.SHA256
	"crypto/sha512"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"io/fs"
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
	err := f.firstOf(ctx, address, func(body io.Reader) error {
		content.Reset()
		if err := copyAtMost(&content, body, limit); err != nil {
			return err
		}
		return check(content.Bytes())
	})
	return content.Bytes(), err
}

// File is a download that is checked before it appears at its path.
type File struct {
	URL string
	// Digest is a SHA-256, SHA-512 or SHA-1, in hexadecimal.
	Digest string
	Limit  int64
	Path   string
	Mode   fs.FileMode
}

// Save downloads a file, durably. After a failure its path is as it was.
func (f Fetcher) Save(ctx context.Context, file File) error {
	return f.firstOf(ctx, file.URL, func(body io.Reader) error {
		return files.WriteFunc(f.Host.FS, file.Path, file.Mode, func(w io.Writer) error {
			algorithm := algorithmOf(file.Digest)
			digest := algorithm.New()
			if err := copyAtMost(io.MultiWriter(w, digest), body, file.Limit); err != nil {
				return err
			}
			if got := fmt.Sprintf("%x", digest.Sum(nil)); !strings.EqualFold(got, file.Digest) {
				return WrongChecksum.Errorf("its %v checksum is %s, not %s", algorithm, got, file.Digest)
			}
			return nil
		})
	})
}

func algorithmOf(digest string) crypto.Hash {
	switch len(digest) / 2 {
	case sha1.Size:
		return crypto.SHA1
	case sha512.Size:
		return crypto.SHA512
	}
	return crypto.SHA256
}

// WrongChecksum is the remedy for a source that answers with another file.
const WrongChecksum actions.Remedy = `Wrong checksum: the source that is named serves another file than the checksum describes. ` +
	`Correct the checksum, or replace the file there.`

const serverDown actions.Remedy = `Release server down: check DNS, the proxy and the route to that URL, and that the version exists. ` +
	`With no way out, set "mirrors" or fill the artifacts directory.`

// firstOf offers each source's copy to use, until one is good.
func (f Fetcher) firstOf(ctx context.Context, address string, use func(io.Reader) error) error {
	u, err := url.Parse(address)
	if err != nil {
		return err
	}
	var failures []string
	remedy := serverDown
	try := func(source string, body io.ReadCloser, err error) bool {
		if err == nil {
			defer body.Close()
			if err = use(body); err == nil {
				return true
			}
			err = fmt.Errorf("%s: %w", source, err)
		}
		failures, remedy = append(failures, err.Error()), cmp.Or(actions.RemedyOf(err), remedy)
		if invalid, ok := errors.AsType[x509.CertificateInvalidError](err); ok && invalid.Reason == x509.Expired {
			remedy = actions.ClockWrong
		}
		return false
	}

	if local := path.Join(f.Sources.Artifacts, u.Host, u.Path); f.Sources.Artifacts != "" && files.Present(f.Host.FS, local) {
		if body, err := f.Host.FS.Open(local); try(local, body, err) {
			return nil
		}
	}
	var remotes []string
	for _, mirror := range f.Sources.Mirrors {
		remotes = append(remotes, strings.TrimSuffix(mirror, "/")+"/"+u.Host+u.EscapedPath())
	}
	for _, remote := range append(remotes, address) {
		actions.Waiting(ctx, "the download of "+remote)
		request := actions.Request{URL: remote, Proxy: f.Proxy}
		if f.Tunnel != nil {
			request.Proxy, request.Tunnel = f.Tunnel(remote), true
		}
		if body, err := f.Host.Network.Fetch(ctx, request); try(remote, body, err) {
			actions.Waiting(ctx, "")
			return nil
		}
	}
	return remedy.Errorf("cannot download: %s", strings.Join(failures, "; "))
}

func copyAtMost(w io.Writer, r io.Reader, limit int64) error {
	n, err := io.Copy(w, io.LimitReader(r, limit+1))
	if n > limit {
		return fmt.Errorf("%w of %d bytes", files.ErrTooLarge, limit)
	}
	return err
}
