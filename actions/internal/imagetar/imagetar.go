// Package imagetar reads what an archive of container images holds.
package imagetar

import (
	"archive/tar"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"
)

const indexLimit = 1 << 20

// Image is one in a Docker archive.
type Image struct {
	RepoTags []string
	Config   string
}

// ID returns the digest by which a runtime also knows the image.
func (i Image) ID() string { return "sha256:" + strings.TrimSuffix(path.Base(i.Config), ".json") }

// Read returns the images of a Docker archive. One in OCI's form alone has none.
func Read(archive io.Reader) (images []Image, err error) {
	for entries := tar.NewReader(archive); ; {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return nil, nil
		} else if err != nil {
			return nil, err
		}
		if path.Clean(header.Name) != "manifest.json" {
			continue
		}
		if err := json.NewDecoder(io.LimitReader(entries, indexLimit)).Decode(&images); err != nil {
			return nil, fmt.Errorf("manifest.json, of at most %d bytes: %w", indexLimit, err)
		}
		return images, nil
	}
}
