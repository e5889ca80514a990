package toolchain

import (
	"archive/tar"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
)

const etcdVersion = "3.5.27"

// archive is a .tar.gz and the digest it must have.
type archive struct {
	url    string
	hash   func() hash.Hash
	digest string
}

// officialReleases pins Kubernetes to the digests in its CHANGELOG-1.34.md,
// and etcd to those that Kubespray pins.
func officialReleases(arch string) []archive {
	digests, ok := map[string]struct{ kubernetes, etcd string }{
		"amd64": {
			"6dacc62cf3def4873c680bd308fa88eb0ee857e4ca4e19723921172f7e6d4f7f774ea7742d59fa051807856896affb4fe86e55fc2612e2c3f729e5e10cde3200",
			"0aad9a9e4e0817a021e933f9806a2b2960a62f949ad5a3d6436d8886945cb1bc",
		},
		"arm64": {
			"788e89509219b22e08ec436bc4ba39ccf47237b78253bdb26b1d2287c22d2edabacb8f2102d657fd259e3c7d2d2b671ba33ca60383beabd480873bcc30773d7b",
			"1277309f540c5a0329c428f95455c9f76d24f768c8d28fd2753e891c379053fa",
		},
	}[arch]
	if !ok {
		return nil
	}
	return []archive{
		{fmt.Sprintf("https://dl.k8s.io/v%s/kubernetes-server-linux-%s.tar.gz", kubernetesVersion, arch), sha512.New, digests.kubernetes},
		{fmt.Sprintf("https://github.com/etcd-io/etcd/releases/download/v%[1]s/etcd-v%[1]s-linux-%s.tar.gz", etcdVersion, arch), sha256.New, digests.etcd},
	}
}

// fromReleases unpacks the archives' programs into bin. After an error bin
// holds unverified files, and must be discarded.
func fromReleases(ctx context.Context, archives []archive, bin string, progress io.Writer) error {
	if len(archives) == 0 {
		return fmt.Errorf("no release is pinned for %s", runtime.GOARCH)
	}
	if err := os.MkdirAll(bin, 0o755); err != nil {
		return err
	}
	for _, a := range archives {
		fmt.Fprintf(progress, "Fetching %s\n", a.url)
		if err := a.fetch(ctx, bin); err != nil {
			return fmt.Errorf("fetch %s: %w", a.url, err)
		}
	}
	return nil
}

func (a archive) fetch(ctx context.Context, bin string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, a.url, nil)
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return errors.New(response.Status)
	}
	sum := a.hash()
	body := io.TeeReader(response.Body, sum)
	if err := unpack(body, bin); err != nil {
		return err
	}
	if _, err := io.Copy(io.Discard, body); err != nil {
		return err
	}
	if got := hex.EncodeToString(sum.Sum(nil)); got != a.digest {
		return fmt.Errorf("digest is %s, want %s", got, a.digest)
	}
	return nil
}

func unpack(compressed io.Reader, bin string) error {
	plain, err := gzip.NewReader(compressed)
	if err != nil {
		return err
	}
	for entries := tar.NewReader(plain); ; {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		name := path.Base(header.Name)
		if header.Typeflag != tar.TypeReg || !slices.Contains(kubernetesPrograms(), name) {
			continue
		}
		program, err := os.OpenFile(filepath.Join(bin, name), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o755)
		if err != nil {
			return err
		}
		_, err = io.Copy(program, entries)
		if err = errors.Join(err, program.Close()); err != nil {
			return err
		}
	}
}
