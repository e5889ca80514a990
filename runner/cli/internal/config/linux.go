package config

import (
	"fmt"
	"net/netip"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/runner/node"
)

var sha256Shape = regexp.MustCompile(`^[0-9a-fA-F]{64}$`)

// checkProfile refuses what is meant for another kind of node.
func (c Config) checkProfile(f *file, kind *node.Kind) {
	foreign := kind.Lacks
	if !kind.FileIsWish {
		foreign = append([]string{"cluster", "manifests", "versions.multus", "urls.multus", "addOns.cdi", "addOns.multus"}, foreign...)
	}
	for _, key := range foreign {
		if written, _ := f.find(key); written != nil && (!slices.Contains(kind.Lacks, key) || !isOff(written)) {
			f.fail(key, "the %s profile has no such setting", kind.Name)
		}
	}
	if c.Profile != kind.Name && (c.Profile != "" || kind.FileIsWish) {
		f.fail("profile", `want "profile: %s", which this node has`, kind.Name)
	}
}

func isOff(written *yaml.Node) bool {
	var on bool
	return written.Decode(&on) == nil && !on
}

// checkWish is for the settings that say what a node is to be.
func (c Config) checkWish(f *file) {
	f.checkURL("urls.multus", c.URLs.Multus)
	c.checkCluster(f)
	for _, a := range []struct {
		name, version string
		on            bool
	}{
		{"multus", c.Versions.Multus, c.AddOns.Multus}, {"kubevirt", c.Versions.KubeVirt, c.AddOns.KubeVirt},
		{"cdi", c.Versions.CDI, c.AddOns.CDI}, {"longhorn", c.Versions.Longhorn, c.AddOns.Longhorn},
	} {
		if a.on && a.version == "" {
			f.fail("addOns."+a.name, "give its release in versions.%s", a.name)
		}
	}
	for i, m := range c.Manifests {
		switch key := fmt.Sprint("manifests.", i); {
		case (m.Path == "") == (m.URL == ""), m.Path != "" && m.SHA256 != "":
			f.fail(key, "want a path, or else a url with its sha256")
		case m.Path != "":
			f.checkPath(key+".path", m.Path)
		case !sha256Shape.MatchString(m.SHA256):
			f.fail(key+".sha256", "want the 64 hex digits that sha256sum prints")
		default:
			f.checkURL(key+".url", m.URL)
		}
	}
}

func (c Config) checkCluster(f *file) {
	wish := c.Cluster
	switch {
	case !slices.Contains([]actions.LinuxRole{"", actions.AsStandalone, actions.AsFounder, actions.AsServer, actions.AsAgent}, wish.Role):
		f.fail("cluster.role", "want standalone, founder, server or agent")
	case wish.Leave && wish.Role != actions.AsStandalone:
		f.fail("cluster.leave", `a node that leaves needs "role: standalone"`)
	case wish.Role.Joins() && (wish.Address == "" || wish.TokenFile == ""):
		f.fail("cluster.role", "a %s needs cluster.address and cluster.tokenFile", wish.Role)
	case wish.Address != "":
		f.checkServer(wish)
	}
	if wish.TokenFile != "" {
		f.checkPath("cluster.tokenFile", wish.TokenFile)
	}
}

// checkServer quotes no value, which may hold a password.
func (f *file) checkServer(wish actions.ClusterSettings) {
	host := strings.TrimPrefix(wish.Address, "https://")
	if _, err := netip.ParseAddr(host); err == nil {
		return
	}
	u, err := url.Parse("https://" + strings.TrimSuffix(host, "/"))
	if err != nil || u.Hostname() == "" || u.String() != "https://"+u.Host {
		f.fail("cluster.address", "want the address of a server, such as 192.0.2.10")
	} else if _, err := netip.ParseAddr(u.Hostname()); wish.Role != actions.AsAgent && (err != nil || u.Port() != "" && u.Port() != "6443") {
		f.fail("cluster.address", "want an IP address: only an agent joins by a name, or on another port than 6443")
	}
}

func (f *file) checkPath(key, name string) {
	if !path.IsAbs(name) {
		f.fail(key, "%.80q is not an absolute path", name)
	}
}
