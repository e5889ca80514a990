package toolchain

import (
	"errors"
	"os/exec"
	"path/filepath"
)

// kineVersion is the one that install-deps.sh builds.
const kineVersion = "0.17.6"

// FindKine returns the path of kine, which serves SQLite to the stand-in for
// k3s: the one in cache, or else one on PATH.
func FindKine(cache string) (string, error) {
	for _, name := range []string{filepath.Join(cache, "kine-"+kineVersion, "kine"), "kine"} {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", errors.New("not installed: kine; nodelab's install-deps.sh, which `make lab-deps` runs, builds it with Go, or put a release of github.com/k3s-io/kine on PATH")
}
