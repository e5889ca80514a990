package release

import (
	"path"
	"strings"
)

// ManifestType is the media type of every image's manifest.
const ManifestType = "application/vnd.oci.image.manifest.v1+json"

// TagPath returns where the manifest of an image lies, given its full name and tag.
func TagPath(image string) string {
	host, rest, _ := strings.Cut(image, "/")
	repository, tag, _ := strings.Cut(rest, ":")
	if host == "docker.io" {
		host = "registry-1.docker.io"
	}
	return path.Join(host, "v2", repository, "manifests", tag)
}

// BlobPath returns where content lies that any registry serves by its digest.
func BlobPath(digest string) string { return path.Join(".blobs", strings.Replace(digest, ":", "-", 1)) }

// Locate returns the file for a clean path of a host, and whether it is an image's manifest.
func Locate(host, name string) (file string, isManifest bool) {
	if !strings.HasPrefix(name, "/v2/") {
		return path.Join(host, name), false
	}
	isManifest = path.Base(path.Dir(name)) == "manifests"
	if digest := path.Base(name); strings.HasPrefix(digest, "sha256:") {
		return BlobPath(digest), isManifest
	}
	return path.Join(host, name), isManifest
}
