//go:build lab

package main

import (
	"context"
	"errors"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/release"
	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/standin/images"
)

func slowLink() release.Link { return release.Link{Megabits: 20, RoundTrip: 50 * time.Millisecond} }

// realSizes estimates, in MB as they are downloaded, the images that a lab node's pods run.
func realSizes() map[string]int {
	return map[string]int{
		"multus-cni": 115, "virt-operator": 70, "virt-controller": 60, "virt-handler": 150, "cdi-operator": 60, "cdi-controller": 60,
		"longhorn-manager": 115, "longhorn-engine": 160, "longhorn-instance-manager": 400, "longhorn-share-manager": 110, "longhorn-ui": 75,
	}
}

// overSlowLink is a first boot with images of a tenth of their real sizes. They stay so, for any later lab.
func (b *bench) overSlowLink(driver string) []step {
	link := slowLink()
	return slices.Concat([]step{
		b.nodelab("up", "--no-wait", "--overlay", filepath.Join(b.dir, "overlay"), "--entrypoint", "true",
			"--mbit", strconv.Itoa(link.Megabits), "--round-trip", link.RoundTrip.String()),
		b.padImages,
	}, b.reboot(entrypoint(driver)), []step{b.firstBoot(&b.slow), b.countBytes})
}

func (b *bench) padImages(context.Context) (err error) {
	for name, megabytes := range realSizes() {
		err = errors.Join(err, images.Pad(filepath.Join(b.dir, "releases"), name, megabytes*1e6/10))
	}
	return err
}

// countBytes adds up the files that the node has asked for. One that it fetched twice counts once.
func (b *bench) countBytes(context.Context) error {
	requests, err := os.ReadFile(filepath.Join(b.dir, "lab-state", "releases.log"))
	if err != nil {
		return err
	}
	counted := map[string]bool{}
	for line := range strings.Lines(string(requests)) {
		_, address, isGet := strings.Cut(line, " GET ")
		address, served := strings.CutSuffix(address, " served\n")
		if u, err := url.Parse(address); err == nil && isGet && served {
			name, _ := release.Locate(u.Hostname(), u.Path)
			if info, err := os.Stat(filepath.Join(b.dir, "releases", name)); err == nil && !counted[name] {
				counted[name], b.slowBytes = true, b.slowBytes+info.Size()
			}
		}
	}
	return nil
}
