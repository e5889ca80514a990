// Package toolchain finds the real programs that a lab node runs, fetching
// Kubernetes and etcd if the machine lacks them.
package toolchain

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
)

const (
	kubernetesMinor   = "1.34"
	kubernetesVersion = kubernetesMinor + ".3"
)

// Tools maps a program's name, such as "kubelet" or "cni/bridge", to its path.
type Tools map[string]string

func kubernetesPrograms() []string {
	return []string{"etcd", "etcdctl", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet", "kube-proxy", "kubectl"}
}

// Find returns every program a node needs. It keeps what it fetches in cache,
// and says so on progress.
func Find(ctx context.Context, cache string, progress io.Writer) (Tools, error) {
	tools, err := system()
	if err != nil {
		return nil, err
	}
	kubernetes, err := findKubernetes(ctx, cache, progress)
	maps.Copy(tools, kubernetes)
	return tools, err
}

// system returns the programs that come from the machine's own packages.
func system() (Tools, error) {
	tools, missing := lookUp("", "containerd", "containerd-shim-runc-v2", "ctr", "runc", "busybox")
	_, helpers := lookUp("", "ip", "iptables", "mkfs.ext4")
	missing = append(missing, helpers...)
	if plugins, ok := findCNI(); ok {
		for name, path := range plugins {
			tools["cni/"+name] = path
		}
	} else {
		missing = append(missing, "the CNI plugins")
	}
	if len(missing) > 0 {
		return nil, fmt.Errorf("not installed: %s; nodelab's install-deps.sh, which `make lab-deps` runs, installs them", strings.Join(missing, ", "))
	}
	return tools, nil
}

func findCNI() (Tools, bool) {
	for _, dir := range []string{"/usr/lib/cni", "/usr/libexec/cni", "/opt/cni/bin"} {
		if plugins, missing := lookUp(dir, "bridge", "host-local", "loopback", "portmap", "dhcp", "ptp"); len(missing) == 0 {
			return plugins, true
		}
	}
	return nil, false
}

// lookUp finds programs in dir, or on PATH if dir is empty.
func lookUp(dir string, names ...string) (found Tools, missing []string) {
	found = Tools{}
	for _, name := range names {
		if path, err := exec.LookPath(filepath.Join(dir, name)); err == nil {
			found[name] = path
		} else {
			missing = append(missing, name)
		}
	}
	return found, missing
}

// findKubernetes takes all its programs from one place, so that a lone kubectl
// on PATH is never mixed in.
func findKubernetes(ctx context.Context, cache string, progress io.Writer) (Tools, error) {
	if tools, missing := lookUp("", kubernetesPrograms()...); len(missing) == 0 {
		version, err := exec.CommandContext(ctx, tools["kubelet"], "--version").Output()
		if err == nil && strings.Contains(string(version), " v"+kubernetesMinor+".") {
			return tools, nil
		}
	}
	dir := filepath.Join(cache, "kubernetes-"+kubernetesVersion)
	if _, missing := lookUp(filepath.Join(dir, "bin"), kubernetesPrograms()...); len(missing) > 0 {
		if err := install(ctx, dir, progress); err != nil {
			return nil, fmt.Errorf("install Kubernetes %s: %w", kubernetesVersion, err)
		}
	}
	tools, missing := lookUp(filepath.Join(dir, "bin"), kubernetesPrograms()...)
	if len(missing) > 0 {
		return nil, fmt.Errorf("%s lacks %s; delete it and try again", dir, strings.Join(missing, ", "))
	}
	return tools, nil
}

// install fills dir by one rename, so an interrupted download leaves no part.
func install(ctx context.Context, dir string, progress io.Writer) error {
	if err := os.MkdirAll(filepath.Dir(dir), 0o755); err != nil {
		return err
	}
	scratch, err := os.MkdirTemp(filepath.Dir(dir), "download-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)

	staged := filepath.Join(scratch, "conda")
	if condaErr := fromConda(ctx, staged, progress); condaErr != nil {
		staged = filepath.Join(scratch, "official")
		if err := fromReleases(ctx, officialReleases(runtime.GOARCH), filepath.Join(staged, "bin"), progress); err != nil {
			return errors.Join(condaErr, err)
		}
	}
	if err := os.Rename(staged, dir); !errors.Is(err, os.ErrExist) { // else another lab was quicker
		return err
	}
	return nil
}

func fromConda(ctx context.Context, prefix string, progress io.Writer) error {
	micromamba, err := exec.LookPath("micromamba")
	if err != nil {
		return err
	}
	fmt.Fprintf(progress, "Fetching Kubernetes %s and etcd from conda-forge\n", kubernetesVersion)
	out, err := exec.CommandContext(ctx, micromamba, "create", "--quiet", "--yes", "--prefix", prefix,
		"--override-channels", "--channel", "conda-forge", "etcd", "kubernetes-server="+kubernetesVersion,
		"kubernetes-node="+kubernetesVersion, "kubernetes-client="+kubernetesVersion).CombinedOutput()
	if err != nil {
		return fmt.Errorf("micromamba: %w: %s", err, out)
	}
	return nil
}
