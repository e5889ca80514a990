package containerd

import (
	"archive/tar"
	"bufio"
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"path"
	"strings"

	"github.com/klauspost/compress/zstd"

	"github.com/nodefsm/nodefsm/actions"
)

// entry is a file in a layer's blob.
type entry struct {
	*tar.Header
	// index counts the entries before it, and name is a clean path that begins with a slash.
	index   int
	name    string
	content io.Reader
}

// readLayer visits all of a blob's entries but its whiteouts. It gives an [actions.Damage]
// if the blob does not match its digest, and what was visited then means nothing.
func (r Runtime) readLayer(ctx context.Context, blob digest, visit func(entry) error) error {
	f, err := r.Host.FS.Open(r.blobFile(blob))
	if err != nil {
		return err
	}
	defer f.Close()
	sum := sha256.New()
	raw := bufio.NewReaderSize(io.TeeReader(watched{ctx, f}, sum), 64<<10)
	err = readArchive(raw, visit)
	if _, err := io.Copy(io.Discard, raw); err != nil {
		return err
	}
	return cmp.Or(r.checkSum(blob, sum.Sum(nil)), err)
}

// watched is a reader that reports progress, and ends with its context.
type watched struct {
	ctx context.Context
	io.Reader
}

func (w watched) Read(p []byte) (int, error) {
	if w.ctx.Err() != nil {
		return 0, context.Cause(w.ctx)
	}
	actions.Progressed(w.ctx)
	return w.Reader.Read(p)
}

func readArchive(raw *bufio.Reader, visit func(entry) error) error {
	plain, err := decompress(raw)
	if err != nil {
		return err
	}
	defer plain.Close()
	for archive, index := tar.NewReader(plain), 0; ; index++ {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if name := path.Join("/", header.Name); !strings.Contains(name, "/.wh.") {
			if err := visit(entry{header, index, name, archive}); err != nil {
				return err
			}
		}
	}
}

// decompress goes by the first bytes, as containerd does: an import may give a wrong media type.
func decompress(raw *bufio.Reader) (io.ReadCloser, error) {
	switch head, err := raw.Peek(4); {
	case err != nil && !errors.Is(err, io.EOF):
		return nil, err
	case bytes.HasPrefix(head, []byte("\x1f\x8b")):
		return gzip.NewReader(raw)
	case bytes.Equal(head, []byte("\x28\xb5\x2f\xfd")):
		z, err := zstd.NewReader(raw, zstd.WithDecoderConcurrency(1), zstd.WithDecoderLowmem(true))
		if err != nil {
			return nil, err
		}
		return z.IOReadCloser(), nil
	}
	return io.NopCloser(raw), nil
}
