// Package k3s stands in for k3s. It runs upstream kine, etcd and Kubernetes as
// child processes, and keeps k3s's files, ports, messages and ways of failing.
package k3s

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"os"
)

const (
	// ToolsDir holds nodelab and the upstream programs.
	ToolsDir = "/opt/lab/bin"
	// Kubeconfig is the administrator's.
	Kubeconfig = "/etc/rancher/k3s/k3s.yaml"

	nodelab = ToolsDir + "/nodelab"
	// releaseFlag tells nodelab that it is the interpreter of a release's binary.
	releaseFlag  = "--k3s-release"
	binaryFormat = "#!" + nodelab + " " + releaseFlag + "\nversion %s\nbroken %t\n"
)

// Release is one version of the stand-in.
type Release struct {
	Version string
	// Broken makes the server fail once it has opened its datastore.
	Broken bool
}

// Binary returns the release's k3s: a few lines that name nodelab as their
// interpreter, so that it runs only in a lab node.
func (r Release) Binary() []byte { return fmt.Appendf(nil, binaryFormat, r.Version, r.Broken) }

func readRelease(binary string) (r Release, err error) {
	data, err := os.ReadFile(binary)
	if err != nil {
		return r, err
	}
	if _, err := fmt.Fscanf(bytes.NewReader(data), binaryFormat, &r.Version, &r.Broken); err != nil {
		return r, fmt.Errorf("%s is damaged: %w", binary, err)
	}
	return r, nil
}

func (r Release) hash() string { return fmt.Sprintf("%x", sha256.Sum256(r.Binary())) }

func (r Release) String() string { return fmt.Sprintf("%s (%.8s)", r.Version, r.hash()) }
