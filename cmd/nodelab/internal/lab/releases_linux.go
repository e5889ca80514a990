package lab

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"

	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/release"
	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/standin"
)

const (
	// builtInK3s is the version that noderunner installs unless told otherwise.
	builtInK3s  = "v1.34.2+k3s1"
	k3sReleases = "github.com/k3s-io/k3s/releases/download"
)

// stageK3sReleases is [kind.stage] for a profile with k3s.
func (l Lab) stageK3sReleases(ctx context.Context, r *record, staged, k3s string) (err error) {
	if err := errors.Join(standin.WriteReleases(staged, builtInK3s), standin.WriteImages(ctx, staged, r.Tools["nodelab"], r.Tools["busybox"])); err != nil {
		return fmt.Errorf("write the stand-in releases: %w", err)
	}
	if k3s != "" {
		version, err := stageK3s(ctx, k3s, filepath.Join(staged, k3sReleases))
		if err != nil {
			return fmt.Errorf("k3s %s: %w", k3s, err)
		}
		if version != builtInK3s {
			r.K3sVersion = version
		}
	}
	r.Releases, err = release.Plan(staged, l.releases())
	return err
}

// stageK3s makes binary the only k3s release, under the version it reports.
func stageK3s(ctx context.Context, binary, dir string) (version string, err error) {
	if binary, err = filepath.Abs(binary); err != nil {
		return "", err
	}
	out, err := exec.CommandContext(ctx, binary, "--version").Output()
	if err != nil {
		return "", err
	}
	match := regexp.MustCompile(`(?m)^k3s\S* version (v[\w.+-]+)`).FindSubmatch(out)
	if match == nil {
		return "", fmt.Errorf("--version printed %q, which names no k3s version", out)
	}
	version = string(match[1])
	digest, err := release.Digest(binary)
	if err != nil {
		return "", err
	}
	if err := os.RemoveAll(dir); err != nil {
		return "", err
	}
	asset := strings.TrimSuffix("k3s-"+runtime.GOARCH, "-amd64")
	if err := copyProgram(binary, filepath.Join(dir, version, asset)); err != nil {
		return "", err
	}
	return version, writeText(filepath.Join(dir, version, "sha256sum-"+runtime.GOARCH+".txt"), digest+"  "+asset+"\n")
}
