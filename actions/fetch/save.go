package fetch

import (
	"context"
	"crypto"
	"crypto/sha1"
	_ "crypto/sha256" // for crypto.SHA256
	"crypto/sha512"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
)

// WrongChecksum is the remedy for a source that answers with another file.
const WrongChecksum actions.Remedy = `Wrong checksum: the source that is named serves another file than the checksum describes. ` +
	`Correct the checksum, or replace the file there.`

// File is a download that is checked before it appears at its path.
type File struct {
	URL string
	// Digest is a SHA-256, SHA-512 or SHA-1, in hexadecimal.
	Digest string
	Limit  int64
	Path   string
	Mode   fs.FileMode
}

// Part returns where [Fetcher.Save] keeps what has arrived of the file for a path.
func Part(path string) string { return path + ".part" }

// Save downloads a file, durably. After a failure its path is as it was. If the transfer
// broke off or the power was cut, the next call goes on from what is in its [Part].
func (f Fetcher) Save(ctx context.Context, file File) error {
	return f.firstOf(ctx, file.URL, func(s source) error {
		t := transfer{fsys: f.Host.FS, file: file, source: s}
		inherited := files.Present(t.fsys, Part(file.Path))
		err := t.complete(ctx)
		if err != nil && inherited && !t.broken { // what was there may be of another file, or have been hollowed by a power cut
			err = t.complete(ctx)
		}
		return err
	})
}

// transfer brings a file from one source into its part.
type transfer struct {
	fsys   actions.FS
	file   File
	source source

	body io.Reader
	// broken says that the last try failed for the source or the link, and advanced that it got some bytes.
	broken, advanced bool
}

func (t *transfer) Read(p []byte) (int, error) {
	n, err := t.body.Read(p)
	t.advanced, t.broken = t.advanced || n > 0, err != nil && !errors.Is(err, io.EOF)
	return n, err
}

// complete goes on for as long as each try gets further. It keeps the part only if the transfer has broken off.
func (t *transfer) complete(ctx context.Context) error {
	err := t.extend()
	for err != nil && t.broken && t.advanced && ctx.Err() == nil {
		actions.Progressed(ctx)
		err = t.extend()
	}
	switch {
	case err == nil:
		return files.Rename(t.fsys, Part(t.file.Path), t.file.Path)
	case t.broken:
		return err
	}
	return errors.Join(t.source.blame(err), files.Remove(t.fsys, Part(t.file.Path)))
}

// extend adds the rest of the file to the part, and returns nil if that is then right and durable.
func (t *transfer) extend() error {
	name, had := Part(t.file.Path), int64(0)
	if info, err := t.fsys.Stat(name); err == nil {
		had = info.Size()
	}
	body, err := t.source.open(had)
	if t.body, t.broken, t.advanced = body, err != nil, false; t.broken {
		return err
	}
	defer body.Close()
	if err := files.MakeDir(t.fsys, path.Dir(name)); err != nil {
		return err
	}
	part, err := t.fsys.OpenFile(name, os.O_RDWR|os.O_CREATE, t.file.Mode)
	if err != nil {
		return err
	}
	defer part.Close()
	algorithm := algorithmOf(t.file.Digest)
	digest := algorithm.New()
	if _, err := io.Copy(digest, part); err != nil {
		return err
	}
	if err := copyAtMost(io.MultiWriter(part, digest), t, had, t.file.Limit); err != nil {
		return err
	}
	if got := fmt.Sprintf("%x", digest.Sum(nil)); !strings.EqualFold(got, t.file.Digest) {
		return WrongChecksum.Errorf("its %v checksum is %s, not %s", algorithm, got, t.file.Digest)
	}
	return part.Sync()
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
