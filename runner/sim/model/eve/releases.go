package eve

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/nodefsm/nodefsm/runner/sim/model/k3s"
	"github.com/nodefsm/nodefsm/runner/sim/model/manifests"
)

// K3sVersion is the version that EVE installs unless it is told otherwise.
const K3sVersion = "v1.34.2+k3s1"

// Releases is the servers that k3s and the add-ons' manifests come from. It has
// every version of k3s that is not Missing. The zero value works.
type Releases struct {
	// Down makes every request fail, and ManifestsDown those for the add-ons' manifests.
	Down, ManifestsDown bool
	// Tampered makes the k3s binary differ from its checksum.
	Tampered bool
	Missing  []string
	// Requests counts the requests, answered or not.
	Requests int
}

// Get returns what a URL serves.
func (r *Releases) Get(address string) (string, error) {
	content, isManifest := manifests.Downloads()[address]
	if r.Requests++; r.Down || r.ManifestsDown && isManifest {
		return "", errors.New("dial tcp: i/o timeout")
	}
	if isManifest {
		return string(content), nil
	}
	rest, isK3s := strings.CutPrefix(address, "https://github.com/k3s-io/k3s/releases/download/")
	tag, asset, _ := strings.Cut(rest, "/")
	version, _ := url.PathUnescape(tag)
	switch sum := sha256.Sum256([]byte(k3s.Binary(version))); {
	case !isK3s || slices.Contains(r.Missing, version):
	case asset == "sha256sum-amd64.txt":
		return fmt.Sprintf("%064d  k3s-airgap-images-amd64.tar\n%x  k3s\n", 0, sum), nil
	case asset == "sha256sum-arm64.txt":
		return fmt.Sprintf("%064d  k3s-airgap-images-arm64.tar\n%x  k3s-arm64\n", 0, sum), nil
	case asset != "k3s" && asset != "k3s-arm64":
	case r.Tampered:
		return k3s.Binary(version + TamperedSuffix), nil
	default:
		return k3s.Binary(version), nil
	}
	return "", errors.New("404 Not Found")
}

// TamperedSuffix ends the version of a binary that is not the released one.
const TamperedSuffix = ".tampered"
